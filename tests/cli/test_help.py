from importlib.metadata import version

import pytest
from typer.main import get_command

from gearbox_app.cli import app
from tests.cli.commands import run_process

SLOW_IMPORTS = {"aiohttp", "asyncio", "msgspec", "rich", "ruamel", "structlog", "PIL", "policies"}


@pytest.mark.parametrize("command", [[], *([name] for name in get_command(app).commands)], ids=str)
async def test_help_imports_no_slow_module(command):
    result = await run_process(*command, "--help", python=("-X", "importtime"))
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert result.status == 0
    assert result.stdout.startswith("Usage:")
    assert "typer" in loaded
    assert not loaded & SLOW_IMPORTS


async def test_version_option_prints_package_version():
    result = await run_process("--version")
    assert (result.status, result.stdout) == (0, f"gearbox {version('dsh-gearbox')}\n")
