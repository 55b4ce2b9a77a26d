"""A connected client's credentials reach only the host that they are meant for."""

import json
import re
import tomllib

import pytest
from multidict import CIMultiDict

from gearbox_app.connect.launcher import Endpoint
from gearbox_app.connect.registry import create_launcher
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.live_config import LiveConfig
from tests.background.test_select_route import OWN_URL, SERVER_URL, select, write_file
from tests.cli.commands import invoke_cli

pytestmark = pytest.mark.usefixtures("home")

ANTHROPIC_KEY, OPENAI_KEY, SIGN_IN_TOKEN, OTHER_KEY = (
    "sk-ant-api03-a",
    "sk-proj-a",
    "eyJhbGci.a.b",
    "other.key",
)


@pytest.fixture
def config_file(tmp_path):
    write_file(tmp_path / "config.yaml", {"routes": {}})
    return tmp_path / "config.yaml"


def connect_client(client, config_file, *options):
    """Returns a function that lists the keys that the upstream would receive. It sends no request."""
    result = invoke_cli("connect", client, "--config", config_file, *options)
    assert result.status == 0, result
    settings = json.dumps(create_launcher(client, []).load_settings())
    saved_headers = re.findall(r'(x-gearbox-key-\w+)\W+([^"\\]+)', settings)
    route = LiveConfig(config_file).routes[client]

    def list_forwarded_keys(bearer_token, api_key=None):
        headers = CIMultiDict(saved_headers, authorization=f"Bearer {bearer_token}")
        headers.update({"x-api-key": api_key} if api_key else {})
        forwarded = ClientRequest(route, headers).build_headers(route, next(iter(route.upstream.urls)), None)
        return [key for key in (bearer_token, api_key) if key and key in str(list(forwarded.values()))]

    return list_forwarded_keys


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([ANTHROPIC_KEY], [ANTHROPIC_KEY]),
        (["sk-ant-oat01-a"], ["sk-ant-oat01-a"]),
        ([OPENAI_KEY], []),
        ([ANTHROPIC_KEY, OTHER_KEY], [ANTHROPIC_KEY]),
        ([OTHER_KEY, ANTHROPIC_KEY], [ANTHROPIC_KEY]),
    ],
)
@pytest.mark.parametrize(("client", "model"), [("claude", "m"), ("opencode", "anthropic/m")])
def test_anthropic_receives_only_anthropic_keys(config_file, client, model, keys, expected):
    assert connect_client(client, config_file, "--model", model)(*keys) == expected


@pytest.mark.parametrize(("status", "expected"), [("ChatGPT", SIGN_IN_TOKEN), ("an API key", OPENAI_KEY)])
def test_openai_host_receives_only_its_kind_of_credential(workstation, config_file, status, expected):
    workstation.install_program("codex", f"print('Logged in using {status}')")
    list_forwarded_keys = connect_client("codex", config_file)
    assert [key for key in (SIGN_IN_TOKEN, OPENAI_KEY, OTHER_KEY) if list_forwarded_keys(key)] == [expected]


@pytest.mark.parametrize(
    ("client", "prefix", "model"),
    [("codex", "OPENAI", "m"), ("opencode", "OPENAI", "openai/m"), ("opencode", "ANTHROPIC", "anthropic/m")],
)
def test_shell_key_stays_with_shell_url(workstation, config_file, monkeypatch, client, prefix, model):
    workstation.install_program("codex", "print('Not logged in')")
    monkeypatch.setenv(f"{prefix}_BASE_URL", OWN_URL)
    monkeypatch.setenv(f"{prefix}_API_KEY", "sk-own")
    assert select(client, model=model).route.upstream.url == OWN_URL
    list_forwarded_keys = connect_client(client, config_file, "--model", model)
    assert list_forwarded_keys("sk-own") == ["sk-own"]
    assert list_forwarded_keys(OPENAI_KEY) == []


@pytest.mark.parametrize(("route_url", "is_rejected"), [(OWN_URL, False), ("http://127.0.0.1:3/v1", True)])
def test_route_does_not_inherit_key_from_claude_settings(home, config_file, route_url, is_rejected):
    environment = {"ANTHROPIC_BASE_URL": OWN_URL.removesuffix("/v1"), "ANTHROPIC_API_KEY": OTHER_KEY}
    write_file(home / ".claude/settings.json", {"env": environment})
    upstream = {"url": route_url, "api_key_env": "ANTHROPIC_API_KEY"}
    write_file(config_file, {"routes": {"default": {"upstream": upstream}}})
    assert (invoke_cli("connect", "claude", "--config", config_file).status != 0) == is_rejected


@pytest.mark.parametrize("name", ["z.ai", "a=b", 'my "host"'])
def test_codex_provider_name_is_quoted(home, name):
    key = json.dumps(name)
    write_file(
        home / ".codex/config.toml", f"model_provider={key}\nmodel_providers.{key}.base_url='{OWN_URL}'"
    )
    launcher = create_launcher("codex", [])
    launch = launcher.build_launch(Endpoint(SERVER_URL, "default", home, launcher.find_provider(None)), home)
    settings = tomllib.loads("\n".join(launch.arguments[1::2]))
    assert settings["model_providers"][name]["base_url"] == f"{SERVER_URL}/v1"
