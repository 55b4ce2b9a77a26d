"""Keeps request bodies within the memory that the process may use."""

import asyncio
import gc
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from proxy.utils.errors import OverloadedError, RequestTooLargeError

MAX_IN_FLIGHT_BYTES = 512 * 2**20

_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_IN_FLIGHT_SHARE = 1 / 8
_DECODING_SHARE = 1 / 2
_COLLECTED_SHARE = 1 / 4
_SMALL_BODY_BYTES = 2**20
_SMALL_BODY_HEADROOM = 1.25
# One character beyond U+FFFF makes Python store the whole string in four bytes per character.
_WIDE_MARKERS = (b"\xf0", b"\xf3", b"\xf4", b"\\ud8", b"\\uD8")
_NARROW_PEAK_FACTOR, _WIDE_PEAK_FACTOR = 5, 10


@cache
def get_memory_limit() -> int:
    """The smallest of the container's and the process's memory limits, in bytes."""
    limits = [sys.maxsize]
    for path in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text(encoding="ascii")))
    if sys.platform != "win32":
        import resource

        limits += (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(limit for limit in limits if limit > 0)


def check_decoding_memory(text: memoryview) -> None:
    """Raises before decoding `text`, since a container that exceeds its limit is killed without an error."""
    available_bytes = get_memory_limit() * _DECODING_SHARE
    if len(text) * _WIDE_PEAK_FACTOR > available_bytes and (
        len(text) * _NARROW_PEAK_FACTOR > available_bytes or any(map(bytes(text).__contains__, _WIDE_MARKERS))
    ):
        raise RequestTooLargeError(
            f"A message or field of {len(text) // 2**20} MiB is too large to decode within Gearbox's "
            f"memory limit of {get_memory_limit() // 2**20} MiB"
        )


class BodyBudget:
    """Counts the received body bytes of the requests in flight."""

    def __init__(self) -> None:
        self._limit = min(MAX_IN_FLIGHT_BYTES, int(get_memory_limit() * _IN_FLIGHT_SHARE))
        self._sizes: dict[int, int] = {}
        self._total = 0

    def reserve(self, request_id: int, size: int) -> None:
        """Sets the request's total `size`. Small bodies have headroom, so large ones cannot block them."""
        self._total -= self._sizes.pop(request_id, 0)
        limit = self._limit * (_SMALL_BODY_HEADROOM if size <= _SMALL_BODY_BYTES else 1)
        is_over_limit = self._total and self._total + size > limit
        self._sizes[request_id] = size
        self._total += size
        if is_over_limit:
            raise OverloadedError(
                f"The request bodies in flight exceed {self._limit // 2**20} MiB; retry the request (503)"
            )

    def release(self, request_id: int) -> None:
        self._total -= (size := self._sizes.pop(request_id, 0))
        if size > self._limit * _COLLECTED_SHARE:
            # A reference cycle, as in a traceback, would keep the body until the next full collection.
            asyncio.get_running_loop().call_soon(gc.collect)
