"""A config mistake is an error with a file and a line, never a silent route to DeepSeek."""

import pytest

from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.config.paths import get_config_path
from proxy.gateway.live_config import LiveConfig
from proxy.pipeline.stage import load_installed_stages

LOCAL_ROUTE = "upstream: {url: 'http://127.0.0.1:1/v1'}\n"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def load_route(directory, text):
    write_file(directory / "routes/default.yaml", text)
    return LiveConfig(directory / "config.yaml").routes["default"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("upstream:\n  api_key_env: OPENAI_API_KEY", ":2: .*another provider's key"),
        ("upstream:\n  api_key_env: FIREWORKS_API_KEY", ":2: .*another provider's key"),
        ("upstream:\n  api_key_env: MY_ANTHROPIC_TOKEN", ":2: .*another provider's key"),
        ("upstream:\n  model: deepseek-flash\n  url:", ":3: .*url: has no value"),
        ("upstream:\n  provider: deepseek\n  url:  # later", ":3: .*url: has no value"),
        ("upstream:\n  url: null", ":2: .*url: has no value"),
        ("upstream:\n  url: ''", ":2: .*must start with http"),
        ("upstream:\n  provider:", ":2: .*provider: has no value"),
        ("upstream:\n  provider: zai\n  api_key_env:", ":3: .*api_key_env: has no value"),
        ("match: []\nupstream:\n#  provider: zai", ":2: .*upstream: has no value"),
        ("upstream:\nprovider: zai", ":2: .*unknown key"),
        ("upstream: {provider:zai}", ":1: .*space is missing after `provider:`"),
        ("upstream: {ollama}", ":1: .*key without a value"),
        ("upstream:\n  model: gpt-5.5", ":2: .*not a model of DeepSeek's API"),
        ("upstream:\n  model: deepseek-r1:8b", ":2: .*not a model of DeepSeek's API"),
        ("upstream:\n  model: deepseek/deepseek-v4-pro", ":2: .*not a model of DeepSeek's API"),
        ("\nmatch: [local-*]", ":2: .*matches no model of DeepSeek's API"),
        (LOCAL_ROUTE + "match: ['local-*, glm-*']", ":2: .*not a glob pattern"),
        ("upstream:\n  provider: zai\n  api_key_env: OPENAI_API_KEY", ":3: .*go to api.z.ai"),
        ("upstream:\n  url: https://api.deepseek.com\n  api_key_env: ZAI_API_KEY", ":3: .*variable of zai"),
    ],
)
def test_route_mistake_is_reported_with_file_and_line(tmp_path, text, expected):
    with pytest.raises(ConfigError, match=f"default.yaml{expected}"):
        load_route(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "expected_host"),
    [
        ("{}", "api.deepseek.com"),
        ("upstream: {model: deepseek-v4-pro}\nsections:", "api.deepseek.com"),
        ("upstream: {api_key_env: MY_KEY}", "api.deepseek.com"),
        ("upstream: {api_key_env: TEAM_DEEPSEEK_API_KEY}", "api.deepseek.com"),
        ("match: [claude-*, deepseek-v4*]", "api.deepseek.com"),
        ("match: [gpt-*]\nupstream: {model: deepseek-flash}", "api.deepseek.com"),
        ("upstream: {provider: deepseek, model: next, url: null}", "api.deepseek.com"),
        ("upstream: {provider: kimi-coding, api_key_env: MOONSHOT_API_KEY}", "api.kimi.com"),
        ("upstream: {provider: vllm, api_key_env: OPENAI_API_KEY}", "localhost"),
        ("upstream: {provider: zai, url: 'https://a.example', api_key_env: OPENAI_API_KEY}", "a.example"),
    ],
)
def test_unambiguous_route_is_accepted(tmp_path, text, expected_host):
    assert load_route(tmp_path, text).upstream.origin.host == expected_host


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        *(
            (f"{name}:\n    {LOCAL_ROUTE}", "rename it")
            for name in ("Default", "DEFAULT", "defualt", "defaults")
        ),
        ("mine:", "the route is empty"),
        ("ollama: {}", "indicates another provider"),
    ],
)
def test_route_name_mistake_is_reported(tmp_path, route, expected):
    with pytest.raises(ConfigError, match=f"config.yaml:2: .*{expected}"):
        load_config(write_file(tmp_path / "config.yaml", f"routes:\n  {route}"), load_installed_stages())


@pytest.mark.parametrize(
    "name",
    [
        *("config.yml", "config.yaml.txt", "conifg.yaml", "config.json", "gearbox.yaml", "default.yaml"),
        *("routes/Default.yaml", "routes/default.yaml.txt", "routes/default", "route/default.yaml"),
    ],
)
def test_misnamed_file_is_reported(name):
    write_file(get_config_path().parent / name, LOCAL_ROUTE)
    with pytest.raises(ConfigError, match=r":1: .*rename it"):
        load_config(get_config_path(), load_installed_stages())


@pytest.mark.parametrize(
    "name",
    ["config.example.yaml", "config.yaml.bak", "config.schema.json", "routes/rules.txt", "routes/a.yaml~"],
)
def test_unrelated_file_is_ignored(name):
    write_file(get_config_path().parent / name, LOCAL_ROUTE)
    assert list(load_config(get_config_path(), load_installed_stages()).routes) == ["default"]


def test_config_yml_beside_config_yaml_is_reported():
    write_file(get_config_path(), "{}")
    write_file(get_config_path().with_suffix(".yml"), "{}")
    with pytest.raises(ConfigError, match=r"config\.yml:1: .*merge"):
        load_config(get_config_path(), load_installed_stages())


def test_dangling_config_symlink_is_reported(tmp_path):
    (tmp_path / "config.yaml").symlink_to(tmp_path / "unmounted/config.yaml")
    with pytest.raises(ConfigError, match="cannot read"):
        load_config(tmp_path / "config.yaml", load_installed_stages())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("provider: anthropic", ["messages"]),
        ("provider: anthropic, protocols: [chat]", ["chat"]),
        ("provider: openrouter", ["chat", "messages", "responses"]),
        ("provider: vllm", ["chat", "messages", "responses"]),
    ],
)
def test_protocols_of_a_mirror(tmp_path, options, expected):
    assert (
        list(load_route(tmp_path, f"upstream: {{url: 'http://127.0.0.1:1', {options}}}").upstream.urls)
        == expected
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("model", "expected"), [("Qwen-a", 1), ("qwen-ab", 2), ("qwen-b", 3), ("other", 4)])
def test_most_specific_model_entry_wins(tmp_path, order, model, expected):
    patterns = enumerate(["qwen-a", "qwen-a*", "qwen-*", "*"], start=1)
    entries = [f"  '{pattern}': {{max_output: {limit}}}\n" for limit, pattern in patterns]
    assert (
        load_route(tmp_path, "models:\n" + "".join(entries[::order])).upstream.get_model(model).max_output
        == expected
    )
