"""Starts, finds and stops the server of a data directory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from gearbox_app.api_models import Health
from gearbox_app.background.control_files import SERVER_LOCK_FILE, STOP_FILE, consume_stop_request
from gearbox_app.connect.address import redact_token
from gearbox_app.diagnostics.api_client import ApiClient, ApiClientError
from proxy.config.paths import ADDRESS_FILE

LOG_FILE = "server.log"
START_TIMEOUT_SECONDS = 60
CONTROL_TIMEOUT_SECONDS = 10
"""The time in which a running server must react to a control file."""

_START_LOCK_FILE = "start.lock"
_MAX_LOG_BYTES = 5_000_000


class ServerError(Exception):
    """The message gives the cause and the fix."""


class RunningServer(NamedTuple):
    url: str
    """The base URL, with the token if the server requires it."""
    health: Health

    @property
    def display_url(self) -> str:
        return redact_token(self.url)

    def get_version_warning(self) -> str | None:
        installed_version = version("dsh-gearbox")
        if self.health.version == installed_version:
            return None
        return (
            f"The running server is version {self.health.version}, but {installed_version} is installed; "
            "run `gearbox stop`, then `gearbox start`"
        )

    def check_options(self, config_file: Path | None, port: int | None) -> None:
        """Raises `ServerError` if the server does not use the `config_file` or `port` that the user gave."""
        fix = "run `gearbox stop` first, or give another --data-dir"
        if port and port != urlsplit(self.url).port:
            raise ServerError(f"Gearbox is running at {self.display_url}, not on port {port}; {fix}")
        if config_file and config_file.resolve() != Path(self.health.config).resolve():
            raise ServerError(f"Gearbox is running with {self.health.config}, not {config_file}; {fix}")


def find_server(data_directory: Path) -> RunningServer | None:
    """After a crash the address file remains, and another server may have taken its port."""
    with suppress(OSError, ValueError, ApiClientError):
        url = (data_directory / ADDRESS_FILE).read_text(encoding="utf-8").strip()
        health = ApiClient(url).get_health()
        if health.data_dir and data_directory.samefile(health.data_dir):
            return RunningServer(url, health)
    return None


def start_server(
    data_directory: Path, config_file: Path | None, port: int | None
) -> tuple[RunningServer, bool]:
    """Returns the server, and whether this call started it. None selects the default of an option."""
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(data_directory / _START_LOCK_FILE):
        # A server that holds the lock and does not respond is starting or stopping.
        if not wait_until(
            lambda: not _is_locked(data_directory) or find_server(data_directory), START_TIMEOUT_SECONDS
        ):
            raise ServerError(
                f"A Gearbox uses {data_directory} but does not respond; run `gearbox stop --force`"
            )
        if _is_locked(data_directory) and (server := find_server(data_directory)):
            server.check_options(config_file, port)
            return server, False
        return _spawn_server(data_directory, config_file, port), True


def stop_server(data_directory: Path, *, force: bool, on_wait: Callable[[], None]) -> bool:
    """Returns False if no server was running. Calls `on_wait` if open requests delay the exit."""
    if not data_directory.is_dir():
        return False
    with FileLock(data_directory / _START_LOCK_FILE):
        if not _is_locked(data_directory):
            return False
        address_time = _get_address_time(data_directory)
        # As with signals, the second request cancels the open requests.
        for _ in range(2 if force else 1):
            _send_stop_request(data_directory)

    def has_exited() -> bool:
        # The lock may already belong to the next server, which has then written the address again.
        with FileLock(data_directory / _START_LOCK_FILE):
            return not _is_locked(data_directory) or _get_address_time(data_directory) not in (
                None,
                address_time,
            )

    if not wait_until(has_exited, 2):
        on_wait()
        wait_until(has_exited, float("inf"))
    return True


def wait_until(condition: Callable[[], object], timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _send_stop_request(data_directory: Path) -> None:
    stop_file = data_directory / STOP_FILE
    stop_file.touch()
    wait_until(lambda: not stop_file.exists() or not _is_locked(data_directory), CONTROL_TIMEOUT_SECONDS)
    if consume_stop_request(data_directory) and _is_locked(data_directory):
        raise ServerError(
            f"The server that uses {data_directory} ignores `stop`, as version 0.1.0 does; "
            "press Ctrl+C in its terminal, or end its process"
        )


def _get_address_time(data_directory: Path) -> int | None:
    with suppress(OSError):
        return (data_directory / ADDRESS_FILE).stat().st_mtime_ns
    return None


def _is_locked(data_directory: Path) -> bool:
    try:
        with FileLock(data_directory / SERVER_LOCK_FILE, blocking=False):
            return False
    except Timeout:
        return True


def _spawn_server(data_directory: Path, config_file: Path | None, port: int | None) -> RunningServer:
    log_file = data_directory / LOG_FILE
    if log_file.exists() and log_file.stat().st_size > _MAX_LOG_BYTES:
        log_file.replace(log_file.with_name(f"{LOG_FILE}.1"))
    log_file.touch(mode=0o600)  # The log contains the token.
    log_offset = log_file.stat().st_size
    (data_directory / ADDRESS_FILE).unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "gearbox_app", "serve", f"--data-dir={data_directory}"]
    command += [f"--config={config_file}"] if config_file else []
    command += [] if port is None else [f"--port={port}"]
    creation_flags = 0
    if sys.platform == "win32":
        creation_flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with log_file.open("ab") as log:
        # The server must outlive the terminal, and must not keep the project's directory in use.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=data_directory,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
            creationflags=creation_flags,
        )
    wait_until(lambda: process.poll() is not None or find_server(data_directory), START_TIMEOUT_SECONDS)
    if server := find_server(data_directory):
        return server
    process.kill()
    output = log_file.read_bytes()[log_offset:].decode(errors="replace").strip()
    raise ServerError(redact_token(output) or f"Gearbox did not start within {START_TIMEOUT_SECONDS} s")
