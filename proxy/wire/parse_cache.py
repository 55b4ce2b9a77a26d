"""Caches the last transcript of each active conversation, so that only new messages are parsed."""

from typing import NamedTuple

from proxy.protocols.base import ProtocolAdapter
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.time_slice import TimeSlice
from proxy.wire.parser import parse_body
from proxy.wire.transcript import Transcript

MAX_BYTES = 192 * 2**20
MAX_CONVERSATIONS = 256

_PROBE_BYTES = 96
_INDEX_BYTES_PER_MESSAGE = 400


class _ParseCacheEntry(NamedTuple):
    stable_end: int
    probe: bytes
    """The last bytes before `stable_end`."""
    size: int


class ParseCache:
    """Finds a body's predecessor by its bytes, so it needs no session id."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._entries: dict[Transcript, _ParseCacheEntry] = {}
        self._size = 0

    async def parse(self, protocol: ProtocolAdapter, body: ChunkedBytes) -> Transcript:
        previous, transcript = self._find_predecessor(protocol, body), Transcript(protocol, body)
        time_slice = TimeSlice()
        for _ in parse_body(transcript, previous):
            await time_slice.yield_if_expired()
        if transcript.messages:
            if previous:
                self._remove_entry(previous)
            self._add_entry(transcript)
        return transcript

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0

    def _find_predecessor(self, protocol: ProtocolAdapter, body: ChunkedBytes) -> Transcript | None:
        """Return the longest cached prefix of `body`, or the most recent one that covers half of it."""
        best_match, shared_size = None, 0
        for candidate, (end, probe, _) in reversed(self._entries.items()):
            is_plausible = (
                end > shared_size
                and candidate.protocol is protocol
                and body.contains_at(probe, end - len(probe))
            )
            if is_plausible and body.equals_range(candidate.body, 0, end):
                best_match, shared_size = candidate, end
                if 2 * shared_size > body.size:
                    break
        return best_match

    def _add_entry(self, transcript: Transcript) -> None:
        end = transcript.stable_end
        # The serializer's cache may hold a translation, which is about as large as the body.
        size = 2 * transcript.body.size + _INDEX_BYTES_PER_MESSAGE * len(transcript.messages)
        self._entries[transcript] = _ParseCacheEntry(
            end, transcript.body.read(max(end - _PROBE_BYTES, 0), end), size
        )
        self._size += size
        while self._size > self._max_bytes or len(self._entries) > MAX_CONVERSATIONS:
            self._remove_entry(next(iter(self._entries)))

    def _remove_entry(self, transcript: Transcript) -> None:
        if entry := self._entries.pop(transcript, None):
            self._size -= entry.size
