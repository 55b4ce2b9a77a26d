"""Extracts text from images and PDF files in a worker process, which starts on demand and stops when idle.

The OCR engine takes seconds to import, uses hundreds of megabytes, and decodes untrusted files in native
code, as PDFium does. Both therefore run outside the process that holds the API keys and the open streams.
"""

import asyncio
import contextlib
import os
import struct
import subprocess
import sys
from asyncio.subprocess import Process

import msgspec

MAX_FILE_BYTES = 48 * 1024 * 1024
MAX_PIXELS = 100_000_000
MAX_SIDE_PIXELS = 65_535
MAX_DOCUMENT_CHARACTERS = 200_000
TIMEOUT_SECONDS = 300

# A request has two lengths, a `PdfProgress` as JSON (empty for an image) and the file.
# A reply has a status, a length and UTF-8 text, which is the next `PdfProgress` for a PDF file.
REQUEST_HEADER = struct.Struct("!II")
REPLY_HEADER = struct.Struct("!BI")
STATUS_OK, STATUS_INVALID_FILE, STATUS_WORKER_ERROR = range(3)

# An allowlist of the variables that Python needs to start. A denylist cannot work, because an API key can be
# stored under any name.
_INHERITED_VARIABLES = (
    *("PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "LANG", "LC_ALL"),
    *("HOME", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "APPDATA", "TEMP", "TMP"),
)
_WORKER_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}

if sys.platform == "win32":
    _CREATION_FLAGS = subprocess.BELOW_NORMAL_PRIORITY_CLASS | subprocess.CREATE_NO_WINDOW
else:
    _CREATION_FLAGS = 0


class ExtractionError(Exception):
    """A file could not be read. The message gives the cause, and the model receives it in the caption."""


class PdfProgress(msgspec.Struct):
    """The part of a PDF file that has been read. The worker keeps no state between two requests."""

    sections: list[str] = []
    ocr_page_count: int = 0
    elapsed_seconds: float = 0
    is_complete: bool = False


class OcrClient:
    """Manages one worker process, which serves all callers in first-in, first-out order."""

    def __init__(self, idle_timeout_seconds: float = 120) -> None:
        self.last_error: str | None = None
        """The worker's last failure, cleared by the next successful read.

        An invalid file does not set it.
        """
        self._idle_timeout_seconds = idle_timeout_seconds
        self._worker_lock = asyncio.Lock()
        self._worker: Process | None = None
        self._read_task: asyncio.Task[str] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    async def read_text(self, image: bytes) -> str:
        """Returns the text in `image` with its rows and indentation, or "" if it has no text."""
        return await self._read_file(image)

    async def read_pdf_text(self, pdf: bytes) -> str:
        """Returns the text of each page of `pdf`, with a note for the pages beyond a limit.

        It queues again after each scanned page, so that other callers do not wait for the whole file.
        """
        progress = PdfProgress()
        while not progress.is_complete:
            reply = await self._read_file(pdf, msgspec.json.encode(progress))
            progress = msgspec.json.decode(reply, type=PdfProgress)
        return "\n\n".join(progress.sections)

    async def _read_file(self, data: bytes, pdf_progress: bytes = b"") -> str:
        if len(data) > MAX_FILE_BYTES:
            file_type = "PDF file" if pdf_progress else "image"
            raise ExtractionError(f"the {file_type} is larger than {MAX_FILE_BYTES // 2**20} MiB")
        await self._worker_lock.acquire()
        # The task releases the lock, not the caller. Otherwise the next caller would receive the reply that
        # was meant for a cancelled caller.
        self._read_task = asyncio.create_task(self._read_with_worker(data, pdf_progress))
        self._read_task.add_done_callback(self._finish_read)
        return await asyncio.shield(self._read_task)

    async def close(self) -> None:
        """Stops the worker. Active and queued reads raise `ExtractionError`."""
        self._is_closed = True
        await self._stop_worker()
        async with self._worker_lock:  # An active read may have been starting another worker.
            await self._stop_worker()

    async def _read_with_worker(self, data: bytes, pdf_progress: bytes) -> str:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                status, text = await _send_file(await self._ensure_worker(), data, pdf_progress)
        except TimeoutError:
            status, text = STATUS_WORKER_ERROR, f"OCR timed out after {TIMEOUT_SECONDS} s"
        except asyncio.IncompleteReadError, ConnectionError:
            status, text = STATUS_WORKER_ERROR, "the OCR worker died"
        except OSError as error:
            status, text = STATUS_WORKER_ERROR, f"the OCR worker could not start: {error.strerror}"
        if status == STATUS_WORKER_ERROR:
            self.last_error = text
            await self._stop_worker()
        if status != STATUS_OK:
            raise ExtractionError(text)
        self.last_error = None
        return text

    def _finish_read(self, task: asyncio.Task[str]) -> None:
        if not task.cancelled():
            task.exception()  # The caller may be cancelled, and asyncio logs an unretrieved exception.
        if self._worker:
            self._idle_timer = task.get_loop().call_later(self._idle_timeout_seconds, self._kill_worker)
        self._worker_lock.release()

    async def _ensure_worker(self) -> Process:
        if not self._is_closed and (self._worker is None or self._worker.returncode is not None):
            self._worker = await _start_worker()
        if self._is_closed or self._worker is None:
            raise ExtractionError("Gearbox was shutting down")
        return self._worker

    def _kill_worker(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._worker:
            with contextlib.suppress(ProcessLookupError):
                self._worker.kill()
        self._worker = None

    async def _stop_worker(self) -> None:
        worker = self._worker
        self._kill_worker()
        if worker:
            await worker.wait()


async def _start_worker() -> Process:
    return await asyncio.create_subprocess_exec(
        # -P keeps the working directory, which may be an untrusted repository, out of `sys.path`.
        *(sys.executable, "-P", "-m", f"{__package__}.ocr_worker"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        | _WORKER_VARIABLES,
        # A new session prevents Ctrl-C in the terminal from ending a read that an open request awaits.
        start_new_session=True,
        creationflags=_CREATION_FLAGS,
    )


async def _send_file(worker: Process, data: bytes, pdf_progress: bytes) -> tuple[int, str]:
    assert worker.stdin and worker.stdout
    worker.stdin.write(REQUEST_HEADER.pack(len(pdf_progress), len(data)) + pdf_progress)
    worker.stdin.write(data)
    await worker.stdin.drain()
    status, payload_size = REPLY_HEADER.unpack(await worker.stdout.readexactly(REPLY_HEADER.size))
    return status, (await worker.stdout.readexactly(payload_size)).decode()
