"""Each real client runs through `gearbox run`. Its own provider is `second_provider`."""

import json
import os
import sys
from uuid import UUID

import pytest
from PIL import Image

from gearbox_app.diagnostics.api_client import ApiClient
from tests.support import real_clients
from tests.support.client import API_KEY
from tests.support.gearbox import wait_until
from tests.support.openai import FakeChatServer
from tests.support.replies import ScriptedReply, make_tool_call

pytestmark = pytest.mark.slow

ROUTE_KEY = "route-key-for-tests"
SHELL_TOOLS = {
    "Bash": "command",
    "exec_command": "cmd",
    "bash": "command",
    "run_shell_command": "command",
}
PERMISSION_ARGUMENTS = {
    "claude": ["--allowedTools", "Bash"],
    "codex": ["--sandbox", "danger-full-access"],
    "qwen": ["--approval-mode", "yolo"],
}
PI_CHAT_ONLY_OPTIONS = {"supportsStore": False, "maxTokensField": "max_tokens"}
CLIENT_TYPES = (
    real_clients.ClaudeCode,
    real_clients.Codex,
    real_clients.OpenCode,
    real_clients.Pi,
    real_clients.QwenCode,
)


class ShellModel(FakeChatServer):
    """Calls the client's shell tool once, then answers with a text that depends on the result."""

    def convert_reply(self, reply):
        request = self.accepted[-1]
        results = [message for message in request.history if message["role"] == "tool"]
        if results:
            return ScriptedReply(
                "The answer is 42." if "sum=42" in json.dumps(results) else "The tool failed."
            )
        for name, parameter in SHELL_TOOLS.items():
            if name in request.tools:
                return make_tool_call(name, **{parameter: "echo sum=$((40 + 2))"})
        return reply


@pytest.fixture(
    params=[
        pytest.param(kind, id=kind.program, marks=getattr(pytest.mark, kind.program)) for kind in CLIENT_TYPES
    ]
)
def client(request, workstation, second_provider, tmp_path):
    client = request.param(tmp_path, second_provider.url.removesuffix("/v1"))
    names = "GEARBOX_CONFIG", "GEARBOX_DATA_DIR", "PYTHONPATH"
    client.environment |= {name: os.environ[name] for name in names if name in os.environ}
    client.environment["ROUTE_KEY"] = ROUTE_KEY
    return client


def add_user_header(client):
    headers, settings = {"x-team": "blue"}, client.settings
    match client.program:
        case "claude":
            url = client.environment["ANTHROPIC_BASE_URL"]
            settings["env"] = {"ANTHROPIC_CUSTOM_HEADERS": "x-team: blue", "ANTHROPIC_BASE_URL": url}
        case "codex":
            settings["model_providers.test.http_headers.x-team"] = "blue"
        case "opencode":
            settings["provider"]["test"]["options"]["headers"] = headers
        case "pi":
            settings["providers"]["test"] |= {"headers": headers, "compat": PI_CHAT_ONLY_OPTIONS}
        case "qwen":
            settings["modelProviders"]["openai"][0]["generationConfig"] = {"customHeaders": headers}


async def run_prompt(client, prompt, *options):
    client.write_settings()
    arguments = *client.headless_arguments, prompt, *options, *PERMISSION_ARGUMENTS.get(client.program, ())
    result = await client.run_command(
        sys.executable, "-m", "gearbox_app", "run", client.program, "--", *arguments
    )
    assert result.returncode == 0, result
    return result


async def test_tool_session_runs_on_chat_only_route(client, workstation, provider, second_provider):
    server = ShellModel(provider)
    workstation.write_config(api_key_env="ROUTE_KEY", model="chat-model")
    client.environment["GEARBOX_TOKEN"] = "server-token"
    result = await run_prompt(client, "Add the numbers")
    assert server.rejections == []
    assert "The answer is 42." in result.stdout
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {ROUTE_KEY}"}
    assert second_provider.requests == []
    [session] = [
        session for session in ApiClient(workstation.url).list_sessions(9)[0] if session.metrics.tool_calls
    ]
    if client.program in ("pi", "qwen"):  # Only `run` makes these clients send a session ID.
        assert UUID(session.id)


async def test_client_without_provider_or_key_uses_route_key(client, workstation, provider):
    workstation.write_config(api_key_env="ROUTE_KEY", model="chat-model")
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "TEST_API_KEY"):
        client.environment.pop(name, None)
    client.settings = {
        key: value
        for key, value in client.settings.items()
        if not key.startswith(("model", "provider", "security"))
    }
    assert "Done." in (await run_prompt(client, "Hello")).stdout
    assert provider.last_request.json["model"] == "chat-model"


async def test_client_key_is_withheld_from_other_host(client, provider):
    result = await run_prompt(client, "Hello")
    assert "Done." in result.stdout
    assert API_KEY not in str(
        [dict(request.headers) for request in provider.requests + provider.other_requests]
    )
    assert "Requests have no API key" in result.stderr


async def test_temporary_route_reaches_own_provider(client, workstation, second_provider):
    workstation.write_routes({})
    await client.run_command(sys.executable, "-m", "gearbox_app", "start")
    result = await run_prompt(client, "Hello")
    assert "Done." in result.stdout
    assert f"{second_provider.url} (temporary route" in result.stderr
    assert API_KEY in str(dict(second_provider.last_request.headers))
    assert ApiClient(workstation.url).get_stats(1)[1]["total"]["model_calls"] == len(second_provider.requests)
    settings_files = [
        path for path in client.home.glob(".*/**/*") if path.stem in ("settings", "config", "models")
    ]
    assert not [path for path in settings_files if path.is_file() and workstation.url in path.read_text()]


async def test_client_key_does_not_follow_edited_route(client, workstation, provider, second_provider):
    model = ShellModel(second_provider)

    async def edit_route_and_reply(request):
        if SHELL_TOOLS.keys() & request.tools:
            workstation.write_config()
            api = ApiClient(workstation.url)
            await wait_until(lambda: api.get_health().routes["default"].urls["chat"] == provider.url)
        return model.handle_request(request)

    second_provider.default = edit_route_and_reply
    workstation.write_config(url=second_provider.url)
    add_user_header(client)
    await run_prompt(client, "Add the numbers")
    assert API_KEY in str(dict(second_provider.last_request.headers))
    assert second_provider.last_request.headers["x-team"] == "blue"
    assert API_KEY not in str(dict(provider.last_request.headers))


async def test_image_is_sent_for_model_that_client_does_not_know(client, workstation, second_provider):
    workstation.write_routes({})
    Image.new("RGB", (64, 64), "red").save(client.workspace / "red.png")
    if client.program == "claude":
        second_provider.enqueue_replies(make_tool_call("Read", file_path=str(client.workspace / "red.png")))
    arguments = {"codex": ["-i", "red.png"], "opencode": ["-f", "red.png"], "pi": ["@red.png"]}
    prompt = "Describe @red.png" if client.program == "qwen" else "Describe the image"
    await run_prompt(client, prompt, *arguments.get(client.program, ()))
    assert any(request.has_image for request in second_provider.requests)


@pytest.mark.codex
@pytest.mark.parametrize("client", [real_clients.Codex], indirect=True)
async def test_codex_login_and_overrides_stay_in_effect(client, workstation, second_provider):
    workstation.write_routes({})
    client.settings |= {"model_provider": "openai", "openai_base_url": second_provider.url}
    client.write_home_file(
        ".codex/auth.json", json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "stored"})
    )
    await run_prompt(client, "Hello", "-c", "model_reasoning_effort=low")
    assert second_provider.last_request.headers["authorization"] == "Bearer stored"
    assert second_provider.last_request.effort == "low"
    assert ApiClient(workstation.url).list_sessions(9)[0]


async def test_chat_command_sets_gear(client, workstation):
    if client.program == "opencode":
        client.headless_arguments += "--command", "gear"
    await run_prompt(client, "fast" if client.program == "opencode" else "/gear fast")
    assert "fast" in [session.gear for session in ApiClient(workstation.url).list_sessions(9)[0]]


@pytest.mark.codex
@pytest.mark.parametrize("client", [real_clients.Codex], indirect=True)
async def test_codex_provider_with_dotted_name_uses_gearbox(client, workstation, second_provider):
    workstation.write_routes({})
    client.settings = {key.replace(".test.", '."z.ai".'): value for key, value in client.settings.items()}
    client.settings["model_provider"] = "z.ai"
    await run_prompt(client, "Hello")
    assert second_provider.last_request.headers["authorization"] == f"Bearer {API_KEY}"
    assert ApiClient(workstation.url).list_sessions(9)[0]
