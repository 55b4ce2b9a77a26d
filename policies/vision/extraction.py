"""Reads each image and document once, and caches the text for all sessions of one API key."""

import asyncio
import re
from base64 import b64decode
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from weakref import WeakValueDictionary

from policies.vision.ocr import MAX_DOCUMENT_CHARACTERS, ExtractionError, OcrClient
from policies.vision.text_files import decode_text_file
from proxy.messages.documents import DocumentSource
from proxy.messages.parts import ImageSource
from proxy.pipeline.services import SubrequestError
from proxy.pipeline.stage import load_prompts

OCR_READER = "ocr"
PROMPTS = load_prompts(Path(__file__).parent)

MAX_TEXT_CHARACTERS = 30_000
MAX_CACHE_ENTRIES = 1000
MAX_CONCURRENT_READER_CALLS = 8

_MAX_URL_CHARACTERS = 2000
_URL_ERROR = "it is given by a URL, which Gearbox does not fetch"
# PDF readers accept other bytes before the signature, such as a line break or an HTTP header.
_PDF_SIGNATURE = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf|\s)*%PDF-")
_MAX_SIGNATURE_OFFSET = 1024

Reader = Callable[[Sequence[str | ImageSource]], Awaitable[str]]
"""`Services.call_route`, bound to a reader route and an origin."""


class Extraction(NamedTuple):
    text: str = ""
    reader_name: str = "OCR"
    error_message: str | None = None
    is_retryable: bool = False
    """Whether the error is unrelated to the file's content, so that a retry may succeed."""


class ExtractionKey(NamedTuple):
    route: str | None
    digest: str
    credential_hash: int
    """Part of the key because an image is read with the client's API key, or from an upload that only that
    API key can reference.
    """
    session_id: str | None
    """Selects the queue, and is None for an upload. A result is cached under it only if Gearbox does not have
    the file's bytes, because a URL does not determine the content.
    """


class ExtractionCache:
    """Each session queues its own files, and passes one at a time to the OCR worker's queue.

    The worker therefore serves the sessions in round-robin order, and each has one decoded file in memory.
    A file may be in several sessions' queues, and is read when the first of them reaches it.
    """

    def __init__(self) -> None:
        self.ocr = OcrClient()
        self._tasks: OrderedDict[ExtractionKey, asyncio.Task[Extraction]] = OrderedDict()
        self._queued_tasks: dict[ExtractionKey, asyncio.Task[Extraction]] = {}
        self._running_tasks: set[asyncio.Task[Extraction]] = set()
        self._reader_semaphore = asyncio.Semaphore(MAX_CONCURRENT_READER_CALLS)
        self._session_semaphores: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    @property
    def queued_count(self) -> int:
        return len(self._queued_tasks)

    def find_task(self, key: ExtractionKey) -> asyncio.Task[Extraction] | None:
        return (
            self._queued_tasks.get(key)
            or self._tasks.get(key)
            or self._tasks.get(key._replace(session_id=None))
        )

    def start_task(
        self, reader: Reader | None, key: ExtractionKey, source: ImageSource | DocumentSource
    ) -> asyncio.Task[Extraction]:
        """Returns the cached or new task that reads `source`.

        The task continues if its request is cancelled, and never raises.
        """
        shared_key = key if source.kind in ("url", "file") else key._replace(session_id=None)
        if source.kind != "base64" or self._find_reusable_task(shared_key):
            return self._start_read(reader, shared_key, source)
        if key not in self._queued_tasks:
            self._queued_tasks[key] = self._create_task(self._wait_and_read(reader, key, source))
        return self._queued_tasks[key]

    async def _wait_and_read(
        self, reader: Reader | None, key: ExtractionKey, source: ImageSource | DocumentSource
    ) -> Extraction:
        limit = MAX_CONCURRENT_READER_CALLS if reader else 1
        queue_key = key.credential_hash, key.session_id, limit
        try:
            async with self._session_semaphores.setdefault(queue_key, asyncio.Semaphore(limit)):
                return await self._start_read(reader, key._replace(session_id=None), source)
        finally:
            del self._queued_tasks[key]

    def _find_reusable_task(self, key: ExtractionKey) -> asyncio.Task[Extraction] | None:
        task = self._tasks.get(key)
        return None if task and task.done() and task.result().is_retryable else task

    def _start_read(
        self, reader: Reader | None, key: ExtractionKey, source: ImageSource | DocumentSource
    ) -> asyncio.Task[Extraction]:
        task = self._find_reusable_task(key) or self._create_task(self._extract_text(reader, source))
        self._tasks[key] = task
        self._tasks.move_to_end(key)
        if len(self._tasks) > MAX_CACHE_ENTRIES:
            self._tasks.popitem(last=False)
        return task

    def _create_task(self, coroutine: Coroutine[None, None, Extraction]) -> asyncio.Task[Extraction]:
        task = asyncio.create_task(coroutine)
        self._running_tasks.add(task)
        task.add_done_callback(self._running_tasks.discard)
        return task

    def discard_attachments(self, digests: Collection[str]) -> None:
        for key in [key for key in self._tasks if key.digest in digests]:
            del self._tasks[key]

    async def close(self) -> None:
        for task in self._running_tasks:
            task.cancel()
        await self.ocr.close()

    async def _extract_text(self, reader: Reader | None, source: ImageSource | DocumentSource) -> Extraction:
        if source.kind == "file":
            return Extraction(error_message="it was uploaded to the provider, and Gearbox has no copy")
        try:
            if isinstance(source, DocumentSource):
                return await self._read_document(source)
            return await self._read_image(reader, source)
        except ValueError:
            return Extraction(error_message="its data is not valid base64")
        except ExtractionError as error:
            return Extraction(error_message=str(error), is_retryable=str(error) == self.ocr.last_error)

    async def _read_image(self, reader: Reader | None, source: ImageSource) -> Extraction:
        if reader:
            with suppress(SubrequestError):
                async with self._reader_semaphore:
                    text = await reader([source, PROMPTS["describe"]])
                    return Extraction(_truncate_text(text, MAX_TEXT_CHARACTERS), "a vision model")
        if source.kind == "url":
            return Extraction(error_message=_URL_ERROR, is_retryable=bool(reader))
        text = await self.ocr.read_text(await asyncio.to_thread(b64decode, source.value))
        return Extraction(_truncate_text(text, MAX_TEXT_CHARACTERS))

    async def _read_document(self, source: DocumentSource) -> Extraction:
        if source.kind == "url":
            # The model may have a tool that can fetch the URL.
            url = quote(source.value[:_MAX_URL_CHARACTERS], safe="%/:?#@!$&'*+,;=")
            return Extraction(error_message=f"{_URL_ERROR} ({url})")
        if source.kind == "text":
            text = _truncate_text(source.value, MAX_DOCUMENT_CHARACTERS)
        else:
            data = await asyncio.to_thread(b64decode, source.value)
            if _PDF_SIGNATURE.search(data, 0, _MAX_SIGNATURE_OFFSET):
                text = await self.ocr.read_pdf_text(data)
            else:
                text = _truncate_text(
                    await asyncio.to_thread(decode_text_file, data), MAX_DOCUMENT_CHARACTERS
                )
        labels = {"Name": source.name, "Context": source.context}
        lines = [
            f"{label}: {_truncate_text(value, MAX_TEXT_CHARACTERS)}"
            for label, value in labels.items()
            if value
        ]
        return Extraction("\n".join([*lines, text]), "Gearbox")


def _truncate_text(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else f"{text[:max_characters]}\n(The rest is left out.)"
