import sys

import pytest

from gearbox_app.connect.dsh.patch_document import PLUGIN_ENTRY, PatchDocument
from gearbox_app.connect.dsh.program import find_program, read_version


@pytest.fixture
def set_version(monkeypatch):
    return lambda version: monkeypatch.setattr(
        "gearbox_app.connect.dsh.connector.read_version", lambda _: version
    )


def get_plugin_config(dsh_setup, profile="web"):
    path = dsh_setup.get_patch_path(profile)
    return PatchDocument(path, path.read_text()).get(PLUGIN_ENTRY)["insert"][0]["config"]


@pytest.mark.parametrize("profile", ["web", "desktop", "headless"])
def test_plugin_starts_the_server_with_the_same_options(dsh_setup, tmp_path, profile):
    dsh_setup.write_patch("[]\n", profile)
    dsh_setup.connect("--port", 5000)
    assert get_plugin_config(dsh_setup, profile)["command"] == [
        *(sys.executable, "-P", "-m", "gearbox_app", "start"),
        *("--config", str(dsh_setup.config), "--data-dir", str(tmp_path / "data"), "--port", "5000"),
    ]


def test_plugin_does_not_start_a_server_that_runs_elsewhere(dsh_setup):
    dsh_setup.connect("--url", "http://127.0.0.1:5000/t/SECRET")
    assert "command" not in get_plugin_config(dsh_setup)


def test_reconnect_replaces_the_plugin_row(dsh_setup):
    dsh_setup.connect("--port", 5000)
    dsh_setup.connect("--port", 5001)
    assert "5000" not in dsh_setup.get_patch_path().read_text()


def test_reconnect_restores_an_outdated_plugin_file(dsh_setup):
    dsh_setup.connect()
    before = dsh_setup.read_files()
    path = dsh_setup.dsh_home / "gearbox-plugin/client.js"
    path.write_text("// An older version")
    dsh_setup.connect()
    assert path.read_bytes() == before[path]


def test_plugin_files_stay_until_the_last_profile_disconnects(dsh_setup):
    dsh_setup.write_patch("[]\n", "desktop")
    dsh_setup.write_patch("[]\n")
    before = dsh_setup.read_files()
    dsh_setup.connect()
    dsh_setup.disconnect("--profile", "web")
    assert (dsh_setup.dsh_home / "gearbox-plugin/index.js").exists()
    dsh_setup.disconnect("--profile", "desktop")
    assert dsh_setup.read_files() == before


def test_disconnect_removes_an_override_of_the_plugin_row(dsh_setup):
    dsh_setup.write_patch("- id: mine\n")
    dsh_setup.connect()
    dsh_setup.write_patch(dsh_setup.get_patch_path().read_text() + "- id: dsh-gearbox\n  disabled: true\n")
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path().read_text() == "- id: mine\n"


@pytest.mark.parametrize(
    ("version", "profile", "expected"),
    [
        ("0.2.1-rc.2", "web", True),
        ("0.2.1-rc.2", "headless", False),
        ("0.2.1-rc.4", "web", False),
        (None, "web", False),
    ],
)
def test_workaround_applies_to_one_version(dsh_setup, set_version, version, profile, expected):
    set_version(version)
    dsh_setup.connect()
    assert ("workspace-controller" in dsh_setup.get_patch_path(profile).read_text()) == expected


@pytest.mark.parametrize(
    ("version", "expected_ids"),
    [
        ("0.1.0-rc.8", ["v4-flash", "v4-pro"]),
        ("0.1.5-rc.1", ["flash", "v4-flash", "v4-pro", "v4-flash-vision-exp"]),
        ("0.2.1-rc.2", ["flash", "v4-pro"]),
        (None, ["flash", "v4-pro"]),
    ],
)
def test_models_follow_the_installed_version(dsh_setup, set_version, version, expected_ids):
    set_version(version)
    dsh_setup.connect()
    assert [model["id"].removeprefix("deepseek-") for model in dsh_setup.get_row()["models"]] == expected_ids


@pytest.mark.dsh
def test_program_is_found_beside_this_python(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_version(find_program()).startswith("0.")


def test_missing_program_has_no_version(tmp_path):
    assert read_version(str(tmp_path / "dsh")) is None
