"""Runs DSH and model-written code without API keys, network access or the user's files.

There are two nested sandboxes. The outer one contains DSH, because DSH's file tools run in its own process;
it can reach only the relay's port. The inner one contains each command from the model and cannot reach that
port.
"""

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import PIPE

from gearbox_app.trials import TrialError
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, open_workspace

WORKSPACE = "/workspace"
SCRIPTS_MOUNT = "/gearbox"
MAX_LINE_BYTES = 16 * 2**20

INSTALL_HINT = (
    "Trials run code that a model wrote, so they need Linux with bubblewrap (`apt install bubblewrap` or "
    "`dnf install bubblewrap`) and unprivileged user namespaces (on Ubuntu: `sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0`). On Windows use WSL 2, and on macOS a Linux VM."
)

_SYSTEM_PATHS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
# Only these parts of a prefix are mounted, because a virtual environment may share its directory with a
# project.
_PYTHON_SUBPATHS = ("bin", "lib", "lib64", "pyvenv.cfg")
_NAMESPACE_OPTIONS = ("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session")


class Sandbox:
    def __init__(self, hidden_directories: Iterable[Path] = ()) -> None:
        """`hidden_directories` are masked even if they are under /usr or Python's installation."""
        if not (bwrap_path := shutil.which("bwrap")):
            raise TrialError(f"The sandbox is unavailable: `bwrap` was not found. {INSTALL_HINT}")
        self._bwrap_path = bwrap_path
        self._mount_options = _build_mount_options(
            [*hidden_directories, BUILT_IN_TASKS_DIRECTORY, Path.home(), Path("/usr/src")]
        )
        self.inner_command = [
            f"{SCRIPTS_MOUNT}/bwrap",
            *_NAMESPACE_OPTIONS,
            "--ro-bind",
            "/",
            "/",
            "--dev",
            "/dev",
        ]
        self.inner_command += ["--bind", "/tmp", "/tmp", "--bind", WORKSPACE, WORKSPACE]
        """The command that creates the inner sandbox from within the outer one."""

    async def check_support(self) -> None:
        """Raises `TrialError` if bubblewrap cannot run.

        It can be installed on a system whose kernel or container forbids the namespaces that it needs.
        """
        async with (
            open_workspace({}) as workspace,
            self.run_command([*self.inner_command, sys.executable, "-I", "-c", ""], workspace) as process,
        ):
            _, error_output = await process.communicate()
        if process.returncode:
            reason = error_output.decode(errors="replace").strip()
            raise TrialError(
                f"The sandbox is unavailable: bubblewrap cannot run here ({reason}). {INSTALL_HINT}"
            )

    @asynccontextmanager
    async def run_command(
        self, command: Sequence[str], workspace: Path, pass_fds: Sequence[int] = ()
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Runs `command` in `workspace`.

        When the context exits, the command and all its descendants are killed, because they share a PID
        namespace.
        """
        process = await asyncio.create_subprocess_exec(
            *(self._bwrap_path, *_NAMESPACE_OPTIONS, "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
            *(
                "--proc",
                "/proc",
                "--dev",
                "/dev",
                "--tmpfs",
                "/tmp",
                "--dir",
                "/sandbox",
                *self._mount_options,
            ),
            *("--ro-bind", str(Path(__file__).with_name("sandbox_scripts")), f"{SCRIPTS_MOUNT}/scripts"),
            *("--ro-bind", self._bwrap_path, f"{SCRIPTS_MOUNT}/bwrap"),
            *("--bind", str(workspace), WORKSPACE, "--chdir", WORKSPACE, "--", *command),
            env={
                "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
                "HOME": "/sandbox",
                "LANG": "C.UTF-8",
            },
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            pass_fds=pass_fds,
            limit=MAX_LINE_BYTES,
            # Ctrl-C must not reach this process, or its exit would be recorded as a failed task.
            start_new_session=True,
        )
        try:
            yield process
        finally:
            # `process.kill` would reap a process that has just exited, and asyncio would then log a warning.
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            await process.communicate()


def build_script_command(name: str) -> list[str]:
    """Returns the command that runs the sandbox script `name`.

    It uses Python's isolated mode, so that no file in the workspace shadows a module.
    """
    return [sys.executable, "-I", f"{SCRIPTS_MOUNT}/scripts/{name}.py"]


def find_sdk_directories() -> list[str]:
    """Returns the directories of DSH's SDK and its dependencies, or [] if any is not installed."""
    specs = [find_spec(name) for name in ("deepseek_harness", "deepseek_harness_runtime", "pydantic")]
    origins = [spec.origin for spec in specs if spec and spec.origin]
    return sorted({str(Path(origin).parents[1]) for origin in origins}) if len(origins) == len(specs) else []


def _build_mount_options(hidden_directories: list[Path]) -> list[str]:
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parents[1]}
    if Path(sys.executable).is_symlink():
        prefixes.add((Path(sys.executable).parent / Path(sys.executable).readlink()).parents[1])
    required_paths = {
        *map(Path, (*_SYSTEM_PATHS, *find_sdk_directories())),
        *(root / part for root in prefixes for part in _PYTHON_SUBPATHS),
    }
    mounted_paths = {path: path.resolve() for path in required_paths if path.exists()}
    # A directory can be visible at several paths; for example, /usr/lib is also /lib.
    masked_paths = {
        path / hidden_path.relative_to(real_path)
        for hidden_path in (directory.resolve() for directory in hidden_directories if directory.is_dir())
        for path, real_path in mounted_paths.items()
        if real_path in hidden_path.parents
    }
    arguments: list[str] = []
    visibility: dict[Path, bool] = {}
    for path in sorted({*mounted_paths, *masked_paths}):
        is_parent_visible = next(
            (visibility[parent] for parent in path.parents if parent in visibility), False
        )
        visibility[path] = path not in masked_paths
        if visibility[path] != is_parent_visible:
            arguments += ["--tmpfs", str(path)] if is_parent_visible else ["--ro-bind", str(path), str(path)]
    return arguments
