"""A body kept as the chunks that were received, since joining megabytes would dominate a step's cost."""

from bisect import bisect_right
from itertools import accumulate


class ChunkedBytes:
    __slots__ = ("_chunk_offsets", "chunks", "size")

    def __init__(self, *chunks: bytes) -> None:
        self.chunks = chunks
        self._chunk_offsets = [0, *accumulate(map(len, chunks))]
        self.size = self._chunk_offsets[-1]

    def __bytes__(self) -> bytes:
        return b"".join(self.chunks)

    def get_views(self, start: int, end: int) -> list[memoryview]:
        """Return the bytes from `start` to `end`, or to the end of the body, without copying them."""
        views, index, end = [], bisect_right(self._chunk_offsets, start) - 1, min(end, self.size)
        while start < end:
            chunk_start = self._chunk_offsets[index]
            views.append(memoryview(self.chunks[index])[start - chunk_start : end - chunk_start])
            index += 1
            start = self._chunk_offsets[index]
        return views

    def read(self, start: int, end: int) -> bytes:
        return b"".join(self.get_views(start, end))

    def contains_at(self, part: bytes | memoryview, start: int) -> bool:
        """Return whether `part` occurs at offset `start`."""
        if start + len(part) > self.size:
            return False
        index = bisect_right(self._chunk_offsets, start) - 1
        # `startswith` uses memcmp, whereas `==` on a memoryview compares one byte at a time.
        while (available_size := self._chunk_offsets[index + 1] - start) < len(part):
            if not self.chunks[index].endswith(part[:available_size]):
                return False
            part, start, index = part[available_size:], start + available_size, index + 1
        return self.chunks[index].startswith(part, start - self._chunk_offsets[index])

    def equals_range(self, other: ChunkedBytes, start: int, end: int, shift: int = 0) -> bool:
        """Return whether this body has the bytes of `other` from `start` to `end`, `shift` bytes later."""
        for view in other.get_views(start, end):
            if not self.contains_at(view, start + shift):
                return False
            start += len(view)
        return True
