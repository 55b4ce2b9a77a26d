import re
from pathlib import Path

import pytest

from proxy.config.errors import ConfigError
from proxy.config.loader import load_config
from proxy.gateway.live_config import LiveConfig
from proxy.pipeline.stage import load_installed_stages

EXAMPLE = Path(__file__).parents[2] / "config.example.yaml"


@pytest.fixture
def config(tmp_path):
    (tmp_path / "routes").mkdir()
    return tmp_path / "config.yaml"


def test_missing_config_has_one_deepseek_route(config):
    (route,) = LiveConfig(config).routes.values()
    assert (
        route.upstream.urls["messages"] == "https://api.deepseek.com/anthropic/v1" and not route.has_own_key
    )


def test_example_config_has_defaults_and_valid_comments(config):
    assert (
        load_config(EXAMPLE, load_installed_stages()).model_dump()
        == load_config(config, load_installed_stages()).model_dump()
    )
    config.write_text(re.sub(r"(?m)^( *)#(?=[a-z-]| {2})", r"\1", EXAMPLE.read_text()))
    config.with_name("rules.md").write_text("Rules")
    assert len(load_config(config, load_installed_stages()).routes) > 2


@pytest.mark.parametrize(
    ("route", "problem"),
    [
        ("gear:\n  defualt: max", r":2: routes.b.gear.defualt: unknown key; did you mean 'default'"),
        ("sections:\n- name: a\n  txet: b", r":3: routes.b.sections.0.txet: .* 'text'"),
        ("sections:\n- {name: a, file: none.md}", r":2: .*cannot read .*none.md"),
        ("sections:\n- {name: a, text: a}\n- {name: a, text: b}", r":1: .*2 sections are named 'a'"),
        ("\neffort: {min: high, max: low}", r":2: .*min \(high\) is above max"),
        ("fallback: [defualt]", r":1: routes.b.fallback: Gearbox has no route .* 'default'"),
        ("vision: {reader: eyes}", r":1: routes.b.vision: Gearbox has no route 'eyes'"),
        ("upstream: {provider: deepsek}", r":1: .*did you mean 'deepseek'"),
        ("upstream: {api_key_env: sk-123}", r":1: .*not the key itself$"),
        ("upstream: {url: 'localhost:1'}", r":1: .*must start with http"),
        ("gear: max", r":1: routes.b.gear: expected `key: value`"),
        ("a: 1\na: 2", r":2: not valid YAML"),
    ],
)
def test_error_names_file_line_and_key(config, route, problem):
    (config.parent / "routes/b.yaml").write_text(route)
    with pytest.raises(ConfigError, match=f"b.yaml{problem}"):
        load_config(config, load_installed_stages())


def test_duplicate_route_is_rejected(config):
    config.write_text("routes: {b: {}}")
    (config.parent / "routes/b.yaml").write_text("{}")
    with pytest.raises(ConfigError, match="defined twice"):
        load_config(config, load_installed_stages())


def test_bom_and_crlf_are_accepted(config):
    plain_text = "routes:\n  default:\n    gear: {default: off}\n"
    plain_text += "    sections:\n    - name: a\n      text: |\n        é\n        b\n"
    config.write_text(plain_text, encoding="utf-8")
    expected = load_config(config, load_installed_stages()).model_dump()
    config.write_bytes(("\ufeff\n" + plain_text.replace("off", "OFF") + "\n").replace("\n", "\r\n").encode())
    assert load_config(config, load_installed_stages()).model_dump() == expected
    config.write_text(plain_text, encoding="utf-16")
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config(config, load_installed_stages())


def test_error_lists_each_problem_with_its_location(config):
    config.write_text("listen:\n  port: high\nroutes:\n  default:\n    match: [1]\n")
    with pytest.raises(ConfigError) as raised:
        load_config(config, load_installed_stages())
    assert [problem[:3] for problem in raised.value.problems] == [
        (config, 2, ("listen", "port")),
        (config, 5, ("routes", "default", "match", 0)),
    ]


@pytest.mark.parametrize("text", ["", " \n", "\ufeff\r\n"])
def test_empty_main_file_gives_the_defaults(config, text):
    config.write_text(text, encoding="utf-8")
    assert list(LiveConfig(config).routes) == ["default"]


def test_empty_main_file_is_valid_beside_default_route_file(config):
    config.touch()
    (config.parent / "routes" / "default.yaml").write_text("upstream: {provider: ollama}")
    assert LiveConfig(config).routes["default"].upstream.provider.name == "ollama"
