"""Keeps the health of the routes and the sessions in memory. It processes records in batches."""

import asyncio
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import msgspec

from proxy.gateway.attempts import AttemptError
from proxy.gateway.live_config import LiveConfig
from proxy.pipeline.route import Route
from proxy.providers.availability import is_unavailable
from proxy.records.health import Failure, RouteHistory
from proxy.records.record import Attempt, Record
from proxy.storage.store import Store
from proxy.utils.errors import StoreError

MAX_FAILING_SESSIONS = 200
MAX_RESTORED_RECORDS = 1000

_CONNECTION_CAUSES = ("unreachable", "disconnected", "timeout", "cut", "error_in_reply")
_KEY_STATUSES = (401, 402, 403, 429)
_NEUTRAL_CAUSES = ("left", "discarded")

_Errors = Sequence[AttemptError | None]


class HealthMonitor:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self.session_failures: dict[str, Failure] = {}
        """By session ID, if the session's last request failed. The oldest entry is first."""
        self._config = config
        self._store = store
        self._start_time = time.time()
        self._pending: list[tuple[Record, _Errors]] = []
        self._histories: dict[str, RouteHistory] = {}
        self._routes = config.routes
        self._is_restored = False
        self._restore_lock = asyncio.Lock()

    def add_record(self, record: Record, errors: _Errors = ()) -> None:
        """`errors` is empty, or has one item for each of the record's attempts."""
        self._pending.append((record, errors))

    def get_history(self, route_name: str) -> RouteHistory:
        if not (history := self._histories.get(route_name)):
            history = self._histories[route_name] = RouteHistory()
            history.valid_since = self._start_time
        return history

    def remove_session(self, session_id: str) -> None:
        """A provider's error text may quote the session's prompt."""
        self._pending = [
            (record, () if record.session == session_id else errors) for record, errors in self._pending
        ]
        self._process_pending()
        self.session_failures.pop(session_id, None)
        for history in self._histories.values():
            history.remove_messages(session_id)

    async def update(self) -> None:
        """The first call also reads the records that an earlier process stored."""
        async with self._restore_lock:
            if not self._is_restored:
                self._is_restored = True
                with suppress(StoreError):
                    self._pending[:0] = await self._store.query(self._load_records)
        self._process_pending()

    def _load_records(self, database: sqlite3.Connection) -> list[tuple[Record, _Errors]]:
        entries: list[tuple[Record, _Errors]] = []
        query = "SELECT record FROM requests ORDER BY id DESC LIMIT ?"
        for (data,) in database.execute(query, (MAX_RESTORED_RECORDS,)):
            with suppress(msgspec.DecodeError, TypeError):  # A record of store format 1 has no attempts.
                record = msgspec.json.decode(data, type=Record)
                # A relayed request, such as `count_tokens`, does not show whether the model is available.
                if record.time < self._start_time and record.purpose != "relay":
                    entries.append((record, ()))
        return entries[::-1]

    def _process_pending(self) -> None:
        pending, self._pending = self._pending, []
        self._invalidate_changed_routes()
        for record, errors in pending:
            failure = None
            for attempt, error in zip_longest(record.attempts, errors):
                attempt_failure = self._add_attempt(record, attempt, error)
                failure = attempt_failure if attempt.route == record.route else failure
            self._update_session(record, failure)

    def _invalidate_changed_routes(self) -> None:
        routes, previous_routes = self._config.routes, self._routes
        if routes is previous_routes:
            return
        self._routes = routes
        for name, previous in previous_routes.items():
            if name not in routes:
                self._histories.pop(name, None)
            elif _get_destination(routes[name]) != _get_destination(previous):
                self.get_history(name).valid_since = self._config.load_time

    def _add_attempt(self, record: Record, attempt: Attempt, error: AttemptError | None) -> Failure | None:
        if attempt.cause in _NEUTRAL_CAUSES or not (route := self._routes.get(attempt.route)):
            return None
        history = self.get_history(attempt.route)
        call_histories = [history.upstream, *([history.keys[attempt.key]] if attempt.key else ())]
        is_reader = record.purpose == "reader"
        end_time = record.time + (attempt.start_ms + attempt.duration_ms) / 1000
        if not attempt.cause:
            for call_history in (*call_histories, *[history.reader] * is_reader):
                call_history.add_success(end_time, attempt)
            return None
        failure = Failure(
            time=end_time,
            route=attempt.route,
            status=attempt.status,
            cause=attempt.cause,
            message=error.message if error else None,
            session=record.session,
        )
        is_outage = _is_outage(route, attempt, error)
        history.upstream.add_failure(failure, is_outage)
        if attempt.key and (attempt.status in _KEY_STATUSES or (error and error.is_quota_exhausted)):
            history.keys[attempt.key].add_failure(failure, is_outage)
        if is_reader:
            # A reader that rejects an image is unusable, although its upstream is available.
            history.reader.add_failure(failure, is_outage=True)
        if is_outage:
            has_failover = record.outcome == "ok" and record.route != attempt.route
            history.failover_route = record.route if has_failover else None
        return failure

    def _update_session(self, record: Record, failure: Failure | None) -> None:
        if not record.session or record.purpose not in ("main", "compaction") or record.outcome == "left":
            return
        if record.outcome == "ok" and record.answered_by == "gearbox":
            return  # A chat command succeeds during an outage too.
        self.session_failures.pop(record.session, None)
        if record.outcome != "ok":
            self.session_failures[record.session] = Failure(
                time=record.time + (record.total_ms or 0) / 1000,
                route=record.route,
                status=failure.status if failure else record.status,
                cause=failure.cause if failure else None,
                message=(failure.message if failure else None) or record.error,
                session=record.session,
            )
            if len(self.session_failures) > MAX_FAILING_SESSIONS:
                del self.session_failures[next(iter(self.session_failures))]


def _get_destination(route: Route) -> object:
    return route.options.upstream.model_dump(), tuple(route.upstream.list_keys())


def _is_outage(route: Route, attempt: Attempt, error: AttemptError | None) -> bool:
    """Whether any request would have failed. A client's own key or model name is not the route's fault."""
    if error and (error.is_overflow or error.is_quota_exhausted):
        return error.is_quota_exhausted
    if attempt.cause in _CONNECTION_CAUSES or attempt.status is None:
        return True
    if attempt.status in (401, 403):
        return attempt.key is not None
    if attempt.status == 404:
        return attempt.cause == "other" and route.upstream.model is not None
    return attempt.status < 400 or is_unavailable(attempt.status, None)
