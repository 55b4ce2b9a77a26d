"""Reads the stored records."""

import sqlite3

import msgspec
from msgspec import Raw


def query_records(
    database: sqlite3.Connection, session: str | None, limit: int, before: int | None
) -> list[Raw]:
    """Returns records newest first. Each has an `id`, which is the `before` cursor for older ones."""
    where = "AND session = :session" if session else ""
    # Records are not decoded, so a damaged one would make the whole response invalid JSON.
    where += " AND json_valid(CAST(record AS TEXT))"
    query = f"SELECT id, record FROM requests WHERE id < :before {where} ORDER BY id DESC LIMIT :limit"
    rows = database.execute(query, {"session": session, "before": before or 2**62, "limit": limit})
    return [msgspec.Raw(b'{"id":%d,%b' % (id, record[1:])) for id, record in rows]
