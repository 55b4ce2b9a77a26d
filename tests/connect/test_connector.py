"""Tests the client-neutral code with a second client, whose settings are one JSON file."""

import json

import pytest

from gearbox_app.config_editor.files import SettingsError, read_text
from gearbox_app.connect.connector import Connection, Connector, ProviderSetting
from gearbox_app.connect.install import connect_client
from gearbox_app.connect.journal import Journal
from gearbox_app.connect.plan import ConnectOptions
from gearbox_app.connect.status import check_client_url
from gearbox_app.connect.uninstall import disconnect_client

BASE_URL, KEY_PATH = "http://127.0.0.1:4327", ("env", "BASE_URL")


class JsonConnector(Connector):
    name, title, home = "toy", "Toy", None

    def __init__(self, home):
        self.home, self.path = home, home / "settings.json"

    def load_document(self):
        return self.parse_document(self.path, read_text(self.path) or "{}")

    def plan_changes(self, plan):
        document, path = self.load_document(), ""
        if url := document.get(KEY_PATH):
            path = f"/r/{plan.routes.add_route('toy', url, 'chat', 'toy')}"
        plan.set_value(document, KEY_PATH, plan.base_url + path)

    def check_connections(self, base_url, route_urls):
        url, journal = self.load_document().get(KEY_PATH) or "", Journal.load(self.home)
        return [Connection("user", "toy", *check_client_url(self.name, url, base_url, route_urls, journal))]

    def list_provider_settings(self, profile):
        return [ProviderSetting("user", "toy", self.path, [self.load_document().get(KEY_PATH) or ""])]

    def list_settings_files(self):
        return [self.path]


@pytest.mark.parametrize("later_edit", ["", "\n"])
@pytest.mark.parametrize(
    ("text", "expected_path"),
    [("{}", ""), ('{"theme": 1}', ""), ('{\n  "env": {"BASE_URL": "https://llm.example/v1"}\n}', "/r/toy")],
)
def test_json_settings_are_connected_and_restored(tmp_path, text, expected_path, later_edit):
    connector, options = JsonConnector(tmp_path / "toy"), ConnectOptions(tmp_path / "config.yaml")
    connector.home.mkdir()
    connector.path.write_text(text)
    connect_client(connector, options, create_config=True)
    assert json.loads(connector.path.read_text())["env"] == {"BASE_URL": BASE_URL + expected_path}
    assert connector.check_connections(BASE_URL, None)[0].error_message is None

    connector.path.write_text(connector.path.read_text() + later_edit)
    disconnect_client(connector, options)
    assert connector.path.read_text() == text + later_edit
    assert set(tmp_path.rglob("*")) == {connector.home, connector.path}
    assert "gearbox connect toy" in connector.check_connections(BASE_URL, None)[0].fix


def test_profile_is_rejected_for_client_without_profiles(tmp_path):
    with pytest.raises(SettingsError, match="Toy has no profiles"):
        disconnect_client(JsonConnector(tmp_path), ConnectOptions(tmp_path / "config.yaml", profile="web"))
