"""Loads tasks. A task has a prompt, workspace files, and a verifier that the model never sees."""

import asyncio
import hashlib
import tomllib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated

import msgspec

from gearbox_app.trials import TrialError
from proxy.config.options import read_text

BUILT_IN_TASKS_DIRECTORY = Path(__file__).with_name("tasks")

_NonBlankText = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    prompt: _NonBlankText
    verifier: _NonBlankText
    """Python source code. The task passes if this code runs to completion."""
    files: dict[str, str] = {}
    solution: dict[str, str] = {}
    """Files that pass the verifier when they are written over `files`."""
    kind: str = "other"
    language: str = "en"

    def __post_init__(self) -> None:
        paths = {PurePosixPath(name) for name in (*self.files, *self.solution)}
        for path in paths:
            if path.is_absolute() or ".." in path.parts or not path.parts:
                raise ValueError(f"the file {str(path)!r} is not inside the workspace")
            if conflicts := paths.intersection(path.parents):
                raise ValueError(f"{str(conflicts.pop())!r} is both a file and a directory")
        try:
            compile(self.verifier, "verifier", "exec")
        except SyntaxError as error:
            raise ValueError(f"the verifier is not valid Python: {error}") from None


def load_tasks(directory: Path) -> list[Task]:
    """Loads every `NAME.toml` file in `directory`, sorted by name."""
    files = sorted(file for file in directory.glob("[!.]*") if file.suffix.lower() == ".toml")
    if not files:
        raise TrialError(
            f"{directory} contains no tasks; a task is a NAME.toml file with `prompt` and `verifier`"
        )
    return [_load_task(file) for file in files]


def shuffle_tasks(tasks: Iterable[Task], seed: int) -> list[Task]:
    """Sorts `tasks` by a hash of `seed` and the task name, so a new task does not reorder the others."""
    return sorted(tasks, key=lambda task: hashlib.sha256(f"{seed}:{task.name}".encode()).digest())


def write_files(files: Mapping[str, str], workspace: Path) -> None:
    for name, text in files.items():
        path = workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


@asynccontextmanager
async def open_workspace(files: Mapping[str, str]) -> AsyncIterator[Path]:
    """Yields a temporary directory that contains `files`."""
    with TemporaryDirectory(prefix="gearbox-workspace-", ignore_cleanup_errors=True) as directory:
        await asyncio.to_thread(write_files, files, Path(directory))
        yield Path(directory)


def _load_task(file: Path) -> Task:
    try:
        return msgspec.convert(tomllib.loads(read_text(file)) | {"name": file.stem}, Task)
    except (ValueError, msgspec.ValidationError) as error:
        raise TrialError(f"{file}: {error}") from None
