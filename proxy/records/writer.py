"""Writes finished requests, in batches, to the store, `evidence.jsonl`, the metrics and the log."""

import asyncio
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import structlog

from proxy.config.schema import Retention
from proxy.records.log_erasure import remove_session_lines
from proxy.records.record import Record, format_applied
from proxy.records.retention import EXCESS_REQUESTS_CONDITION, Pruner
from proxy.storage.daily_totals import build_totals_statements
from proxy.storage.store import Store
from proxy.utils.errors import StoreError

if TYPE_CHECKING:
    from proxy.records.metrics import Metrics

log = structlog.get_logger()

EVIDENCE_FILE = "evidence.jsonl"
OLD_EVIDENCE_FILES = 3


class RecordWriter:
    def __init__(self, store: Store, directory: Path) -> None:
        self.error_message: str | None = None
        """Why the evidence file could not be written."""
        self._store = store
        self._evidence_path = directory / EVIDENCE_FILE
        self._rotated_paths = [directory / f"{EVIDENCE_FILE}.{n + 1}" for n in range(OLD_EVIDENCE_FILES)]
        self._pending_records: list[Record] = []
        self.pruner = Pruner(store)
        self._flush_lock = asyncio.Lock()

    @cached_property
    def metrics(self) -> Metrics:
        from proxy.records.metrics import Metrics  # here, to keep it out of the start-up time

        return Metrics()

    def add(self, record: Record) -> None:
        self._pending_records.append(record)

    async def flush(self, retention: Retention) -> None:
        async with self._flush_lock:
            records, self._pending_records = self._pending_records, []
            if records:
                with suppress(StoreError):
                    await self._store.write(lambda database: self._write_batch(database, records, retention))
            await self.pruner.prune_batch(retention)

    async def erase_evidence(self, session_ids: Collection[str]) -> None:
        """Raises `OSError` if a file cannot be rewritten."""
        async with self._flush_lock:
            for path in (self._evidence_path, *self._rotated_paths):
                await asyncio.to_thread(remove_session_lines, path, session_ids)

    def _write_batch(self, database: sqlite3.Connection, records: list[Record], retention: Retention) -> None:
        lines = list(map(msgspec.json.encode, records))
        for record in records:
            self.metrics.observe(record)
            _log_record(record)
        self._append_evidence(b"\n".join([*lines, b""]), retention.evidence_mb * 2**20)
        (last_id,) = database.execute("SELECT coalesce(max(id), 0) FROM requests").fetchone()
        database.executemany(
            f"INSERT INTO requests VALUES (NULL{', ?' * 16})", map(_build_row, records, lines, strict=False)
        )
        for statement in build_totals_statements(last_id):
            database.execute(statement)
        # This deletes at most as many rows as were added. `Pruner` deletes those of a lowered limit.
        excess_ids = f"SELECT id FROM requests WHERE {EXCESS_REQUESTS_CONDITION} ORDER BY id LIMIT :row_count"
        database.execute(
            f"DELETE FROM requests WHERE id IN ({excess_ids})",
            {"max_requests": retention.requests, "row_count": len(records)},
        )

    def _append_evidence(self, lines: bytes, max_bytes: int) -> None:
        try:
            self._evidence_path.touch(mode=0o600)
            if self._evidence_path.stat().st_size + len(lines) > max_bytes:
                paths = [self._evidence_path, *self._rotated_paths]
                for newer, older in reversed(list(pairwise(paths))):
                    with suppress(FileNotFoundError):
                        newer.replace(older)
                self._evidence_path.touch(mode=0o600)
            with self._evidence_path.open("ab") as file:
                file.write(lines)
        except OSError as error:
            self.error_message = f"{self._evidence_path} cannot be written: {error.strerror}"
        else:
            self.error_message = None


def _build_row(record: Record, line: bytes) -> tuple[object, ...]:
    flags = record.outcome != "ok", record.answered_by == "plan", record.cache_miss is not None
    tokens = record.fresh_tokens, record.cached_tokens, record.output_tokens
    identifiers = record.time, record.session, record.route, record.model
    excluded_calls = record.unpriced_calls, record.calls_without_usage, record.calls_without_cached_tokens
    return *identifiers, record.model_calls, *flags, *tokens, record.cost, line, *excluded_calls


def _log_record(record: Record) -> None:
    miss = record.cache_miss
    fields = {
        "status": record.status,
        "outcome": record.outcome,
        "route": record.route,
        "model": record.model,
        "purpose": record.purpose,
        "session": record.session,
        "applied": format_applied(record.applied) if record.applied else None,
        "fresh": record.fresh_tokens,
        "cached": record.cached_tokens,
        "output": record.output_tokens,
        "calls_without_usage": record.calls_without_usage or None,
        "ms": record.total_ms,
        "retries": record.retries or None,
        "cache_miss": miss and f"{miss.where} ({miss.cause})",
        "error": record.error,
    }
    log.info("request", **{name: value for name, value in fields.items() if value is not None})
