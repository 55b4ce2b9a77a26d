"""Reads a reply's outcome and usage from its first and last events, without decoding the others."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from proxy.messages.parts import Usage
from proxy.protocols.base import ProtocolAdapter
from proxy.utils import sse
from proxy.utils.errors import MALFORMED_JSON_ERRORS, UpstreamReplyError
from proxy.utils.exact_json import Json, decode_json

MAX_REPLY_BYTES = 64 * 2**20
"""The limit for an unstreamed reply that must be buffered."""
MAX_STREAM_BYTES = 256 * 2**20
"""The limit for a buffered stream. At 400 bytes per event, it exceeds any model's longest reply."""

_FIRST_EVENT_COUNT, _LAST_EVENT_COUNT = 2, 4
_TRIM_THRESHOLD_BYTES = 2**18
_FULL_STREAM_BYTES = 8 * 2**20
_EVENT_STREAM_PREFIXES = (b"data:", b"event:", b":")


class ReplySummary(msgspec.Struct):
    id: str | None = None
    model: str | None = None
    usage: Usage = Usage()
    finished: bool = False
    failed: bool = False
    """The provider reported an error inside a reply that has a success status."""
    failure_payload: bytes = b""
    """The event that reported the error. It is not redacted."""


def check_buffer_size(size: int, limit: int = MAX_REPLY_BYTES) -> None:
    if size > limit:
        raise UpstreamReplyError(f"The provider's reply is larger than {limit // 2**20} MiB")


class ReplyRecorder:
    def __init__(self, protocol: ProtocolAdapter, streamed: bool, keeps_all: bool = False) -> None:
        self.protocol = protocol
        self.streamed = streamed
        self._chunks: list[bytes] = []
        self._size = 0
        self._is_blank = True
        self._stream_limit = _FULL_STREAM_BYTES if keeps_all else _TRIM_THRESHOLD_BYTES

    def detect_form(self, chunk: bytes) -> None:
        """Set `streamed` from the first chunk that is not blank, since `Content-Type` may be wrong."""
        if self._is_blank and (start := chunk.lstrip()):
            self._is_blank = False
            if start.startswith((b"{", *_EVENT_STREAM_PREFIXES)):
                self.streamed = not start.startswith(b"{")

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._size += len(chunk)
        if not self.streamed:
            check_buffer_size(self._size)
        elif self._size > self._stream_limit:
            retained = self._drop_middle_events()
            sse.EventSplitter().feed(retained)  # raises if an incomplete event exceeds the size limit
            self._chunks, self._size = [retained], len(retained)
            self._stream_limit = len(retained) + min(
                max(len(retained), _TRIM_THRESHOLD_BYTES), sse.MAX_EVENT_BYTES // 4
            )

    def summarize(self) -> ReplySummary:
        protocol, summary = self.protocol, ReplySummary()
        usage = protocol.usage_accumulator_type()
        event: Json = {}
        for payload in self._iter_payloads():
            with suppress(msgspec.DecodeError, *MALFORMED_JSON_ERRORS):
                if payload == b"[DONE]":
                    summary.finished |= protocol.is_complete_before_done(event)
                    continue
                event = decode_json(payload)
                summary.finished |= not self.streamed or protocol.is_complete(event)
                if protocol.is_failure(event):
                    summary.failed, summary.failure_payload = True, payload
                body = protocol.get_event_body(event)
                summary.id, summary.model = (
                    _get_string(body, "id", summary.id),
                    _get_string(body, "model", summary.model),
                )
                usage.add_body(body)
        summary.usage = usage.build_usage() or Usage()
        if not summary.finished:
            # The first Messages event has a placeholder output count.
            summary.usage = replace(summary.usage, output=None)
        return summary

    def get_turn(self) -> list[Json]:
        """Return the reply as history messages, or [] if it is malformed. A stream over 8 MiB is trimmed."""
        data, protocol = b"".join(self._chunks), self.protocol
        with suppress(msgspec.DecodeError, UpstreamReplyError, *MALFORMED_JSON_ERRORS):
            events = [decode_json(payload) for payload in sse.get_payloads(data) if payload.startswith(b"{")]
            return protocol.get_turn(protocol.assemble_reply(events) if self.streamed else decode_json(data))
        return []

    def _iter_payloads(self) -> Iterator[bytes]:
        if self.streamed:
            return filter(None, sse.get_payloads(self._drop_middle_events()))
        return iter([b"".join(self._chunks)])

    def _drop_middle_events(self) -> bytes:
        """Return the first and last events of the buffered stream."""
        data = b"".join(self._chunks)
        # Pings may come before the event that has the input tokens.
        first = max(data.find(self.protocol.first_event_name, 0, _TRIM_THRESHOLD_BYTES), 0)
        last = len(data)
        for _ in range(_FIRST_EVENT_COUNT + 1):
            first = data.find(b"\ndata:", first + 1)
            if first < 0:
                return data
        for _ in range(_LAST_EVENT_COUNT):
            last = data.rfind(b"\ndata:", first, last)
            if last < 0:
                return data
        return b"%b\n%b" % (data[:first], data[last:])


def _get_string(body: Json, key: str, default: str | None) -> str | None:
    value = body.get(key)
    return value if value and isinstance(value, str) else default
