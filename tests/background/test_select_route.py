"""Which route a client gets, and whether it keeps its credentials. No test here sends a request."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.json_document import parse_json
from gearbox_app.connect.endpoint import select_route
from gearbox_app.connect.launcher import Endpoint, split_option
from gearbox_app.connect.registry import create_launcher
from proxy.config.schema import RouteOptions
from proxy.pipeline.route import Route

pytestmark = pytest.mark.usefixtures("home")

SERVER_URL, OWN_URL = "http://127.0.0.1:1", "http://127.0.0.1:2/v1"


def select(client, upstream=None, arguments=(), model=None):
    routes = {"default": Route("default", RouteOptions.model_validate({"upstream": upstream or {}}))}
    return select_route(create_launcher(client, arguments), routes, [SERVER_URL], None, model)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize(
    ("upstream", "keeps_credentials"),
    [
        ({"provider": "anthropic"}, True),
        ({"provider": "anthropic", "api_key_env": "ROUTE_KEY"}, False),
        ({"provider": "anthropic", "headers": {"X-Api-Key": "key"}}, False),
        ({"provider": "anthropic", "url": OWN_URL}, False),
        ({"provider": "deepseek"}, False),
    ],
)
def test_credentials_are_kept_only_for_their_origin(upstream, keeps_credentials):
    assert select("claude", upstream).keeps_credentials == keeps_credentials


def test_claude_settings_override_environment(home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:3")
    write_file(home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": OWN_URL.removesuffix("/v1")}})
    assert select("claude").route.upstream.url == OWN_URL


def test_client_that_already_uses_gearbox_keeps_its_route(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", SERVER_URL)
    selection = select("claude", {"url": OWN_URL})
    assert (selection.route.name, selection.keeps_credentials) == ("default", True)


def test_unsupported_provider_needs_configured_route(monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    with pytest.raises(SettingsError, match="CLAUDE_CODE_USE_BEDROCK"):
        select("claude")
    assert not select("claude", {"provider": "anthropic"}).keeps_credentials


@pytest.mark.parametrize(
    ("status", "url"),
    [("ChatGPT", "https://chatgpt.com/backend-api/codex"), ("an API key - sk", "https://api.openai.com/v1")],
)
def test_codex_sign_in_selects_its_host(workstation, status, url):
    workstation.install_program("codex", f"print('Logged in using {status}')")
    assert select("codex").route.upstream.url == url
    assert select("codex", {"provider": "openai"}).keeps_credentials == (status != "ChatGPT")


def test_codex_profile_and_overrides_select_provider(home):
    write_file(home / ".codex/work.config.toml", f'model_providers.work.base_url = "{OWN_URL}"')
    assert select("codex", arguments=["-p", "work", "-c", "model_provider=work"]).provider.url == OWN_URL


def test_codex_option_that_bypasses_gearbox_is_rejected():
    with pytest.raises(SettingsError, match="--oss"):
        select("codex", {"url": OWN_URL}, ["--oss"])


def test_codex_command_line_omits_token(home):
    launch = create_launcher("codex", []).build_launch(
        Endpoint(f"{SERVER_URL}/t/secret", "a", home, None), home
    )
    assert "secret" not in " ".join(launch.arguments)
    assert launch.environment == {"GEARBOX_TOKEN": "secret"}


def test_opencode_project_file_overrides_built_in_url(tmp_path):
    text = '{"model": "openai/m", // comment\n"provider": {"openai": {"options": {"baseURL": "%s",}}}}'
    write_file(tmp_path / "project/opencode.jsonc", text % OWN_URL)
    assert select("opencode").route.upstream.url == OWN_URL


def test_pi_sign_in_is_not_sent_to_api_host(home):
    write_file(home / ".pi/agent/auth.json", {"openai": {"type": "oauth"}})
    assert not select("pi", {"provider": "openai"}, model="openai/m").keeps_credentials


def test_qwen_reads_dotenv_file(home):
    write_file(home / ".qwen/.env", f'OPENAI_MODEL=m\nexport OPENAI_BASE_URL="{OWN_URL}"\n')
    provider = select("qwen").provider
    assert (provider.url, provider.model) == (OWN_URL, "m")


def test_option_after_separator_is_kept():
    assert split_option(["-m", "a", "x", "-m=b", "--", "-m", "c"], "-m") == (
        ["a", "b"],
        ["x", "--", "-m", "c"],
    )


@settings(derandomize=True, max_examples=50)
@given(st.dictionaries(st.text('/*",}\\a'), st.text('/*",]\\\n')))
def test_comment_removal_keeps_strings(value):
    assert parse_json(f"/* a */ {json.dumps(value)} // b", "test") == value
