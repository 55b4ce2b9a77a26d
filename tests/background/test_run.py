"""`gearbox run` with a script in place of the client."""

import asyncio
import json
import signal
import sys

import pytest

from gearbox_app.diagnostics.api_client import ApiClient
from proxy.providers.credentials import PLACEHOLDER_KEY
from tests.cli.commands import run_cli, run_process
from tests.support.gearbox import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]

PRINT_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
PRINT_SETTINGS = "import sys; print(open(sys.argv[1].partition('=')[2]).read())"


async def test_missing_client_names_install_command(workstation, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "npm install --global @openai/codex" in (await run_cli("run", "codex")).error_line
    assert not workstation.data_dir.exists()


async def test_arguments_and_exit_status_pass_through(workstation):
    workstation.install_program("claude", PRINT_ARGUMENTS)
    result = await run_process("run", "claude", "--", "-p", "two words", "--help")
    assert result.json[-3:] == ["-p", "two words", "--help"]
    assert result.status == 7


async def test_signal_reaches_client(workstation):
    workstation.install_program("claude", "import time; print(flush=True); time.sleep(60)")
    command = sys.executable, "-m", "gearbox_app", "run", "claude"
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await process.stdout.readline()
    process.terminate()
    assert await process.wait() == -signal.SIGTERM
    assert (await run_cli("status")).status == 0


async def test_unusable_route_is_reported_before_client_starts(workstation):
    workstation.write_config(api_key_env="UNSET_ROUTE_KEY")
    workstation.install_program("claude", PRINT_ARGUMENTS)
    await run_process("start")
    assert "$UNSET_ROUTE_KEY" in (await run_process("run", "claude")).error_line
    assert "'default'" in (await run_process("run", "claude", "--route", "defualt")).error_line


async def test_temporary_route_is_removed_after_client_exits(workstation, provider, monkeypatch):
    workstation.write_routes({})
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url.removesuffix("/v1"))
    workstation.install_program("claude", PRINT_SETTINGS)
    result = await run_process("run", "claude")
    assert f"{provider.url} (temporary route claude-" in result.stderr
    assert result.json["env"]["ANTHROPIC_BASE_URL"].startswith(f"{workstation.url}/r/claude-")
    await wait_until(lambda: list(ApiClient(workstation.url).get_health().routes) == ["default"])
    assert not list((workstation.data_dir / "runs").iterdir())


async def test_claude_keeps_user_settings_and_gets_model_limits(workstation, provider):
    upstream = {"url": provider.url, "model": "small"}
    workstation.write_config({"local": {"upstream": upstream, "models": {"small": {"context_window": 9000}}}})
    workstation.install_program("claude", PRINT_SETTINGS)
    user_settings = {"statusLine": {"type": "command", "command": "mine"}, "env": {"MINE": "1"}}
    arguments = "--route", "local", "--", "--settings", json.dumps(user_settings)
    settings = (await run_process("run", "claude", *arguments)).json
    assert settings["statusLine"] == user_settings["statusLine"]
    expected = {"MINE": "1", "ANTHROPIC_MODEL": "small", "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "9000"}
    assert expected.items() <= settings["env"].items()


async def test_placeholder_key_withholds_every_credential(gearbox, provider):
    await gearbox.start()
    headers = {"authorization": f"Bearer {PLACEHOLDER_KEY}", "x-api-key": "secret", "x-team-token": "secret"}
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    async with gearbox.http.post(f"{gearbox.url}/v1/messages", json=body, headers=headers) as response:
        assert response.status == 200
    assert not any(name in provider.last_request.headers for name in headers)
