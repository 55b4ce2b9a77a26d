"""The last request of a session that has no session id, and how a new request relates to it."""

from bisect import bisect_left
from enum import IntEnum
from typing import Self

from msgspec import Struct, field
from xxhash import xxh3_64_intdigest as digest

from proxy.wire.index_entries import count_before
from proxy.wire.view import View

MAX_PLACEHOLDER_BYTES = 1024
"""How much the placeholders of one step may add to the history."""


class Match(IntEnum):
    """How a request's history compares with an earlier request's. A higher value is a closer match."""

    DIFFERENT_TEXT = 0
    DIFFERENT_CONTENT = 1
    """The same text and call ids, with other images, files or tool output."""
    TRIMMED = 2
    """The client replaced old tool output with an excerpt or a placeholder, and continued."""
    EXACT = 3


class LastRequest(Struct, frozen=True):
    credential_hash: int
    message_count: int
    position_hash: int = field(name="anchor")
    content_hash: int
    history_bytes: int
    image_count: int
    last_image: str

    @classmethod
    def from_view(cls, view: View) -> Self:
        position_hashes = view.transcript.messages[-1].position_hashes if view.message_count else ()
        return cls(
            credential_hash=view.credential_hash,
            message_count=view.message_count,
            position_hash=position_hashes[-1] if position_hashes else 0,
            content_hash=hash_history(view, view.message_count - 1) if position_hashes else 0,
            history_bytes=_count_bytes(view, view.message_count) if position_hashes else 0,
            image_count=len(view.images),
            last_image=view.images[-1].digest if view.images else "",
        )

    def compare_history(self, view: View) -> Match:
        message_count = self.message_count
        position_hashes = (
            view.transcript.messages[message_count - 1].position_hashes
            if 0 < message_count <= view.message_count
            else ()
        )
        if self.position_hash not in position_hashes:
            return Match.DIFFERENT_TEXT
        if (
            hash_history(view, message_count - 1, position_hashes.index(self.position_hash))
            == self.content_hash
        ):
            return Match.EXACT
        images = view.images[: count_before(view.images, message_count)]
        is_image_replaced = (
            bool(images) and len(images) >= self.image_count and images[-1].digest != self.last_image
        )
        if is_image_replaced or view.message_count == message_count:
            return Match.DIFFERENT_CONTENT
        # A placeholder can be longer than the output that it replaces, but not by much.
        step_count = bisect_left(view.transcript.step_starts, message_count)
        is_trimmed = (
            _count_bytes(view, message_count) < self.history_bytes + step_count * MAX_PLACEHOLDER_BYTES
        )
        return Match.TRIMMED if is_trimmed else Match.DIFFERENT_CONTENT


def hash_history(view: View, message_index: int, block_index: int = -1) -> int:
    """The content hash of the history up to and including one block."""
    messages = view.transcript.messages
    previous = messages[message_index - 1].history_hash if message_index else 0
    return digest(b"", previous ^ messages[message_index].content_hashes[block_index])


def _count_bytes(view: View, message_count: int) -> int:
    return view.transcript.messages[message_count - 1].end - view.transcript.messages[0].start
