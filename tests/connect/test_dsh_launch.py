"""Runs real DSH through `gearbox run dsh`. Every possible upstream is on loopback."""

import asyncio
import json
import os
import sys

import pytest

from gearbox_app.connect.dsh.program import find_program
from tests.admin.browser import get_gear_radio
from tests.support.client import API_KEY
from tests.support.dsh import build_environment
from tests.support.dsh_web import open_composer, send_message, start_web_server
from tests.support.gearbox import wait_until
from tests.support.replies import make_tool_call

pytestmark = [pytest.mark.dsh, pytest.mark.slow]

GEARBOX = (sys.executable, "-m", "gearbox_app")


@pytest.fixture
def env(tmp_path, dsh_setup, second_provider):
    """The proxy keeps a request for DeepSeek on loopback."""
    env = build_environment(tmp_path, second_provider.url) | {
        "HOME": str(tmp_path),
        "GEARBOX_CONFIG": str(dsh_setup.config),
        "HTTPS_PROXY": second_provider.url.removesuffix("/v1"),
        "NO_PROXY": "127.0.0.1",
    }
    del env["DEEPSEEK_BASE_URL"]
    return env


@pytest.fixture
async def run_program(tmp_path, env):
    """Stops the background server after the test."""

    async def run_program(*command):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            cwd=tmp_path,
            env=os.environ | env,
        )
        stdout, stderr = await process.communicate()
        assert process.returncode == 0, stderr.decode()
        return stdout.decode().strip()

    yield run_program
    await run_program(*GEARBOX, "stop", "--force")


@pytest.fixture
def write_config(dsh_setup, unused_tcp_port):
    def write_config(**default_route):
        config = {"listen": {"port": unused_tcp_port}, "routes": {"default": default_route}}
        dsh_setup.config.write_text(json.dumps(config))

    return write_config


async def test_tool_session_runs_on_a_chat_route_without_the_deepseek_key(
    write_config, run_program, provider, second_provider, tmp_path
):
    upstream = {"url": provider.url, "protocols": ["chat"], "model": "m1"}
    write_config(upstream=upstream, models={"m1": {"context_window": 32768}})
    (tmp_path / "note.txt").write_text("The note's text")
    steps = [
        make_tool_call("web_search", queries=["q"]),
        make_tool_call("read", file_path="note.txt"),
        "Done.",
    ]
    provider.default = lambda request: steps.pop(0) if request.tools else "Title"
    assert await run_program(*GEARBOX, "run", "dsh", "--", "headless", "Read the note") == "Done."
    assert "The note's text" in provider.last_request.text
    assert "DEEPSEEK_SEARCH_API_KEY" in provider.last_request.text
    assert not second_provider.requests
    assert not any(API_KEY in str(request.headers) for request in provider.requests)


async def test_own_provider_gets_a_temporary_route(write_config, run_program, dsh_setup, provider):
    write_config()
    custom = {"api": "openai-completions", "baseURL": provider.url, "apiKeyEnv": "DEEPSEEK_API_KEY"}
    rows = {
        "llm-pi-ai": {"providers": {"mine": custom | {"models": [{"id": "m1"}]}}},
        "agent-default-model": {"provider": "mine", "model": "m1"},
    }
    patch = json.dumps([{"id": row, "config": config} for row, config in rows.items()])
    dsh_setup.write_patch(patch, "headless")
    await run_program(*GEARBOX, "run", "dsh", "--", "--profile", "headless", "Say hello")
    assert provider.last_request.headers["authorization"] == f"Bearer {API_KEY}"
    (session,) = json.loads(await run_program(*GEARBOX, "sessions", "--json"))
    assert session["id"].startswith("session-")
    assert dsh_setup.get_patch_path("headless").read_text() == patch


async def test_connected_dsh_starts_the_server(write_config, run_program, dsh_setup, provider, env):
    write_config(upstream={"provider": "deepseek", "url": provider.url})
    dsh_setup.connect()
    del env["GEARBOX_CONFIG"]
    assert await run_program(find_program(), "headless", "Say hello") == "Done."


@pytest.mark.browser
@pytest.mark.parametrize("is_connected", [False, True])
async def test_web_page_has_the_controls(
    write_config, run_program, dsh_setup, provider, env, tmp_path, is_connected
):
    write_config(upstream={"provider": "deepseek", "url": provider.url})
    if is_connected:
        dsh_setup.connect()
    async with (
        start_web_server((*GEARBOX, "run", "dsh", "--"), tmp_path, env) as url,
        open_composer(url, tmp_path / "workspace") as page,
    ):
        await get_gear_radio(page, "Fast").check()
        await send_message(page, "Say hello")
        (request,) = await wait_until(lambda: [request for request in provider.requests if request.tools])
    assert "Working pace: fast" in request.system
