"""The store's format. To change it, append a migration; never edit one that has been released."""

import sqlite3
from contextlib import suppress

from proxy.storage import daily_totals, session_index, state_migration, usage_migration
from proxy.utils.secret_masking import mask_secrets

_FORMAT_1_TITLE_LENGTH = 80

MIGRATIONS = (
    """
    CREATE TABLE sessions (id TEXT PRIMARY KEY, updated REAL NOT NULL, progress BLOB NOT NULL);
    CREATE INDEX sessions_by_time ON sessions (updated);
    CREATE TABLE pins (
        session TEXT NOT NULL, shelf TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (session, shelf, key)
    );
    CREATE TABLE marks (mark INTEGER PRIMARY KEY, session TEXT NOT NULL, time REAL NOT NULL);
    CREATE INDEX marks_by_time ON marks (time);
    CREATE TABLE lessons (target TEXT PRIMARY KEY, lesson BLOB NOT NULL);
    CREATE TABLE images (
        id TEXT PRIMARY KEY, time REAL NOT NULL, media_type TEXT NOT NULL, data TEXT NOT NULL
    );
    CREATE INDEX images_by_time ON images (time);
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, session TEXT, route TEXT, model TEXT,
        model_calls INTEGER, failed INTEGER, planned INTEGER, missed INTEGER,
        fresh INTEGER, cached INTEGER, output INTEGER, cost REAL, record BLOB NOT NULL
    );
    CREATE INDEX requests_by_session ON requests (session, id);
    CREATE INDEX requests_by_time ON requests (
        time, route, model, model_calls, failed, planned, missed, fresh, cached, output, cost
    );
    """,
    """
    -- Format 1 stored learned overrides that one invalid request had caused. A session keeps those that
    -- cannot be such a fault. A correct one that is discarded is learned again at the next rejection.
    UPDATE pins SET value = CAST(json_remove(CAST(value AS TEXT), '$.max_output') AS BLOB)
        WHERE shelf = 'lessons' AND json_valid(CAST(value AS TEXT));
    UPDATE pins SET value = CAST(json_remove(CAST(value AS TEXT), '$.refused_efforts') AS BLOB)
        WHERE shelf = 'lessons' AND json_valid(CAST(value AS TEXT))
        AND instr(CAST(value AS TEXT), '"client:');
    UPDATE pins SET value = CAST(json_remove(CAST(value AS TEXT), '$.text_only') AS BLOB)
        WHERE shelf = 'lessons' AND json_valid(CAST(value AS TEXT))
        AND key NOT IN (SELECT target FROM lessons WHERE instr(CAST(lesson AS TEXT), '"text_only"'));
    DELETE FROM lessons WHERE NOT json_valid(CAST(lesson AS TEXT));
    UPDATE lessons SET lesson = CAST(json_remove(
        CAST(lesson AS TEXT), '$.efforts', '$.refused_efforts', '$.max_output', '$.text_only',
        '$.no_own_tools', '$.needs_reasoning'
    ) AS BLOB);
    DELETE FROM lessons WHERE json_remove(CAST(lesson AS TEXT), '$.basis', '$.expires') = '{}';
    -- Format 1 stored titles with any credential that they contained.
    UPDATE sessions SET progress = CAST(json_replace(
        CAST(progress AS TEXT), '$.title',
        mask_title(CAST(json_extract(CAST(progress AS TEXT), '$.title') AS BLOB))
    ) AS BLOB) WHERE json_valid(CAST(progress AS TEXT));
    -- The salt is for hashes of API keys. Conversations that are identical so far share a lookup key.
    CREATE TABLE salt (value BLOB NOT NULL);
    INSERT INTO salt VALUES (randomblob(32));
    ALTER TABLE marks RENAME TO old_marks;
    CREATE TABLE marks (
        mark INTEGER NOT NULL, session TEXT NOT NULL, time REAL NOT NULL, PRIMARY KEY (mark, session)
    ) WITHOUT ROWID;
    INSERT INTO marks SELECT * FROM old_marks;
    DROP TABLE old_marks;
    CREATE INDEX marks_by_time ON marks (time);
    """
    + state_migration.SCRIPT
    + usage_migration.SCRIPT
    + daily_totals.MIGRATION_SCRIPT
    + session_index.MIGRATION_SCRIPT,
)


class NewerFormatError(Exception):
    """The store was written by a later release."""


def apply_migrations(database: sqlite3.Connection, migrations: tuple[str, ...] = MIGRATIONS) -> None:
    """Each migration is one transaction with its version number, so it is atomic."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise NewerFormatError(
            f"it has format {version}, and this Gearbox reads up to {len(migrations)}; upgrade Gearbox"
        )
    database.create_function("mask_title", 1, _mask_title)
    database.create_function("add_excluded_call_counts", 2, usage_migration.add_excluded_call_counts)
    for number, script in enumerate(migrations[version:], start=version + 1):
        with database:
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number};")
    if 0 < version < len(migrations):
        # Free pages still contain what a migration removed. A full disk must not prevent the start.
        with suppress(sqlite3.OperationalError):
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


def _mask_title(stored: bytes | None) -> str | None:
    """`stored` is bytes, because invalid UTF-8 in one damaged row would otherwise fail the migration."""
    if stored is None:
        return None
    title = stored.decode(errors="replace")
    return mask_secrets(title, is_truncated=len(title) >= _FORMAT_1_TITLE_LENGTH)
