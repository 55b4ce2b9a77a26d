"""The SQLite database, written by one thread. If it fails, requests continue and health reports why."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import structlog

from proxy.storage.migrations import apply_migrations
from proxy.utils.errors import StoreError

log = structlog.get_logger()

FILE_NAME = "gearbox.db"
_BUSY_TIMEOUT_SECONDS = 1
_MAX_CHECKPOINT_ATTEMPTS = 60
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Store:
    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self.error_message: str | None = None
        """Why the last write failed, or why none can succeed."""
        self.losses: list[str] = []
        """One message for each time that the database was lost and recreated."""
        self.damage: str | None = None
        """Set once a row has been skipped because it cannot be decoded."""
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")
        self._is_writable = True
        self._inode: int | None = None
        self._database = self._open_database()

    async def read[T](self, query: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, self._run_transaction, query)

    async def query[T](self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Runs a slow read on a separate connection, so that it delays no commit."""

        def run_query() -> T:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as database:
                return query(database)

        if self._is_writable:
            writer = self._database
            try:
                return await asyncio.to_thread(run_query)
            except sqlite3.DatabaseError as error:
                if _is_corrupt(error):
                    await asyncio.wrap_future(self._executor.submit(self._recover_from_corruption, writer))
        return await self.read(query)

    async def check(self) -> None:
        """Detects an overwritten or deleted file, which the writer's page cache can hide."""
        await asyncio.wrap_future(self._executor.submit(self._check_inode))
        with suppress(StoreError):
            await self.query(lambda database: database.execute("SELECT 1 FROM sessions LIMIT 1").fetchall())

    async def write(self, change: Callable[[sqlite3.Connection], object]) -> None:
        """One transaction, which survives the process being killed once this returns."""
        await asyncio.shield(self.read(change))
        if not self._is_writable:
            raise StoreError(self.error_message)
        self.error_message = None

    async def truncate_write_ahead_log(self) -> None:
        """The log contains copies of deleted rows. A query in progress prevents the truncation."""

        def run_checkpoint(database: sqlite3.Connection) -> bool:
            database.execute("PRAGMA busy_timeout = 0")  # Waiting here would delay every commit.
            try:
                return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                database.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000}")

        for _ in range(_MAX_CHECKPOINT_ATTEMPTS):
            if await self.read(run_checkpoint):
                return
            await asyncio.sleep(0.05)
        log.warning("a reader prevents the truncation of the store's write-ahead log")

    def decode[T](self, value: bytes, value_type: type[T]) -> T | None:
        """Returns None for a damaged value. SQLite validates its pages, but not the content of rows."""
        try:
            return msgspec.json.decode(value, type=value_type)
        except msgspec.DecodeError, UnicodeDecodeError, TypeError:
            if not self.damage:
                self.damage = f"{self.path} holds damaged rows, which are skipped"
                log.error("the store is damaged; requests continue", error=self.damage)
            return None

    def close(self) -> None:
        self._executor.shutdown()
        self._database.close()

    def _run_transaction[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._database:
                return operation(self._database)
        except sqlite3.DatabaseError as error:
            self._report_error(error)
            if _is_corrupt(error):
                self._recover_from_corruption(self._database)
            raise StoreError(self.error_message) from error

    def _recover_from_corruption(self, corrupt: sqlite3.Connection) -> None:
        if corrupt is self._database:  # two queries may have met the same damage
            corrupt.close()
            self._database = self._replace_corrupt_file()

    def _check_inode(self) -> None:
        if not self._is_writable or (inode := _get_inode(self.path)) == self._inode:
            return
        self._database.close()
        if inode:  # The user replaced the file, so it must not receive the sessions in memory.
            self._database = self._copy_to_memory(OSError("it has been replaced; restart Gearbox"))
            return
        self._database = self._open_database()
        if self._is_writable:
            self._record_loss("was deleted")

    def _record_loss(self, cause: str) -> None:
        self.losses.append(f"The store {cause}, and a new one was created")
        log.error("the store was lost", error=self.losses[-1])

    def _connect(self) -> sqlite3.Connection:
        database, self._inode = _connect(self.path), _get_inode(self.path)
        return database

    def _open_database(self) -> sqlite3.Connection:
        try:
            return self._connect()
        except (sqlite3.DatabaseError, OSError) as error:
            return self._replace_corrupt_file() if _is_corrupt(error) else self._copy_to_memory(error)

    def _replace_corrupt_file(self) -> sqlite3.Connection:
        backup_path = self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns() // 10**6}")
        try:
            for suffix in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    Path(f"{self.path}{suffix}").rename(f"{backup_path}{suffix}")
            self._record_loss(f"was corrupt; it was moved to {backup_path}")
            return self._connect()
        except (sqlite3.DatabaseError, OSError) as error:
            return self._copy_to_memory(error)

    def _copy_to_memory(self, error: Exception) -> sqlite3.Connection:
        """Copies the readable data to memory, so that pinned edits apply until the next restart."""
        self._is_writable = False
        self._report_error(error)
        memory = sqlite3.connect(":memory:", check_same_thread=False)
        # A read-only directory allows no WAL index; `immutable=1` reads the main file without one.
        for access in ("mode=ro", "immutable=1"):
            uri = f"{self.path.as_uri()}?{access}"
            with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as file:
                file.backup(memory)
                break
        apply_migrations(memory)
        return memory

    def _report_error(self, error: Exception) -> None:
        message = f"{self.path} cannot be written: {error}"
        if message != self.error_message:
            log.error("the store failed; requests continue, but changes are not saved", error=message)
        self.error_message = message


def _connect(path: Path) -> sqlite3.Connection:
    path.touch(mode=0o600)
    database = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False)
    try:
        apply_migrations(database)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        # It applies to every write, because free pages would keep the earlier versions of a deleted row.
        database.execute("PRAGMA secure_delete = ON")
        database.executescript("BEGIN IMMEDIATE; DELETE FROM marks WHERE 0; COMMIT")
    except BaseException:
        database.close()
        raise
    return database


def _get_inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


def _is_corrupt(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES
