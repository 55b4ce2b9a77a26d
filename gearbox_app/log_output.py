"""Writes one log line for each event: text on a terminal, and JSON otherwise."""

import logging
import sys
from collections import deque
from contextlib import suppress
from threading import Event, Thread

import orjson
import structlog
from structlog.typing import EventDict, WrappedLogger

_MAX_QUEUED_LINES = 10_000


class LogWriter:
    """Writes in a thread and drops the oldest queued lines, so that a full pipe blocks no request."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_MAX_QUEUED_LINES)
        self._wakeup, self._closed = Event(), False
        self._thread = Thread(target=self._write_lines, name="log", daemon=True)
        self._thread.start()

    def msg(self, line: bytes) -> None:
        self._lines.append(line + b"\n")
        if not self._wakeup.is_set():
            self._wakeup.set()

    info = warning = error = msg

    def close(self) -> None:
        self._closed = True
        self._wakeup.set()
        self._thread.join(timeout=1)

    def _write_lines(self) -> None:
        # This is a separate stream, because Python cannot exit while a thread is blocked in `sys.stdout`.
        with suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            while self._lines or not self._closed:
                self._wakeup.wait(timeout=0 if self._lines or self._closed else None)
                self._wakeup.clear()
                with suppress(OSError):
                    stream.write(b"".join([self._lines.popleft() for _ in range(len(self._lines))]))
                    stream.flush()


def configure_logging() -> LogWriter:
    writer, is_terminal = LogWriter(), sys.stdout.isatty()
    timestamper = structlog.processors.TimeStamper("%H:%M:%S" if is_terminal else "iso", utc=not is_terminal)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            timestamper,
            _render_text if is_terminal else _render_json,
        ],
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    # These loggers quote a malformed request, including its API key.
    for name in ("aiohttp.server", "aiohttp.access"):
        logging.getLogger(name).disabled = True
    return writer


def _render_json(logger: WrappedLogger, name: str, event: EventDict) -> bytes:
    return orjson.dumps(event, default=str)


def _render_text(logger: WrappedLogger, name: str, event: EventDict) -> bytes:
    prefix_parts = [event.pop("timestamp"), event.pop("event")]
    if (level := event.pop("level")) != "info":
        prefix_parts.insert(1, f"{level.upper()}:")
    # Quoting escapes line breaks and terminal control characters in a client's text.
    fields = [
        f"{key}={text if (text := str(value)).isprintable() and ' ' not in text else repr(text)}"
        for key, value in event.items()
    ]
    return " ".join([*prefix_parts, *fields]).encode()
