"""The files in the data directory through which commands control the server.

Only the owner can write them, they work on every platform, and they cannot reach another process, as a
signal to a reused process ID can.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from proxy.config.schema import UpstreamOptions
from proxy.utils.atomic_file import write_atomically

SERVER_LOCK_FILE = "lock"
STOP_FILE = "stop"
"""The server deletes this file and treats it as one stop signal."""

_RUNS_DIRECTORY = "runs"
_ROUTE_SUFFIX = ".route"


def consume_stop_request(data_directory: Path) -> bool:
    """Deletes the stop file, and returns whether it existed."""
    try:
        (data_directory / STOP_FILE).unlink()
    except OSError:
        return False
    return True


def create_run_directory(data_directory: Path) -> Path:
    """Returns an empty private directory, which the server deletes after this process has exited."""
    directory = data_directory / _RUNS_DIRECTORY / str(os.getpid())
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700, parents=True)
    return directory


def write_temporary_route(run_directory: Path, name: str, upstream: UpstreamOptions) -> None:
    text = upstream.model_dump_json(exclude_defaults=True)
    write_atomically(run_directory / f"{name}{_ROUTE_SUFFIX}", text.encode())


def collect_temporary_routes(data_directory: Path) -> dict[str, UpstreamOptions]:
    """Returns the upstreams of the running clients by route name, and deletes the other run directories."""
    upstreams = {}
    for directory in (data_directory / _RUNS_DIRECTORY).glob("*"):
        import psutil  # Most servers start without a run directory.

        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(directory.name)):
                shutil.rmtree(directory)
            for file in directory.glob(f"*{_ROUTE_SUFFIX}"):
                upstreams[file.stem] = UpstreamOptions.model_validate_json(file.read_bytes())
    return upstreams
