"""Stores the images that are needed later: client uploads, and images that a model may query."""

import time
from collections.abc import Collection
from contextlib import suppress

import msgspec

from proxy.messages.parts import ImageSource
from proxy.storage.batch_deletion import Deletion, delete_in_batches
from proxy.storage.store import Store
from proxy.utils.errors import StoreError


def _scope_id(id: str, credential_hash: int) -> str:
    """A file id is unique only within one provider account, so its stored id includes `credential_hash`."""
    return f"{credential_hash:x}:{id}" if credential_hash else id


def _get_digest(stored_id: str) -> str:
    """Returns the `Image.digest` of the images that refer to `stored_id`."""
    _, separator, file_id = stored_id.partition("file:")
    return ImageSource("file", file_id).digest if separator else stored_id.rpartition(":")[2]


class ImageStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def save_image(self, id: str, credential_hash: int, image: ImageSource) -> None:
        row = _scope_id(id, credential_hash), time.time(), image.media_type, image.value
        with suppress(StoreError):
            await self._store.write(
                lambda database: database.execute("REPLACE INTO images VALUES (?, ?, ?, ?)", row)
            )

    async def delete_images(self, digests: Collection[str]) -> None:
        rows = await self._store.query(lambda database: database.execute("SELECT id FROM images").fetchall())
        ids = [id for (id,) in rows if _get_digest(id) in digests]
        deletion = Deletion("images", "id IN (SELECT value FROM json_each(:ids))", batch_size=2)
        async for _ in delete_in_batches(self._store, deletion, {"ids": msgspec.json.encode(ids).decode()}):
            pass

    async def find_image(self, id: str, credential_hash: int) -> ImageSource | None:
        """The image that was stored for `credential_hash`, or else for no particular API key."""
        query = "SELECT data, media_type FROM images WHERE id IN (?, ?) ORDER BY length(id) DESC"
        ids = _scope_id(id, credential_hash), id
        with suppress(StoreError):
            if row := await self._store.read(lambda database: database.execute(query, ids).fetchone()):
                return ImageSource("base64", *row)
        return None
