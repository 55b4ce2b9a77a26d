"""Derives the health of each route's upstream, keys and reader role from the attempts of its records."""

import time
from collections import defaultdict, deque
from statistics import median
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from proxy.records.record import Attempt

WINDOW_SECONDS = 3600
MAX_SAMPLES = 200


class Failure(Struct, frozen=True, kw_only=True):
    time: float
    """The time at which the call or the request ended."""
    route: str
    """The route that was tried."""
    status: int | None
    """The HTTP status, or None if no response arrived."""
    cause: str | None
    """The `cause` of the attempt, or None if no provider was called."""
    message: str | None
    """The error text, with credentials masked. A provider's text is not stored, so a restart discards it."""
    session: str | None
    """The ID of the session that sent the request."""


class CallHealth(Struct, frozen=True, kw_only=True):
    state: Literal["ok", "failing", "unknown"] = "unknown"
    """`failing` from an outage until the next success. `unknown` if there was neither in the last hour, or
    since Gearbox started, or since the route's URL, model or keys changed."""
    last_success: float | None = None
    """The time of the last successful call."""
    last_failure: Failure | None = None
    """The last failed call. While `state` is `failing`, the last outage."""
    calls: int = 0
    """The number of calls in the last hour, at most 200. Calls that a client cancelled are excluded."""
    error_rate: float | None = None
    """The share of `calls` that failed."""
    first_byte_ms: float | None = None
    """The median time from sending a successful call to the first byte of its response body."""


class CallHistory:
    """The recent calls of one upstream, key or reader. Calls may be added in any order."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, bool, float | None]] = deque(maxlen=MAX_SAMPLES)
        """The end time of each call, whether it failed, and its `first_byte_ms`."""
        self._last_success = 0.0
        self._last_failure: Failure | None = None
        self._last_outage: Failure | None = None

    def add_success(self, end_time: float, attempt: Attempt) -> None:
        self._samples.append((end_time, False, attempt.first_byte_ms))
        self._last_success = max(self._last_success, end_time)

    def add_failure(self, failure: Failure, is_outage: bool) -> None:
        self._samples.append((failure.time, True, None))
        self._last_failure = _select_latest(self._last_failure, failure)
        if is_outage:
            self._last_outage = _select_latest(self._last_outage, failure)

    def remove_messages(self, session_id: str) -> None:
        self._last_failure = _remove_message(self._last_failure, session_id)
        self._last_outage = _remove_message(self._last_outage, session_id)

    def summarize(self, valid_since: float) -> CallHealth:
        """Calls before `valid_since` do not determine the state, because the config may have been another."""
        window_start, outage = time.time() - WINDOW_SECONDS, self._last_outage
        samples = [sample for sample in self._samples if sample[0] >= window_start]
        latencies = [milliseconds for _, _, milliseconds in samples if milliseconds is not None]
        state_start = max(window_start, valid_since)
        is_failing = bool(outage and outage.time > max(self._last_success, state_start))
        return CallHealth(
            state="failing" if is_failing else "ok" if self._last_success > state_start else "unknown",
            last_success=self._last_success or None,
            last_failure=outage if is_failing else self._last_failure,
            calls=len(samples),
            error_rate=sum(failed for _, failed, _ in samples) / len(samples) if samples else None,
            first_byte_ms=round(median(latencies), 2) if latencies else None,
        )


class RouteHistory:
    def __init__(self) -> None:
        self.upstream = CallHistory()
        self.reader = CallHistory()
        self.keys: defaultdict[str, CallHistory] = defaultdict(CallHistory)
        """By label."""
        self.failover_route: str | None = None
        """The fallback route that served the last request for which this route had an outage."""
        self.valid_since = 0.0

    def remove_messages(self, session_id: str) -> None:
        for history in (self.upstream, self.reader, *self.keys.values()):
            history.remove_messages(session_id)


def _select_latest(current: Failure | None, new: Failure) -> Failure:
    return current if current and current.time > new.time else new


def _remove_message(failure: Failure | None, session_id: str) -> Failure | None:
    if failure and failure.session == session_id:
        return replace(failure, message=None, session=None)
    return failure
