"""The entries of a `Transcript`. A `message` attribute is an index into the history."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, Protocol

from msgspec import Struct

from proxy.messages.effort import RequestedEffort
from proxy.messages.parts import Role, UserText
from proxy.utils.exact_json import Json

SpecialKind = Literal[
    "system",
    "tools",
    "loaded_tools",
    "coding_tools",
    "local",
    "checkpoint",
    "delegation",
    "compaction",
    "side",
    "unsigned",
]


class IndexedMessage(Struct, gc=False):
    start: int
    end: int
    """`start` and `end` are byte offsets into the request body."""
    role: Role
    position_hashes: tuple[int, ...]
    """For each block, a hash of the texts and call IDs in the conversation up to that block."""
    tail_hash: int
    """A hash of the last text or call ID alone, which identifies the message after a compaction."""
    has_lone_surrogates: bool
    total_block_count: int
    """The number of blocks in the conversation up to the end of this message."""
    content_hashes: tuple[int, ...]
    """For each block, a hash of this message's images, files, tool output and call arguments up to it."""
    history_hash: int
    """A hash of `content_hashes` over the conversation up to the end of this message."""


class SpecialMessage(Struct, frozen=True, gc=False):
    message: int
    kind: SpecialKind
    command: UserText | None = None
    """For a local reply, the command that it answers, unless a compaction removed that command."""


class InlineEffort(Struct, frozen=True, gc=False):
    message: int
    effort: RequestedEffort


class ClientMarker(Struct, frozen=True):
    message: int
    marker: Json
    is_final: bool
    """Whether a cache marker covers the whole message."""


class _HasMessageIndex(Protocol):
    @property
    def message(self) -> int: ...


def count_before(entries: Sequence[_HasMessageIndex], message_index: int) -> int:
    """Return how many of the sorted `entries` belong to messages before `message_index`."""
    return bisect_left(entries, message_index, key=attrgetter("message"))


def copy_before[Entry: _HasMessageIndex](entries: list[Entry], message_index: int) -> list[Entry]:
    if entries and entries[-1].message >= message_index:
        return entries[: count_before(entries, message_index)]
    return entries[:]
