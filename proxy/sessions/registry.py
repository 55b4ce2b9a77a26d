"""Caches sessions in memory, and loads and saves them and their lookup keys."""

import asyncio
import secrets
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from proxy.sessions.deleted_charges import delete_session_rows, load_deleted_charge
from proxy.sessions.lookup_keys import LookupKey
from proxy.sessions.route_moves import ROUTE_MOVES, ROUTE_SETTING
from proxy.sessions.search import SessionQuery, find_session_ids
from proxy.sessions.session import Session, StateRow
from proxy.sessions.state import CORE_PREFIX
from proxy.sessions.state_keys import ANCESTORS, SETTINGS
from proxy.sessions.statistics import SessionStatistics
from proxy.sessions.transaction import use_transaction
from proxy.storage.store import Store
from proxy.utils.errors import StoreError

MAX_CACHED_SESSIONS = 1024
MAX_SESSIONS_PER_KEY = 16
"""Conversations that are identical so far share their lookup keys. Only the newest are candidates."""

_SUMMARY_FILTER = (
    f"AND (shelf IN ('{SETTINGS.name}', '{ANCESTORS.name}') OR shelf NOT GLOB '{CORE_PREFIX}*' "
    f"OR shelf GLOB '{CORE_PREFIX}stage.*' OR shelf GLOB '{CORE_PREFIX}shelf.*')"
)


class StaleRevisionError(Exception):
    """The settings no longer have the revision that the caller expected."""


class KeyMatch(NamedTuple):
    key: LookupKey
    session_ids: list[str]
    """The newest first."""
    is_format_1: bool
    """Only the key's `text_hash` matched."""


class SessionRegistry:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cached_sessions: OrderedDict[str, Session] = OrderedDict()
        self._referenced_sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._dirty_sessions: dict[str, Session] = {}
        self._changed_ids: set[str] = set()
        self._unsaved_lookup_keys: dict[tuple[int, str], float] = {}
        self._ids_by_lookup_key: OrderedDict[int, tuple[str, ...]] = OrderedDict()
        self._salt = secrets.token_bytes(32)
        self._is_salt_loaded = False
        self._settings_lock = asyncio.Lock()
        self._loss_count = len(store.losses)

    async def get_session(self, id: str) -> Session:
        """Returns a default session for an unknown `id`. It is stored when it first changes."""
        if not (session := self._referenced_sessions.get(id)):
            session = Session(id)
            with suppress(StoreError):
                session = await self._store.read(lambda database: self._load_session(database, id))
        return self.register_session(session)

    def register_session(self, session: Session) -> Session:
        session = self._cached_sessions[session.id] = self._referenced_sessions.setdefault(
            session.id, session
        )
        session.on_shelf_change = partial(self._changed_ids.add, session.id)
        self._cached_sessions.move_to_end(session.id)
        if len(self._cached_sessions) > MAX_CACHED_SESSIONS:
            self._cached_sessions.popitem(last=False)
        return session

    async def commit(self, session: Session) -> None:
        """Saves the changed state. If the store fails, the next commit retries."""
        if not session.id or not (rows := session.list_unsaved_rows()):
            return
        with suppress(StoreError):
            if any(name == SETTINGS.name for name, _, _ in rows):
                # Without the lock, this write could overwrite a concurrent `update_settings`.
                async with self._settings_lock:
                    await self._save_sessions([session], {session.id: (rows := session.list_unsaved_rows())})
            else:
                await self._save_sessions([session], {session.id: rows})
            session.mark_saved(rows)

    async def update_settings(
        self,
        session: Session,
        changes: Mapping[str, str | None],
        defaults: Mapping[str, str],
        expected: int | None = None,
    ) -> None:
        """Raises `StaleRevisionError` or `StoreError` without changing any setting."""

        async def apply_changes() -> None:
            async with self._settings_lock:
                previous = session.settings
                if expected is not None and expected != previous.revision:
                    raise StaleRevisionError
                updated = previous.apply_changes(changes, {ROUTE_SETTING: "", **defaults})
                moves = session.get_state(ROUTE_MOVES)
                # The user's selection of a route replaces every earlier move.
                removed_keys = list(moves) if ROUTE_SETTING in changes else []
                if updated != previous or removed_keys:
                    rows: list[StateRow] = [(SETTINGS.name, "", msgspec.json.encode(updated))]
                    rows += ((ROUTE_MOVES.name, key, None) for key in removed_keys)
                    await self._save_sessions([session], {session.id: rows})
                    session.settings = updated
                    with use_transaction(None):
                        for key in removed_keys:
                            moves.pop(key, None)
                    session.mark_saved(rows)

        # A cancellation between the write and the assignment would leave the store and memory inconsistent.
        await asyncio.shield(apply_changes())

    async def find_sessions(self, query: SessionQuery) -> list[Session]:
        """The returned sessions may lack core state, so they are read-only."""
        await self.flush()

        def load_sessions(database: sqlite3.Connection) -> list[Session]:
            return [
                self._load_session(database, id, _SUMMARY_FILTER) for id in find_session_ids(database, query)
            ]

        return [
            self._referenced_sessions.get(session.id, session)
            for session in await self._store.query(load_sessions)
        ]

    async def delete_sessions(self, ids: Collection[str]) -> None:
        """Deletes the statistics and the state, and the lookup keys that are in memory."""
        deleted_ids = set(ids)
        async with self._settings_lock:
            self._detach_sessions(deleted_ids)
            await self._store.write(lambda database: delete_session_rows(database, deleted_ids))
            # A load that started before the write has registered its session by now.
            self._detach_sessions(deleted_ids)

    def _detach_sessions(self, ids: set[str]) -> None:
        for id in ids:
            self._cached_sessions.pop(id, None)
            self._dirty_sessions.pop(id, None)
            if session := self._referenced_sessions.pop(id, None):
                session.id = ""  # A request in progress continues in a session that is never stored.
        self._unsaved_lookup_keys = {
            key: created for key, created in self._unsaved_lookup_keys.items() if key[1] not in ids
        }
        for column, session_ids in list(self._ids_by_lookup_key.items()):
            if not ids.isdisjoint(session_ids):
                self._ids_by_lookup_key[column] = tuple(id for id in session_ids if id not in ids)

    def mark_dirty(self, session: Session) -> None:
        """Schedules `session.statistics` for the next flush."""
        if session.id:
            self._dirty_sessions[session.id] = session

    async def hash_credential(self, api_key: str | None) -> int:
        """A salted hash that identifies `api_key` in this store only. It is 0 if there is no key."""
        if not api_key:
            return 0
        if not self._is_salt_loaded:
            with suppress(StoreError):
                rows = await self._store.read(lambda database: list(database.execute("SELECT * FROM salt")))
                self._salt, self._is_salt_loaded = rows[0][0] if rows else self._salt, True
        key_bytes = api_key.encode(errors="backslashreplace")
        return int.from_bytes(blake2b(key_bytes, key=self._salt, digest_size=8).digest())

    def save_lookup_keys(self, keys: list[LookupKey], session: Session) -> None:
        """Associates `keys` with `session`, so that later requests without a session ID find it."""
        for key in keys if session.id else ():
            column = _to_column(key.full_hash)
            other_ids = (id for id in self._ids_by_lookup_key.pop(column, ()) if id != session.id)
            self._ids_by_lookup_key[column] = (session.id, *other_ids)[:MAX_SESSIONS_PER_KEY]
            self._unsaved_lookup_keys[column, session.id] = time.time()
            if len(self._ids_by_lookup_key) > 16 * MAX_CACHED_SESSIONS:
                self._ids_by_lookup_key.popitem(last=False)

    def get_recent_ids(self, key: LookupKey) -> tuple[str, ...]:
        """The sessions that `key` has in memory, the newest first."""
        return self._ids_by_lookup_key.get(_to_column(key.full_hash), ())

    async def find_ids(self, keys: list[LookupKey]) -> list[KeyMatch]:
        """The matches for `keys`, in their order, up to the first that is not from store format 1."""
        if not keys:
            return []
        columns = [_to_column(value) for key in keys for value in (key.full_hash, key.text_hash)]
        query = """SELECT value, (
            SELECT json_group_array(session) FROM (
                SELECT session FROM marks WHERE mark = value ORDER BY time DESC LIMIT ?
            )
        ) FROM json_each(?) WHERE EXISTS (SELECT 1 FROM marks WHERE mark = value)"""
        parameters = MAX_SESSIONS_PER_KEY, str(columns)
        stored: dict[int, str] = {}
        with suppress(StoreError):
            stored = await self._store.read(lambda database: dict(database.execute(query, parameters)))

        def get_stored_ids(value: int) -> list[str]:
            return msgspec.json.decode(stored.get(_to_column(value), "[]"), type=list[str])

        matches: list[KeyMatch] = []
        for key in keys:
            if ids := [*self.get_recent_ids(key), *get_stored_ids(key.full_hash)]:
                return [*matches, KeyMatch(key, list(dict.fromkeys(ids)), is_format_1=False)]
            if ids := get_stored_ids(key.text_hash):
                matches.append(KeyMatch(key, ids, is_format_1=True))
        return matches

    async def flush(self) -> None:
        if len(self._store.losses) != self._loss_count:
            await self._restore_sessions()
        dirty_sessions, self._dirty_sessions = list(self._dirty_sessions.values()), {}
        if dirty_sessions or self._unsaved_lookup_keys:
            with suppress(StoreError):
                await self._save_sessions(dirty_sessions, {})
        # A stage may write after the commit of its request.
        for id in list(self._changed_ids):
            session = self._referenced_sessions.get(id)
            if not (session and session.open_requests):
                self._changed_ids.discard(id)
                if session:
                    await self.commit(session)

    async def _restore_sessions(self) -> None:
        """Writes the sessions in memory to the database that replaced a lost one."""
        async with self._settings_lock:
            loss_count, now = len(self._store.losses), time.time()
            self._unsaved_lookup_keys = {
                (column, id): now for column, ids in self._ids_by_lookup_key.items() for id in ids
            }
            sessions = [session for session in self._referenced_sessions.values() if session.list_rows()]
            with suppress(StoreError):
                if self._is_salt_loaded:
                    await self._store.write(
                        lambda database: database.execute("UPDATE salt SET value = ?", (self._salt,))
                    )
                await self._save_sessions(sessions, {session.id: session.list_rows() for session in sessions})
                self._loss_count = loss_count

    async def _save_sessions(self, sessions: list[Session], state_rows: dict[str, list[StateRow]]) -> None:
        session_rows = [
            (
                session.id,
                session.statistics.updated or session.statistics.created,
                msgspec.json.encode(session.statistics),
            )
            for session in sessions
            if session.id
        ]
        lookup_rows = [(column, id, created) for (column, id), created in self._unsaved_lookup_keys.items()]
        self._unsaved_lookup_keys = {}

        def write_rows(database: sqlite3.Connection) -> None:
            database.executemany("REPLACE INTO sessions VALUES (?, ?, ?)", session_rows)
            database.executemany("REPLACE INTO marks VALUES (?, ?, ?)", lookup_rows)
            for id, rows in state_rows.items():
                for name, key, data in rows if id else ():
                    if data is None:
                        database.execute(
                            "DELETE FROM pins WHERE (session, shelf, key) = (?, ?, ?)", (id, name, key)
                        )
                    else:
                        database.execute("REPLACE INTO pins VALUES (?, ?, ?, ?)", (id, name, key, data))

        await self._store.write(write_rows)

    def _load_session(self, database: sqlite3.Connection, id: str, row_filter: str = "") -> Session:
        session_row = database.execute("SELECT progress FROM sessions WHERE id = ?", (id,)).fetchone()
        if not session_row:
            return Session(id, statistics=SessionStatistics(charged_usd=load_deleted_charge(database, id)))
        query = f"SELECT shelf, key, value FROM pins WHERE session = ? {row_filter}"
        rows, decode = database.execute(query, (id,)).fetchall(), self._store.decode
        return Session(id, rows, decode(session_row[0], SessionStatistics), decode)


def _to_column(value: int) -> int:
    """SQLite's integers are signed, so a 64-bit hash loses its lowest bit."""
    return value >> 1
