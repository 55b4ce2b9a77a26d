import os
import socket
import sys
from pathlib import Path

import pytest

from gearbox_app.trials import TrialError
from gearbox_app.trials.sandbox import Sandbox
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY

pytestmark = pytest.mark.sandbox


async def evaluate_in_sandbox(sandbox, workspace, expression):
    source = f"import os, socket; print(repr({expression}))"
    async with sandbox.run_command([sys.executable, "-c", source], workspace) as process:
        output, errors = await process.communicate()
    assert not errors
    return output.decode().strip()


async def test_sandbox_does_not_inherit_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-test")
    assert (
        await evaluate_in_sandbox(Sandbox(), tmp_path, "sorted(os.environ)")
        == "['HOME', 'LANG', 'PATH', 'PWD']"
    )


async def test_sandbox_cannot_reach_host_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        expression = f"socket.socket().connect_ex({server.getsockname()}) == 0"
        assert await evaluate_in_sandbox(Sandbox(), tmp_path, expression) == "False"
        socket.create_connection(server.getsockname()).close()


async def test_sandbox_exposes_workspace_but_not_home_or_tasks(tmp_path, monkeypatch):
    files = [tmp_path / "work" / "mine", tmp_path / "home" / "notes"]
    for file in files:
        file.parent.mkdir()
        file.touch()
    monkeypatch.setenv("HOME", str(files[1].parent))
    paths = ["mine", str(files[1]), str(next(BUILT_IN_TASKS_DIRECTORY.iterdir()))]
    assert (
        await evaluate_in_sandbox(Sandbox(), files[0].parent, f"[*map(os.path.exists, {paths})]")
        == "[True, False, False]"
    )


async def test_hidden_directory_in_python_installation_is_masked_at_every_path(tmp_path):
    """The built-in tasks are in such a directory when Gearbox is installed from a wheel."""
    directory = Path(pytest.__file__).parent
    names = [str(directory), str(directory).replace("/lib/", "/lib64/")]
    expression = f"[bool(os.listdir(name)) for name in {[*filter(os.path.exists, names)]}]"
    assert "False" not in await evaluate_in_sandbox(Sandbox(), tmp_path, expression)
    assert "True" not in await evaluate_in_sandbox(Sandbox([directory]), tmp_path, expression)


async def test_python_installation_is_read_only(tmp_path):
    assert (
        await evaluate_in_sandbox(Sandbox(), tmp_path, f"os.access({str(Path(os.__file__))!r}, os.W_OK)")
        == "False"
    )


def test_missing_bubblewrap_error_has_install_hint(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TrialError, match="apt install bubblewrap"):
        Sandbox()


async def test_failing_bubblewrap_error_includes_its_output(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no permission' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TrialError, match=r"no permission.*user namespaces"):
        await Sandbox().check_support()
