"""The part of migration 2 that counts the model calls that each stored total excludes."""

from collections import defaultdict
from typing import Any, NamedTuple

import msgspec

SCRIPT = """
    DROP INDEX requests_by_time;
    ALTER TABLE requests ADD COLUMN unpriced_calls INTEGER;
    ALTER TABLE requests ADD COLUMN calls_without_usage INTEGER;
    ALTER TABLE requests ADD COLUMN calls_without_cached_tokens INTEGER;
    -- In format 1 a record's sum was null unless it covered all of the record's calls.
    UPDATE requests SET
        unpriced_calls = model_calls * (cost IS NULL),
        calls_without_usage = model_calls * (fresh IS NULL OR output IS NULL),
        calls_without_cached_tokens = model_calls * (cached IS NULL);
    UPDATE requests SET record = CAST(json_set(
        CAST(record AS TEXT), '$.attempts', NULL, '$.unpriced_calls', unpriced_calls,
        '$.calls_without_usage', calls_without_usage,
        '$.calls_without_cached_tokens', calls_without_cached_tokens
    ) AS BLOB) WHERE json_valid(CAST(record AS TEXT));
    CREATE INDEX requests_by_time ON requests (time);
    UPDATE sessions SET progress = add_excluded_call_counts(CAST(progress AS BLOB), (
        SELECT json_group_array(json_array(
            CASE WHEN json_valid(CAST(record AS TEXT)) THEN json_extract(CAST(record AS TEXT), '$.turn') END,
            model_calls, cost, unpriced_calls, calls_without_usage, calls_without_cached_tokens
        )) FROM requests WHERE session = sessions.id AND model_calls
    ));
"""

_COST_TOLERANCE = 1e-10


class _RequestRow(NamedTuple):
    turn: int | None
    model_calls: int
    cost: float | None
    unpriced_calls: int
    calls_without_usage: int
    calls_without_cached_tokens: int


def add_excluded_call_counts(stored_statistics: bytes, stored_requests: str) -> bytes:
    """The SQL function that `SCRIPT` calls. A damaged `stored_statistics` is returned unchanged."""
    try:
        statistics = msgspec.json.decode(stored_statistics)
        rows = msgspec.json.decode(stored_requests, type=list[_RequestRow])
        rows_by_turn = defaultdict(list)
        for row in rows:
            rows_by_turn[row.turn].append(row)
        _update_totals(statistics["total"], rows)
        for offset, turn_totals in enumerate(reversed(statistics["recent_turns"])):
            _update_totals(turn_totals, rows_by_turn[statistics["turns"] - offset])
    except msgspec.DecodeError, LookupError, TypeError, ValueError:
        return stored_statistics
    return msgspec.json.encode(statistics)


def _update_totals(totals: dict[str, Any], rows: list[_RequestRow]) -> None:
    """Retention may have deleted some rows. Their calls are counted only if `totals` proves them excluded."""
    deleted_calls = max(totals["model_calls"] - sum(row.model_calls for row in rows), 0)
    deleted_without_usage = max(
        totals["calls_without_usage"] - sum(row.calls_without_usage for row in rows), 0
    )
    deleted_unpriced = deleted_without_usage
    if totals["cost"] and totals["cost"] - sum(row.cost or 0 for row in rows) < _COST_TOLERANCE:
        deleted_unpriced = deleted_calls
    for sum_name, counter_name, deleted_count in (
        ("cost", "unpriced_calls", deleted_unpriced),
        ("cached_tokens", "calls_without_cached_tokens", deleted_without_usage),
    ):
        excluded_count = deleted_count + sum(getattr(row, counter_name) for row in rows)
        totals[counter_name] = totals["model_calls"] if totals[sum_name] is None else excluded_count
