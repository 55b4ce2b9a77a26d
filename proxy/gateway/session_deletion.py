"""Deletes everything that is stored for a session and its subagents. Totals and budgets do not change."""

import sqlite3
import time
from collections.abc import Collection
from typing import Protocol, runtime_checkable

import msgspec

from proxy.gateway.gateway import Gateway
from proxy.sessions.search import find_subagent_ids
from proxy.sessions.state_keys import CAPTIONS, IMAGE_DIGESTS
from proxy.storage.batch_deletion import Deletion, delete_in_batches
from proxy.utils.errors import NotFoundError

_IS_DELETED_SESSION = "session IN (SELECT value FROM json_each(:ids))"
_DELETIONS = (
    Deletion("requests", f"{_IS_DELETED_SESSION} AND time <= :now"),
    Deletion("marks", f"{_IS_DELETED_SESSION} AND time <= :now", ("mark", "session")),
)


@runtime_checkable
class AttachmentCache(Protocol):
    """A shared resource that holds data derived from images or documents."""

    def discard_attachments(self, digests: Collection[str]) -> None: ...


async def delete_session_tree(gateway: Gateway, session_id: str) -> list[str]:
    """Returns the deleted IDs. Raises `NotFoundError`, `StoreError`, or `OSError` for a log file.

    A request in progress completes, and is recorded without a session.
    """
    store = gateway.store
    await gateway.flush()
    if not await store.query(lambda database: _is_stored(database, session_id)):
        raise NotFoundError(f"There is no session with the ID {session_id!r}")
    ids = [session_id, *await store.query(lambda database: find_subagent_ids(database, session_id))]
    encoded_ids = msgspec.json.encode(ids).decode()
    digests = await store.query(lambda database: _find_unshared_digests(database, encoded_ids))
    await gateway.sessions.delete_sessions(ids)
    for deleted_id in ids:
        gateway.captures.stop_capture(deleted_id)
        gateway.health.remove_session(deleted_id)
    # Neither cache knows which session an entry belongs to. The other conversations are parsed again once.
    gateway.parse_cache.clear()
    for resource in gateway.list_shared_resources():
        if isinstance(resource, AttachmentCache):
            resource.discard_attachments(digests)
    parameters = {"ids": encoded_ids, "now": time.time()}
    await gateway.flush()
    await gateway.images.delete_images(digests)
    for deletion in _DELETIONS:
        async for _ in delete_in_batches(store, deletion, parameters):
            pass
    await store.truncate_write_ahead_log()
    await gateway.record_writer.erase_evidence(ids)
    return ids


def _is_stored(database: sqlite3.Connection, session_id: str) -> bool:
    query = """
        SELECT 1 FROM sessions WHERE id = :id UNION ALL SELECT 1 FROM requests WHERE session = :id
        UNION ALL SELECT 1 FROM session_index WHERE delegator = :id LIMIT 1
    """
    return bool(database.execute(query, {"id": session_id}).fetchone())


def _find_unshared_digests(database: sqlite3.Connection, encoded_ids: str) -> set[str]:
    """The attachments that only the deleted sessions have. Store format 1 lists them only in `CAPTIONS`."""
    select = f"SELECT key FROM pins WHERE shelf IN ('{CAPTIONS.name}', '{IMAGE_DIGESTS.name}') AND"
    query = f"{select} {_IS_DELETED_SESSION} EXCEPT {select} NOT {_IS_DELETED_SESSION}"
    return {digest for (digest,) in database.execute(query, {"ids": encoded_ids})}
