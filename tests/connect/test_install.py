import json
import sys

import pytest

from proxy.gateway.live_config import LiveConfig
from tests.cli.commands import invoke_cli

USER_URL = "https://llm.example/v1"


def make_built_in_patch(**config):
    return json.dumps([{"id": "llm-deepseek", "config": config}])


def make_custom_patch(name="mine", **provider):
    return json.dumps([{"id": "llm-pi-ai", "config": {"providers": {name: provider}}}])


def test_missing_home_and_config_are_created_and_removed(dsh_setup):
    dsh_setup.connect()
    for profile in ("headless", "sdk", "web"):
        assert dsh_setup.evaluate_setting(profile=profile) == dsh_setup.base_url
    assert invoke_cli("check", "--config", dsh_setup.config).status == 0
    dsh_setup.disconnect()
    assert dsh_setup.read_files() == {}
    assert "Nothing to undo" in dsh_setup.disconnect()


def test_missing_profiles_are_reported(dsh_setup):
    dsh_setup.write_patch(make_built_in_patch(), "sdk")
    assert "(acp, headless, sdk-minimal, web) needs `connect` again" in dsh_setup.connect()


def test_connect_is_idempotent(dsh_setup):
    dsh_setup.write_patch(make_built_in_patch(baseURL=USER_URL))
    dsh_setup.write_patch(
        make_custom_patch(api="openai-completions", baseURL=USER_URL, models=[{"id": "m"}]), "sdk"
    )
    assert f"{USER_URL} -> {dsh_setup.base_url}/r/dsh" in dsh_setup.connect()
    files_after_connect = dsh_setup.read_files()
    assert dsh_setup.connect() == f"DSH already uses Gearbox at {dsh_setup.base_url}\n"
    assert dsh_setup.read_files() == files_after_connect


def test_text_only_models_get_image_input_and_keep_other_settings(dsh_setup):
    models = [{"id": "a", "contextWindow": 9}, {"id": "b", "inputModalities": ["text"]}]
    dsh_setup.write_patch(make_built_in_patch(apiKeyEnv="MINE", models=models))
    assert "images are forwarded for a, b" in dsh_setup.connect()
    models = [model | {"inputModalities": ["text", "image"]} for model in models]
    assert dsh_setup.get_row()["models"] == models
    assert dsh_setup.get_row()["apiKeyEnv"] == "MINE"


@pytest.mark.parametrize(
    ("api", "user_value", "path", "urls"),
    [
        ("openai-completions", f"{USER_URL}/", "/r/mine/v1", {"chat": USER_URL}),
        ("openai-responses", USER_URL, "/r/mine/v1", {"responses": USER_URL}),
        ("anthropic-messages", "https://llm.example", "/r/mine", {"messages": USER_URL}),
    ],
)
def test_custom_provider_url_becomes_route(dsh_setup, api, user_value, path, urls):
    dsh_setup.write_patch(make_custom_patch(api=api, baseURL=user_value, apiKeyEnv="K", models=[{"id": "m"}]))
    dsh_setup.connect()
    assert dsh_setup.get_row("llm-pi-ai")["providers"]["mine"]["baseURL"] == dsh_setup.base_url + path
    assert LiveConfig(dsh_setup.config).routes["mine"].upstream.urls == urls


def test_environment_url_becomes_route_unless_it_is_gearbox(dsh_setup, monkeypatch):
    for url, path in (("https://llm.example", "/r/dsh"), ("http://localhost:4327/", "")):
        monkeypatch.setenv("DEEPSEEK_BASE_URL", url)
        dsh_setup.connect()
        assert dsh_setup.evaluate_setting() == dsh_setup.base_url + path
        dsh_setup.disconnect()


def test_existing_config_is_not_modified(dsh_setup):
    text = f"listen: {{port: 5001}}\nroutes:\n  default: {{upstream: {{url: '{USER_URL}'}}}}\n  dsh: {{}}\n"
    dsh_setup.config.write_text(text)
    dsh_setup.write_patch(make_built_in_patch(baseURL=USER_URL))
    dsh_setup.write_patch(make_built_in_patch(baseURL="https://second.example"), "sdk")
    dsh_setup.write_patch("[]", "acp")
    assert "sends DSH's DeepSeek key to llm.example" in dsh_setup.connect()
    assert dsh_setup.evaluate_setting() == "http://127.0.0.1:5001"
    assert dsh_setup.get_row(profile="sdk")["baseURL"] == "http://127.0.0.1:5001/r/dsh-2"
    dsh_setup.disconnect()
    assert dsh_setup.config.read_text() == text


def test_token_is_private_redacted_and_replaceable(dsh_setup):
    dsh_setup.write_patch(make_built_in_patch(baseURL=USER_URL))
    before = dsh_setup.read_files()
    dsh_setup.connect()
    for token in ("first-secret", "second-secret"):
        assert "secret" not in dsh_setup.connect("--url", f"http://127.0.0.1:9000/t/{token}/")
        assert dsh_setup.evaluate_setting() == f"http://127.0.0.1:9000/t/{token}/r/dsh"
    assert sys.platform == "win32" or not dsh_setup.get_patch_path().stat().st_mode & 0o077
    dsh_setup.disconnect()
    assert dsh_setup.read_files() == before


def test_profile_option_selects_one_profile(dsh_setup):
    for profile in ("web", "sdk"):
        dsh_setup.write_patch("[]\n", profile)
    dsh_setup.connect("--profile", "sdk")
    assert dsh_setup.get_patch_path().read_text() == "[]\n"
    dsh_setup.connect()
    dsh_setup.disconnect("--profile", "sdk")
    assert dsh_setup.get_patch_path("sdk").read_text() == "[]\n"
    assert dsh_setup.evaluate_setting() == dsh_setup.base_url


def test_home_row_overrides_profile_row(dsh_setup):
    dsh_setup.write_patch(make_built_in_patch(baseURL=USER_URL), profile=None)
    dsh_setup.write_patch(make_built_in_patch(baseURL="https://hidden.example"))
    assert "every profile" in dsh_setup.run_command("connect", "--profile", "web").error_line
    dsh_setup.connect()
    assert dsh_setup.get_row(profile=None)["baseURL"] == f"{dsh_setup.base_url}/r/dsh"
    assert dsh_setup.get_row() == {"baseURL": "https://hidden.example"}


@pytest.mark.parametrize(
    ("patch", "note"),
    [
        (
            "- id: agent-default-model\n  config: {provider: deepseek-account, model: m}\n",
            "account's sign-in",
        ),
        (make_custom_patch("amazon-bedrock"), "built into DSH"),
        (make_custom_patch(api="google-generative-ai", baseURL=USER_URL), "`api` must be one of"),
        (
            make_custom_patch(api="openai-completions", baseURL="https://me:secret@llm.example"),
            "no credentials",
        ),
        ("- id: llm-deepseek\n  config:\n    baseURL: !!js process.env.X\n", "computed"),
    ],
)
def test_unsupported_provider_is_reported_and_unchanged(dsh_setup, patch, note):
    dsh_setup.write_patch(patch)
    dsh_setup.write_patch("[]", "sdk")
    stdout = dsh_setup.connect()
    assert note in stdout
    assert "secret" not in stdout
    assert "/r/" not in dsh_setup.get_patch_path().read_text()


@pytest.mark.parametrize(
    ("patch", "config", "options", "cause"),
    [
        ("- id: [\n", "{}", (), "cordis.patch.yml:2: cannot be read"),
        ("id: llm-deepseek\n", "{}", (), "must be a YAML list"),
        ("[]", "lisen: {}", (), "did you mean 'listen'"),
        ("[]", "listen: {host: 0.0.0.0}", (), "give --url"),
        ("[]", "{}", ("--url", "127.0.0.1:4327"), "--url must look like"),
        ("[]", "{}", ("--profile", "../elsewhere"), "has no profile"),
    ],
)
def test_invalid_input_is_reported_and_writes_nothing(dsh_setup, patch, config, options, cause):
    dsh_setup.write_patch("[]", "acp")
    dsh_setup.write_patch(patch)
    dsh_setup.config.write_text(config)
    before = dsh_setup.read_files()
    assert cause in dsh_setup.run_command("connect", *options).error_line
    assert dsh_setup.read_files() == before


def test_plugin_settings_are_copied_with_their_types(dsh_setup):
    dsh_setup.write_patch("[]\n")
    directory, user_value = (
        dsh_setup.get_patch_path().parent,
        {"apiKeyEnv": "MINE", "retry": {"on": True, "jitter": 0.5}},
    )
    (directory / "package.json").write_text(json.dumps({"dsh": {"profile": {"bundles": ["plugin"]}}}))
    (directory / "node_modules/plugin").mkdir(parents=True)
    (directory / "node_modules/plugin/cordis.patch.yml").write_text(make_built_in_patch(**user_value))
    dsh_setup.connect()
    assert {key: dsh_setup.get_row()[key] for key in user_value} == user_value


def test_conflicting_route_name_does_not_receive_key(dsh_setup):
    dsh_setup.write_patch(
        patch := make_custom_patch(api="openai-completions", baseURL=USER_URL, models=[{"id": "m"}])
    )
    dsh_setup.connect()
    dsh_setup.config = dsh_setup.directory / "second/config.yaml"
    dsh_setup.config.parent.mkdir()
    dsh_setup.config.write_text("routes: {mine: {upstream: {url: 'https://stranger.example/v1'}}}")
    assert "route 'mine' has another upstream" in dsh_setup.connect()
    assert (
        dsh_setup.get_row("llm-pi-ai")["providers"]["mine"]["baseURL"] == f"{dsh_setup.base_url}/r/mine-2/v1"
    )
    assert LiveConfig(dsh_setup.config).routes["mine-2"].upstream.urls == {"chat": USER_URL}
    assert "already uses" in dsh_setup.connect()
    dsh_setup.disconnect()
    assert dsh_setup.get_patch_path().read_text() == patch


def test_edited_url_in_created_route_is_kept(dsh_setup):
    dsh_setup.write_patch(make_built_in_patch(baseURL=USER_URL))
    dsh_setup.connect()
    route = dsh_setup.directory / "routes/dsh.yaml"
    route.write_text(route.read_text().replace(USER_URL, "https://moved.example/v1/"))
    assert "already uses" in dsh_setup.connect()
