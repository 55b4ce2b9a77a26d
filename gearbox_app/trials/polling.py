"""Polls state that another process changes."""

import asyncio
from collections.abc import Awaitable, Callable

POLL_INTERVAL_SECONDS = 0.05


async def poll_until[T](
    read_value: Callable[[], Awaitable[T]], is_final: Callable[[T], bool], max_attempts: int
) -> T:
    """Calls `read_value` until `is_final` accepts its result or `max_attempts` is reached.

    Returns the last result in either case.
    """
    for _ in range(max_attempts):
        if is_final(value := await read_value()):
            break
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
    return value
