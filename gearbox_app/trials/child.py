"""Runs a `gearbox` command as a child process that exits with its parent, even if the parent is killed."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from gearbox_app.trials import TrialError
from gearbox_app.trials.polling import POLL_INTERVAL_SECONDS, poll_until

START_TIMEOUT_SECONDS = 60
STOP_TIMEOUT_SECONDS = 10


async def spawn_process(arguments: Sequence[str], log_path: Path) -> asyncio.subprocess.Process:
    with await asyncio.to_thread(log_path.open, "wb") as log_file:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "gearbox_app", "--exit-with-parent", *arguments),
            stdin=PIPE,
            stdout=log_file,
            stderr=STDOUT,
            # Only the parent receives Ctrl-C, so that it can stop its children in order.
            start_new_session=True,
        )


async def wait_until_started[T](
    process: asyncio.subprocess.Process, log_path: Path, probe: Callable[[], T | None]
) -> T:
    """Polls `probe`, which may block, and returns its first truthy result.

    If `process` exits or the timeout expires first, raises `TrialError` with the end of the log.
    """

    async def read_state() -> tuple[bool, T | None]:
        # The exit status is read first, so that `probe` sees everything that an exited process wrote.
        return process.returncode is not None, await asyncio.to_thread(probe)

    _, result = await poll_until(read_state, any, round(START_TIMEOUT_SECONDS / POLL_INTERVAL_SECONDS))
    if result:
        return result
    await stop_process(process)
    log_text = await asyncio.to_thread(log_path.read_text, encoding="utf-8", errors="replace")
    raise TrialError(log_text[-1500:].strip() or "A child process of Gearbox did not start")


async def stop_process(process: asyncio.subprocess.Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), STOP_TIMEOUT_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def exit_with_parent() -> None:
    """Runs in the child. Sends SIGTERM to this process when the parent's end of the stdin pipe closes."""

    def wait_for_parent_exit() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()
