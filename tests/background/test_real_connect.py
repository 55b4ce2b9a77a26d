"""Each real client starts by itself after `gearbox connect`. Its own provider is `second_provider`."""

import json
import os
import socket
import sys

import pytest

from gearbox_app.diagnostics.api_client import ApiClient
from tests.background.test_real_clients import CLIENT_TYPES, ROUTE_KEY, add_user_header
from tests.support.client import API_KEY

pytestmark = pytest.mark.slow

# Codex runs a new hook only after the user has trusted it in the interactive interface.
HOOK_ARGUMENTS = {"codex": ["--dangerously-bypass-hook-trust"]}


@pytest.fixture(
    params=[
        pytest.param(kind, id=kind.program, marks=getattr(pytest.mark, kind.program)) for kind in CLIENT_TYPES
    ]
)
def client(request, second_provider, tmp_path):
    """The client's environment names neither Gearbox's config nor its data directory."""
    client = request.param(tmp_path, second_provider.url.removesuffix("/v1"))
    client.environment |= {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
    # OpenCode would otherwise download its plugin SDK.
    client.environment |= {"ROUTE_KEY": ROUTE_KEY, "npm_config_offline": "true"}
    return client


async def run_gearbox(client, workstation, command, *options):
    options += f"--config={workstation.config_file}", f"--data-dir={workstation.data_dir}"
    result = await client.run_command(sys.executable, "-m", "gearbox_app", command, client.program, *options)
    assert result.returncode == 0, result


async def connect_client(client, workstation):
    client.write_settings()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    await run_gearbox(client, workstation, "connect", f"--port={port}")


async def run_prompt(client, *arguments):
    options = *client.headless_arguments, *HOOK_ARGUMENTS.get(client.program, ())
    result = await client.run_command(client.program, *options, *arguments)
    assert result.returncode == 0, result
    return result.stdout


async def test_client_starts_server_and_uses_route_key(client, workstation, provider, second_provider):
    workstation.write_config(api_key_env="ROUTE_KEY", model="chat-model")
    client.environment["GEARBOX_TOKEN"] = "server-token"
    await connect_client(client, workstation)
    del client.environment["GEARBOX_TOKEN"]
    assert "Done." in await run_prompt(client, "Hello")
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {ROUTE_KEY}"}
    assert "Gearbox started" not in json.dumps(provider.last_request.json)
    assert workstation.url.endswith("/t/server-token")
    assert second_provider.requests == []

    arguments = ["--command", "gear", "fast"] if client.program == "opencode" else ["/gear fast"]
    await run_prompt(client, *arguments)
    assert "fast" in [session.gear for session in ApiClient(workstation.url).list_sessions(9)[0]]


async def test_own_provider_is_used_before_and_after_disconnect(client, workstation, second_provider):
    workstation.write_routes({})
    add_user_header(client)
    await connect_client(client, workstation)
    assert "Done." in await run_prompt(client, "Hello")
    assert API_KEY in str(dict(second_provider.last_request.headers))
    assert second_provider.last_request.headers["x-team"] == "blue"
    api, call_count = ApiClient(workstation.url), len(second_provider.requests)
    assert api.get_stats(1)[1]["total"]["model_calls"] == call_count

    await run_gearbox(client, workstation, "disconnect")
    assert "Done." in await run_prompt(client, "Hello")
    assert api.get_stats(1)[1]["total"]["model_calls"] == call_count


@pytest.mark.parametrize("client", [pytest.param(CLIENT_TYPES[0], marks=pytest.mark.claude)], indirect=True)
@pytest.mark.parametrize(("key", "is_sent"), [(API_KEY, True), ("key-for-another-host", False)])
async def test_only_key_that_accompanied_shell_url_is_sent(
    client, workstation, second_provider, key, is_sent
):
    workstation.write_routes({})
    await connect_client(client, workstation)
    client.environment["ANTHROPIC_API_KEY"] = key
    await run_prompt(client, "Hello")
    assert (key in str(dict(second_provider.last_request.headers))) == is_sent
