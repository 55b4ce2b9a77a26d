"""The index of a request's history. The conversation's next request reuses and extends it."""

from array import array
from bisect import bisect_left, bisect_right

from msgspec import Raw

from proxy.messages.documents import Document
from proxy.messages.parts import Image, UserText
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.content import parse_message
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.exact_json import Json
from proxy.wire.fields import RequestFields
from proxy.wire.index_entries import ClientMarker, IndexedMessage, InlineEffort, SpecialMessage, copy_before
from proxy.wire.serializer_cache import SerializerCache

UNSTABLE_MESSAGE_COUNT = 6
"""Clients move their cache markers within this many messages from the end."""


class Transcript:
    """`parse_body` fills in the attributes."""

    fields: RequestFields

    def __init__(self, protocol: ProtocolAdapter, body: ChunkedBytes) -> None:
        self.protocol = protocol
        self.body = body
        self.history_offset = 0
        self.has_lone_surrogates = False
        self.private_fields: dict[str, Raw] = {}
        """The client's private fields, which differ in every request. They are null in `fields`."""
        self.messages: list[IndexedMessage] = []
        self.prefix_hashes = array("Q")
        """For each message, a hash of everything up to it on which a provider's cache depends."""
        self.step_starts: list[int] = []
        """The index of the first message of each assistant turn."""
        self.user_texts: list[UserText] = []
        self.command_texts: list[UserText] = []
        """The `user_texts` that begin with a slash."""
        self.images: list[Image] = []
        self.documents: list[Document] = []
        self.efforts: list[InlineEffort] = []
        self.markers: list[ClientMarker] = []
        self.unsigned_thinking: list[SpecialMessage] = []
        """The messages with a thinking block that Anthropic did not sign."""
        self.special_messages: list[SpecialMessage] = []
        """System messages, checkpoints, delegations, compaction instructions and local replies."""
        self.serializer_cache = SerializerCache()
        self.scan_checkpoints: dict[str, object] = {}
        """The state of each `AttachmentScan`, which checks by itself whether that state is still valid."""

    @property
    def stable_count(self) -> int:
        """How many messages of a non-empty history the next request is expected to repeat exactly."""
        count = len(self.messages)
        return max(count - UNSTABLE_MESSAGE_COUNT, min(count - 1, 2), 1)

    @property
    def stable_end(self) -> int:
        """The byte offset after the last stable message."""
        return self.messages[self.stable_count - 1].end

    def parse_message(self, index: int) -> Json:
        """Return a new object, which the caller may modify."""
        message = self.messages[index]
        return parse_message(self.body.read(message.start, message.end))

    def get_step_bounds(self, index: int) -> tuple[int, int]:
        """Return the range of messages around `index` from one assistant turn up to the next."""
        step = bisect_right(self.step_starts, index)
        end = self.step_starts[step] if step < len(self.step_starts) else len(self.messages)
        return self.step_starts[step - 1] if step else 0, end

    def get_turn_end(self, start: int) -> int:
        """Return the index after the assistant turn that begins at `start`."""
        while start < len(self.messages) and self.messages[start].role == "assistant":
            start += 1
        return start

    def reuse_prefix(self, previous: Transcript) -> int:
        """Copy the entries of the messages shared with `previous`, and return the offset after them.

        The two bodies must be equal up to `previous.stable_end`.
        """
        count, offset = len(previous.messages), previous.messages[-1].end
        if not self.body.equals_range(previous.body, previous.stable_end, offset):
            count, offset = previous.stable_count, previous.stable_end
            while self.body.equals_range(previous.body, offset, end := previous.messages[count].end):
                count, offset = count + 1, end
        self.messages = previous.messages[:count]
        self.prefix_hashes = previous.prefix_hashes[:count]
        self.step_starts = previous.step_starts[: bisect_left(previous.step_starts, count)]
        self.user_texts = copy_before(previous.user_texts, count)
        self.command_texts = copy_before(previous.command_texts, count)
        self.images = copy_before(previous.images, count)
        self.documents = copy_before(previous.documents, count)
        self.efforts = copy_before(previous.efforts, count)
        self.unsigned_thinking = copy_before(previous.unsigned_thinking, count)
        self.markers = copy_before(previous.markers, count)
        self.special_messages = copy_before(previous.special_messages, count)
        self.serializer_cache = previous.serializer_cache.copy_for_prefix(count)
        self.scan_checkpoints = previous.scan_checkpoints.copy()
        self.has_lone_surrogates = previous.has_lone_surrogates
        return offset
