"""Deletes many rows in short transactions, because each model call waits for the store's only writer."""

import sqlite3
from collections.abc import AsyncIterator, Mapping
from functools import partial
from itertools import batched
from typing import NamedTuple

from proxy.storage.store import Store

_MAX_SELECTED_ROWS = 5000


class Deletion(NamedTuple):
    table: str
    condition: str
    """An SQL expression with named parameters."""
    key_columns: tuple[str, ...] = ("rowid",)
    batch_size: int = 200


async def delete_in_batches(
    store: Store, deletion: Deletion, parameters: Mapping[str, object]
) -> AsyncIterator[None]:
    """Yields after each full batch. The search for the rows runs on a separate connection."""
    table, condition, key_columns, batch_size = deletion
    query = f"SELECT {', '.join(key_columns)} FROM {table} WHERE {condition} LIMIT {_MAX_SELECTED_ROWS}"
    # `condition` is evaluated again, because a row may have changed since `query`.
    statement = f"""
        DELETE FROM {table}
        WHERE {" AND ".join(f"{name} = :key_{name}" for name in key_columns)} AND {condition}
    """
    key_names = [f"key_{name}" for name in key_columns]

    def delete_rows(keys: tuple[tuple[object, ...], ...], database: sqlite3.Connection) -> None:
        database.executemany(
            statement, [{**parameters, **dict(zip(key_names, key, strict=True))} for key in keys]
        )

    while True:
        keys = await store.query(lambda database: database.execute(query, parameters).fetchall())
        for batch in batched(keys, batch_size, strict=False):
            await store.write(partial(delete_rows, batch))
            if len(batch) == batch_size:
                yield
        if len(keys) < _MAX_SELECTED_ROWS:
            return
