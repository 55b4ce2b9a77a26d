"""`connect` and `disconnect` for the clients that an `Agent` describes. Nothing is started."""

import json

import pytest

from gearbox_app.connect.agents.agent import read_settings
from gearbox_app.connect.endpoint import select_route
from gearbox_app.connect.registry import create_connector, create_launcher
from proxy.gateway.live_config import LiveConfig
from tests.cli.commands import invoke_cli

BASE_URL, OWN_URL, OTHER_URL = "http://127.0.0.1:4327", "http://127.0.0.1:2/v1", "http://127.0.0.1:3/v1"
MODEL_ENTRY = {"id": "m", "baseUrl": OWN_URL, "envKey": "KEY"}
SETTINGS = {
    "claude": {
        "env": {"ANTHROPIC_BASE_URL": OWN_URL.removesuffix("/v1"), "ANTHROPIC_MODEL": "m"},
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "true"}]}]},
    },
    "codex": f"model = 'm' # a\nmodel_provider = 'own'\n\n[model_providers.own]\nbase_url = '{OWN_URL}'\n",
    "opencode": {
        "model": "own/m",
        "provider": {"own": {"options": {"baseURL": OWN_URL}, "models": {"m": {}}}},
    },
    "pi": {"providers": {"own": {"baseUrl": OWN_URL, "api": "openai-completions", "models": [{"id": "m"}]}}},
    "qwen": {"model": {"name": "m"}, "modelProviders": {"openai": [MODEL_ENTRY]}},
}
VARIANTS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "trailing-comma": lambda text: text.replace("\n}", ", // note\n}"),
}


class ClientSetup:
    def __init__(self, name, directory):
        self.name, self.directory, self.config = name, directory, directory / "config.yaml"
        agent, settings = create_launcher(name, []), SETTINGS[name]
        self.home, self.path = agent.home, agent.home / agent.settings_name
        self.home.mkdir(parents=True)
        self.path.write_text(settings if name == "codex" else json.dumps(settings, indent=2) + "\n")
        self.write_upstream(None)

    def write_upstream(self, upstream):
        self.config.write_text(
            json.dumps({"routes": {"default": {"upstream": upstream}} if upstream else {}})
        )

    def edit_text(self, edit):
        self.path.write_bytes(edit(self.path.read_bytes().decode()).encode())

    def read_files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}

    def run_command(self, command, *options):
        result = invoke_cli(command, self.name, "--config", self.config, *options)
        assert result.status == 0, result
        return result.stdout

    def check_connection(self, base_url=BASE_URL):
        urls = {name: route.upstream.urls.values() for name, route in LiveConfig(self.config).routes.items()}
        [connection] = create_connector(self.name).check_connections(base_url, urls)
        return connection.error_message


@pytest.fixture(params=SETTINGS)
def setup(request, home, tmp_path, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    return ClientSetup(request.param, tmp_path)


@pytest.mark.parametrize("upstream", [None, {"url": OTHER_URL, "model": "other"}])
@pytest.mark.parametrize("variant", VARIANTS)
def test_connect_is_idempotent_and_undone_beside_later_edit(setup, variant, upstream):
    setup.write_upstream(upstream)
    setup.edit_text(VARIANTS[variant])
    expected = setup.read_files()
    setup.run_command("connect")
    assert setup.check_connection() is None
    assert OWN_URL in (setup.directory / f"routes/{setup.name}.yaml").read_text()
    connected_files = setup.read_files()
    assert "already uses Gearbox" in setup.run_command("connect")
    assert setup.read_files() == connected_files

    old, new = ("model =", "added = 1\r\nmodel =") if setup.name == "codex" else ("{", '{"added": 1,')
    new = new if variant == "windows" else new.replace("\r", "")
    setup.edit_text(lambda text: text.replace(old, new, 1))
    expected[setup.path] = expected[setup.path].replace(old.encode(), new.encode(), 1)
    setup.run_command("disconnect")
    assert setup.read_files() == expected


def test_reconnect_replaces_previous_settings(setup):
    expected = setup.read_files()
    setup.write_upstream({"url": OTHER_URL, "model": "other"})
    setup.run_command("connect")
    setup.run_command("connect", "--route", setup.name, "--url", "http://127.0.0.1:5")
    assert setup.check_connection("http://127.0.0.1:5") is None
    assert "placeholder" not in setup.path.read_text()
    assert not list(setup.home.rglob("gearbox-start.*"))
    setup.write_upstream(None)
    setup.run_command("disconnect")
    assert setup.read_files() == expected


def test_empty_home_is_restored(setup):
    setup.path.unlink()
    setup.write_upstream({"url": OTHER_URL, "provider": "kimi", "model": "kimi-k2.5"})
    setup.run_command("connect")
    assert "262144" in setup.path.read_text()
    setup.run_command("disconnect")
    assert list(setup.read_files()) == [setup.config]


def test_symbolic_link_is_kept(setup):
    target = setup.path.rename(setup.directory / "dotfile")
    setup.path.symlink_to(target)
    setup.run_command("connect")
    assert BASE_URL in target.read_text()
    setup.run_command("disconnect")
    assert setup.path.is_symlink()


def test_invalid_file_changes_nothing(setup):
    setup.edit_text(lambda text: text + "}")
    expected = setup.read_files()
    assert str(setup.path) in invoke_cli("connect", setup.name, "--config", setup.config).error_line
    assert setup.read_files() == expected


def test_key_does_not_follow_edited_route(setup):
    setup.write_upstream({"url": OWN_URL})
    setup.run_command("connect")
    setup.write_upstream({"url": OTHER_URL})
    assert "withholds" in setup.check_connection()
    routes = LiveConfig(setup.config).routes
    assert not select_route(create_launcher(setup.name, []), routes, [BASE_URL], None, None).keeps_credentials


def test_project_settings_do_not_select_host(setup, tmp_path):
    name = "opencode.json" if setup.name == "opencode" else f".{setup.name}/{setup.path.name}"
    path = tmp_path / "project" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(setup.path.read_text().replace(":2", ":3"))
    assert OWN_URL in setup.run_command("connect")


@pytest.mark.parametrize("setup", ["claude"], indirect=True)
def test_own_command_and_status_line_are_kept(setup):
    setup.edit_text(lambda text: text.replace("{", '{"statusLine": {"command": "own"},', 1))
    command_file = setup.home / "commands/gear.md"
    command_file.parent.mkdir()
    command_file.write_text("own")
    setup.run_command("connect")
    assert read_settings(setup.path)["statusLine"] == {"command": "own"}
    setup.run_command("disconnect")
    assert command_file.read_text() == "own"


@pytest.mark.parametrize("setup", ["claude", "codex"], indirect=True)
def test_context_window_of_own_model_is_set(setup):
    setup.edit_text(lambda text: text.replace('"m"', '"kimi-k2.5"').replace("'m'", "'kimi-k2.5'"))
    setup.write_upstream({"url": OWN_URL, "provider": "kimi"})
    setup.run_command("connect")
    assert "262144" in setup.path.read_text()


@pytest.mark.parametrize("setup", ["qwen"], indirect=True)
def test_list_item_added_after_connect_is_kept(setup):
    setup.run_command("connect")
    settings = read_settings(setup.path)
    settings["modelProviders"]["openai"].append({"id": "added"})
    setup.path.write_text(json.dumps(settings))
    setup.run_command("disconnect")
    assert read_settings(setup.path)["modelProviders"]["openai"] == [MODEL_ENTRY, {"id": "added"}]


def test_edited_start_file_is_replaced(setup):
    setup.run_command("connect")
    (setup.home / "gearbox-start.json").write_text("{}")
    setup.run_command("connect")
    assert read_settings(setup.home / "gearbox-start.json")["url"] == BASE_URL


@pytest.mark.parametrize("setup", ["claude", "qwen"], indirect=True)
def test_previous_key_is_not_restored_beside_edited_url(setup):
    setup.edit_text(lambda text: text.replace('"env": {', '"env": {"ANTHROPIC_API_KEY": "own-key",'))
    setup.write_upstream({"url": OTHER_URL, "model": "m"})
    setup.run_command("connect")
    setup.edit_text(lambda text: text.replace(BASE_URL, "http://127.0.0.1:6"))
    assert "would receive" in invoke_cli("disconnect", setup.name, "--config", setup.config).error_line
