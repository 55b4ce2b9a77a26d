"""Tests which host receives a key after `connect`, for each value of `$DEEPSEEK_BASE_URL`."""

import json

import pytest

from gearbox_app.connect.dsh.connector import DshConnector

MIRROR, SCRIPT_URL = "https://mirror.example", "https://script.example"


def write_version_1_home(dsh_setup, url):
    """Writes what version 0.1.0 left in a profile that had no base URL, apart from the model list."""
    text = f"- id: llm-deepseek\n  config:\n    baseURL: {url}\n"
    change = {"where": ["llm-deepseek", "config", "baseURL"], "value": url, "existed": 0, "replaced": None}
    record = {"original": "[]\n", "written": text, "changes": [change], "mode": None}
    dsh_setup.write_patch(text)
    journal = {"bases": [dsh_setup.base_url], "settings": {"profiles/web/cordis.patch.yml": record}}
    (dsh_setup.dsh_home / "gearbox-connect.json").write_text(json.dumps(journal))


@pytest.mark.parametrize(
    ("environment_url", "expected_url", "expected_key"),
    [
        ("", "http://127.0.0.1:4327", "DEEPSEEK_API_KEY"),
        ("https://api.deepseek.com/anthropic/v1/", "http://127.0.0.1:4327", "DEEPSEEK_API_KEY"),
        (MIRROR, "http://127.0.0.1:4327/r/dsh", "DEEPSEEK_SEARCH_API_KEY"),
        (SCRIPT_URL, SCRIPT_URL, "DEEPSEEK_SEARCH_API_KEY"),
    ],
)
def test_environment_selects_url_and_search_key(
    dsh_setup, monkeypatch, environment_url, expected_url, expected_key
):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", MIRROR)
    dsh_setup.connect()
    monkeypatch.setenv("DEEPSEEK_BASE_URL", environment_url)
    assert dsh_setup.evaluate_setting() == expected_url
    assert dsh_setup.evaluate_setting("apiKeyEnv", "web-search-deepseek") == expected_key
    assert dsh_setup.evaluate_setting("apiKeyEnv", "web-deepseek-api") == expected_key


def test_default_route_to_another_host_withholds_the_search_key(dsh_setup):
    dsh_setup.config.write_text("routes: {default: {upstream: {provider: zai}}}")
    assert "put a DeepSeek key in DEEPSEEK_SEARCH_API_KEY" in dsh_setup.connect()
    assert dsh_setup.evaluate_setting("apiKeyEnv", "web-search-deepseek") == "DEEPSEEK_SEARCH_API_KEY"


def test_search_key_that_the_user_chose_is_kept(dsh_setup):
    dsh_setup.write_patch("- id: web-search-deepseek\n  config: {apiKeyEnv: MINE}\n")
    dsh_setup.connect()
    assert dsh_setup.get_row("web-search-deepseek") == {"apiKeyEnv": "MINE"}


def test_new_token_replaces_the_old_one_in_every_case(dsh_setup):
    dsh_setup.write_patch("[]\n")
    for token in ("first-token", "second-token"):
        assert token not in dsh_setup.connect("--url", f"{dsh_setup.base_url}/t/{token}")
    assert dsh_setup.evaluate_setting() == f"{dsh_setup.base_url}/t/second-token"
    assert "first-token" not in dsh_setup.get_patch_path().read_text()


def test_version_1_home_is_reported_until_reconnected(dsh_setup, monkeypatch):
    write_version_1_home(dsh_setup, dsh_setup.base_url)
    assert (
        "overrides DEEPSEEK_BASE_URL"
        in DshConnector().check_connections(dsh_setup.base_url, None)[0].error_message
    )
    dsh_setup.connect()
    assert DshConnector().check_connections(dsh_setup.base_url, None)[0].error_message is None
    monkeypatch.setenv("DEEPSEEK_BASE_URL", SCRIPT_URL)
    assert dsh_setup.evaluate_setting() == SCRIPT_URL


@pytest.mark.parametrize("reconnect", [False, True])
@pytest.mark.parametrize("comment", ["", "# edited\n"])
def test_version_1_home_disconnects_exactly(dsh_setup, reconnect, comment):
    write_version_1_home(dsh_setup, dsh_setup.base_url)
    if reconnect:
        dsh_setup.connect()
    dsh_setup.write_patch(comment + dsh_setup.get_patch_path().read_text())
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path().read_text() == f"{comment}[]\n"
