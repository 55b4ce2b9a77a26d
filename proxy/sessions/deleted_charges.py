"""Deletes a session's rows, and keeps its budget charge under a hash of its ID."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

import msgspec

from proxy.sessions.statistics import SessionStatistics


def delete_session_rows(database: sqlite3.Connection, ids: Iterable[str]) -> None:
    """A trigger deletes the state of each session."""
    for id in ids:
        for (data,) in database.execute("SELECT progress FROM sessions WHERE id = ?", (id,)).fetchall():
            with suppress(msgspec.DecodeError, UnicodeDecodeError, TypeError):
                if usd := msgspec.json.decode(data, type=SessionStatistics).get_charge():
                    row = _hash_id(id), time.time(), usd
                    database.execute("REPLACE INTO deleted_session_charges VALUES (?, ?, ?)", row)
        database.execute("DELETE FROM sessions WHERE id = ?", (id,))


def load_deleted_charge(database: sqlite3.Connection, id: str) -> float | None:
    query = "SELECT usd FROM deleted_session_charges WHERE id_hash = ?"
    return next((usd for (usd,) in database.execute(query, (_hash_id(id),)).fetchall()), None)


def _hash_id(id: str) -> bytes:
    return sha256(id.encode()).digest()
