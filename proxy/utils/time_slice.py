"""Prevents the processing of a large body from blocking other requests."""

import asyncio
import time

_SLICE_SECONDS = 0.002
_YIELD_COUNT = 8


class TimeSlice:
    def __init__(self) -> None:
        self._start_time = time.perf_counter()

    async def yield_if_expired(self) -> None:
        """Await this after each unit of work. It runs other tasks once `_SLICE_SECONDS` have elapsed."""
        if time.perf_counter() - self._start_time < _SLICE_SECONDS:
            return
        # Another request needs about 12 event loop iterations, and should not wait one slice for each.
        for _ in range(_YIELD_COUNT):
            await asyncio.sleep(0)
        # A busy event loop would reacquire the GIL before the store's thread is scheduled.
        time.sleep(0)
        self._start_time = time.perf_counter()
