"""Inactivity timeouts for many requests, with one timer."""

import asyncio
from collections.abc import Callable
from time import monotonic

TimeoutCallback = Callable[[], object]

_CHECKS_PER_TIMEOUT = 10


class Watchdog:
    """A timer for each request, or for each event as in aiohttp, would be expensive."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._last_activity: dict[TimeoutCallback, float] = {}
        self._is_running = False

    def reset_timer(self, on_timeout: TimeoutCallback) -> None:
        """Calls `on_timeout` unless its timer is reset or cancelled within `timeout_seconds`."""
        self._last_activity[on_timeout] = monotonic()
        if not self._is_running:
            self._expire_timers()

    def cancel_timer(self, on_timeout: TimeoutCallback) -> None:
        self._last_activity.pop(on_timeout, None)

    def _expire_timers(self) -> None:
        deadline = monotonic() - self._timeout_seconds
        for on_timeout in [callback for callback, time in self._last_activity.items() if time < deadline]:
            self.cancel_timer(on_timeout)
            on_timeout()
        self._is_running = bool(self._last_activity)
        if self._is_running:
            asyncio.get_running_loop().call_later(
                self._timeout_seconds / _CHECKS_PER_TIMEOUT, self._expire_timers
            )
