"""Deletes the rows that exceed the `retention` limits, one batch at a time."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from proxy.config.schema import Retention
from proxy.storage.batch_deletion import Deletion, delete_in_batches
from proxy.storage.store import Store
from proxy.utils.errors import StoreError

PRUNE_INTERVAL_SECONDS = 600
EXCESS_REQUESTS_CONDITION = "id <= (SELECT max(id) FROM requests) - :max_requests"

_DELETIONS = (
    Deletion("requests", EXCESS_REQUESTS_CONDITION),
    Deletion("requests", "time < :old"),
    Deletion("images", "time < :old", batch_size=2),
    Deletion("sessions", "updated < :idle", batch_size=10),
    # A session's newest lookup keys are retained with it, so that it can be resumed.
    Deletion(
        "marks",
        """time < :old
            AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = session AND updated < marks.time + 3600)""",
        ("mark", "session"),
    ),
    Deletion("minute_totals", "minute < :idle", ("minute", "route", "model", "client")),
    Deletion("deleted_session_charges", "time < :idle"),
)


class Pruner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._retention: Retention | None = None
        self._start_time = 0.0
        self._batches: AsyncIterator[bool] | None = None

    @property
    def has_backlog(self) -> bool:
        return self._batches is not None

    async def prune_batch(self, retention: Retention) -> None:
        """Returns after the first full batch. Calls must not overlap."""
        is_due = not self._batches and time.time() - self._start_time > PRUNE_INTERVAL_SECONDS
        if is_due or retention != self._retention:
            self._retention, self._start_time = retention, time.time()
            self._batches = self._delete_expired_rows(retention)
        if self._batches and not await anext(self._batches, False):
            self._batches = None

    async def _delete_expired_rows(self, retention: Retention) -> AsyncIterator[bool]:
        parameters = {
            "max_requests": retention.requests,
            "old": time.time() - retention.days * 86400,
            "idle": time.time() - max(retention.idle_session_days, retention.days) * 86400,
        }
        with suppress(StoreError):
            for deletion in _DELETIONS:
                async for _ in delete_in_batches(self._store, deletion, parameters):
                    yield True
