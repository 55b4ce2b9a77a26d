"""Decides whether a workspace passes its task."""

import asyncio
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gearbox_app.trials import TrialError
from gearbox_app.trials.sandbox import Sandbox, build_script_command
from gearbox_app.trials.task import Task, open_workspace

VERIFIER_TIMEOUT_SECONDS = 60


async def verify_workspace(
    sandbox: Sandbox, task: Task, workspace: Path, timeout_seconds: float = VERIFIER_TIMEOUT_SECONDS
) -> bool:
    """Returns whether `workspace` passes the verifier of `task`.

    The verifier is piped into a separate sandbox, so it is never a file that the model could read.
    """
    nonce = secrets.token_hex(16)
    async with sandbox.run_command(build_script_command("verify"), workspace) as process:
        assert process.stdin and process.stdout
        process.stdin.write(f"{nonce}\n{task.verifier}".encode())
        process.stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                return (await process.stdout.read(len(nonce))) == nonce.encode()
    return False


async def check_verifiers(sandbox: Sandbox, tasks: Iterable[Task]) -> None:
    """Raises `TrialError` if a verifier accepts the initial files or rejects the solution.

    A verifier that accepts everything would give the best score to an agent that does nothing.
    """
    for task in tasks:
        if await _verify_files(sandbox, task, task.files):
            raise TrialError(
                f"Task {task.name!r}: its verifier passes before any work is done. "
                "It is run as a script, so a test function counts only if it is called"
            )
        if task.solution and not await _verify_files(sandbox, task, task.files | task.solution):
            raise TrialError(f"Task {task.name!r}: its solution does not pass its verifier")


async def _verify_files(sandbox: Sandbox, task: Task, files: Mapping[str, str]) -> bool:
    async with open_workspace(files) as workspace:
        return await verify_workspace(sandbox, task, workspace)
