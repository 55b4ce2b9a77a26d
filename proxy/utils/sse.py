"""Server-sent events, split as bytes so that a chunk can end at any offset."""

import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator

from proxy.utils.errors import UpstreamReplyError

MAX_EVENT_BYTES = 16 * 2**20
KEEP_ALIVE = b": keep-alive\n\n"

_BLANK_LINE = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)|(?<=\r\r)")


class EventSplitter:
    """Regroups chunks so that each output ends at an event boundary."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Return the events that `chunk` completes, which may be none."""
        pending = self._pending
        if not pending and chunk.endswith(b"\n\n"):
            return chunk
        search_start = max(len(pending) - 2, 0)
        pending += chunk
        end = 0
        for separator in (b"\n\n", b"\n\r\n", b"\r\r"):
            if (index := pending.rfind(separator, max(search_start, end - 2))) >= 0:
                end = max(end, index + len(separator))
        events = bytes(pending[:end])
        del pending[:end]
        if len(pending) > MAX_EVENT_BYTES:
            raise UpstreamReplyError(f"one stream event is larger than {MAX_EVENT_BYTES // 2**20} MiB")
        return events

    def get_remainder(self) -> bytes:
        """Return the bytes after the last blank line."""
        return bytes(self._pending)


async def align_to_events(
    chunks: AsyncIterator[bytes], splitter: EventSplitter | None = None
) -> AsyncIterator[bytes]:
    splitter = splitter or EventSplitter()
    async for chunk in chunks:
        if events := splitter.feed(chunk):
            yield events
    if remainder := splitter.get_remainder():
        yield remainder


def split_events(events: bytes) -> list[bytes]:
    """Return the bytes of each event, including its line endings."""
    if b"\r" in events:
        return [event for event in _BLANK_LINE.split(events) if event]
    *complete_events, remainder = events.split(b"\n\n")
    return [event + b"\n\n" for event in complete_events] + ([remainder] if remainder else [])


def get_payload(event: bytes) -> bytes:
    """Return the data of `event`, which is empty for a comment."""
    return b"\n".join(
        [
            line[5:].removeprefix(b" ")
            for line in event.removeprefix(BOM_UTF8).splitlines()
            if line[:5] == b"data:"
        ]
    )


def get_payloads(events: bytes) -> list[bytes]:
    return [get_payload(event) for event in split_events(events)]


def is_keep_alive(event: bytes) -> bool:
    return event.startswith(b"event: ping") or b"data:" not in event
