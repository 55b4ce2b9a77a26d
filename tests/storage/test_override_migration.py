"""Migration 2 discards the learned overrides that one invalid request may have caused."""

import json
import sqlite3
from contextlib import closing

import pytest

from proxy.storage.migrations import MIGRATIONS, apply_migrations


def migrate_overrides(session_override, shared_override):
    """Return the session's stored override and the number of shared ones after the migration."""
    with closing(sqlite3.connect(":memory:")) as database:
        apply_migrations(database, MIGRATIONS[:1])
        database.execute("INSERT INTO lessons VALUES ('target', ?)", (shared_override,))
        database.execute("INSERT INTO pins VALUES ('s1', 'lessons', 'target', ?)", (session_override,))
        apply_migrations(database)
        (value,) = database.execute("SELECT value FROM pins WHERE shelf = 'gearbox.overrides'").fetchone()
        return value, database.execute("SELECT count(*) FROM lessons").fetchone()[0]


@pytest.mark.parametrize(
    ("findings", "expected_count"),
    [
        ({"max_output": 8192, "refused_efforts": ["client:medium"]}, 0),
        ({"text_only": True, "no_own_tools": True, "needs_reasoning": True, "efforts": ["low"]}, 0),
        ({"no_developer_role": True}, 1),
    ],
)
def test_shared_override_is_kept_only_if_it_is_a_model_fact(findings, expected_count):
    stored = json.dumps({"basis": "b", "expires": 1} | findings).encode()
    assert migrate_overrides(b"{}", stored)[1] == expected_count


@pytest.mark.parametrize(
    ("stored", "shared", "expected"),
    [
        ({"refused_efforts": ["client:medium"], "max_output": 8192}, {}, {}),
        ({"text_only": True, "no_own_tools": True}, {}, {"no_own_tools": True}),
        ({"text_only": True}, {"text_only": True}, {"text_only": True}),
        ({"refused_efforts": ["low"]}, {}, {"refused_efforts": ["low"]}),
        ({"basis": "b", "needs_reasoning": True}, {}, {"basis": "b", "needs_reasoning": True}),
    ],
)
def test_session_keeps_only_overrides_that_are_not_faults(stored, shared, expected):
    value, _ = migrate_overrides(json.dumps(stored).encode(), json.dumps(shared).encode())
    assert json.loads(value.decode()) == expected


def test_corrupt_rows_do_not_stop_migration():
    assert migrate_overrides(b"{\xff", b"{")[0] == b"{\xff"
