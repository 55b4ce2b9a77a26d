"""Reads and writes the samples, in which placeholders stand for the values that differ between runs."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

SAMPLE_DIRECTORY = Path(__file__).with_name("samples")
FORMAT_1_DIRECTORY = SAMPLE_DIRECTORY / "format-1"
NEW_CONVERSATIONS_FILE = SAMPLE_DIRECTORY / "new-conversations.json"
URL_PLACEHOLDER = "http://upstream.invalid/v1"
STORE_FILE_NAME = "gearbox.db"


def read_sample(path, upstream_url=URL_PLACEHOLDER):
    return path.read_text(encoding="utf-8").replace(URL_PLACEHOLDER, upstream_url)


def write_sample(path, text, upstream_url):
    path.write_text(text.replace(upstream_url, URL_PLACEHOLDER) + "\n", encoding="utf-8", newline="\n")


def install_improve_file(gearbox):
    path = gearbox.data_dir / "improve/default.json"
    path.parent.mkdir(parents=True)
    path.write_text(read_sample(FORMAT_1_DIRECTORY / "improve.json", gearbox.provider.url), encoding="utf-8")
    return path


def dump_store(data_directory):
    """Returns SQL that recreates the store, with each JSON blob as readable text."""
    with closing(sqlite3.connect(data_directory / STORE_FILE_NAME)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        statements = [f"PRAGMA user_version = {version}"]
        statements += [sql for (sql,) in database.execute("SELECT sql FROM sqlite_schema WHERE sql NOT NULL")]
        for table, row in _iterate_rows(database):
            statements.append(f"INSERT INTO {table} VALUES ({', '.join(map(_format_literal, row))})")
    return ";\n".join(["BEGIN", *statements, "COMMIT;"])


def restore_store(gearbox):
    with closing(sqlite3.connect(gearbox.data_dir / STORE_FILE_NAME)) as database:
        database.executescript(read_sample(FORMAT_1_DIRECTORY / "store.sql", gearbox.provider.url))


def list_stored_names(data_directory):
    """Returns the path of each state name, fact name and JSON key in the store."""
    names = set()
    with closing(sqlite3.connect(data_directory / STORE_FILE_NAME)) as database:
        for table, row in _iterate_rows(database):
            path = f"{table}/{row[1]}" if table == "pins" else table
            if path == "pins/facts":
                path += f"/{row[2]}"
            for blob in (value for value in row if isinstance(value, bytes)):
                names.update(list_key_paths(_parse_blob(blob), path))
    return names


def list_key_paths(value, path=""):
    yield path
    if isinstance(value, list):
        for item in value:
            yield from list_key_paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            # The keys of these two maps are stage names and report names, not fields.
            yield from list_key_paths(None if key in ("applied", "aside") else item, f"{path}.{key}")


def _parse_blob(blob):
    try:
        return json.loads(blob)
    except ValueError:
        return None


def _iterate_rows(database):
    for (table,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
        for row in database.execute(f"SELECT * FROM {table}"):
            yield table, row


def _format_literal(value):
    if isinstance(value, bytes):
        return f"CAST({_format_literal(value.decode())} AS BLOB)"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else repr(value)
