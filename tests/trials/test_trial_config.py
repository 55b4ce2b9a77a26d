from dataclasses import replace

import pytest

from gearbox_app.trials import TrialError
from gearbox_app.trials.arms import Arm, parse_arms
from gearbox_app.trials.dry_run import resolve_binding
from gearbox_app.trials.instance import write_config
from gearbox_app.trials.trial_config import DSH_KEY_VARIABLE, select_key_variable
from proxy.config.loader import load_config
from proxy.pipeline.stage import load_installed_stages

pytestmark = pytest.mark.sandbox


def test_parse_arms_ignores_case_and_whitespace():
    assert parse_arms(" Off , FAST + intent=direct,") == {
        "off": {"gear": "off"},
        "fast+intent=direct": {"gear": "fast", "intent": "direct"},
    }


def test_arm_keeps_route_options_except_references_to_other_routes(make_trial_config, tmp_path):
    (tmp_path / "rules.md").write_text("House rules.")
    trial_config = make_trial_config(
        {"other": {}},
        sections=[{"name": "rules", "file": "rules.md"}],
        gear={"max": {"effort": "max"}},
        fallback=["other"],
        intent={"routes": {"direct": "other"}},
        vision={"reader": "other"},
        learned={"auto": True},
    )
    (tmp_path / "rules.md").unlink()
    config, names = write_config(trial_config, {"a": Arm(), "b": Arm({"gear": "max"})}, tmp_path / "private")
    routes = load_config(config, load_installed_stages()).routes
    arm = routes[names["b"]]
    assert {route.upstream.url for route in routes.values()} == {trial_config.route.upstream.url}
    assert (routes[names["a"]].gear.default, arm.gear.default, arm.gear.max.effort) == ("off", "max", "max")
    assert arm.sections.root[0].content == "House rules."
    assert (arm.fallback, arm.intent.routes, arm.learned.auto) == ([], {}, False)


@pytest.mark.parametrize(
    ("options", "client_effort", "expected_effort"),
    [
        ({}, "high", "high"),
        ({}, "off", "off"),
        ({"gear": {"default": "max"}}, "high", "low"),
        ({"effort": {"max": "high"}}, "max", "high"),
    ],
)
async def test_binding_matches_upstream_request(
    make_trial_config, provider, options, client_effort, expected_effort
):
    trial_config = replace(
        make_trial_config(upstream={"model": "deepseek-v4-pro"}, **options), effort=client_effort
    )
    binding = await resolve_binding(trial_config, "arm", Arm())
    assert (binding.upstream, binding.model, binding.effort) == (
        provider.url,
        "deepseek-v4-pro",
        expected_effort,
    )
    assert not provider.requests


@pytest.mark.parametrize(
    ("upstream", "expected_variable"),
    [
        ({"provider": None, "url": None}, DSH_KEY_VARIABLE),
        ({"provider": None, "url": "https://api.deepseek.com/v1"}, DSH_KEY_VARIABLE),
        ({"provider": "deepseek", "url": "https://gateway.example"}, DSH_KEY_VARIABLE),
        ({"provider": None}, DSH_KEY_VARIABLE),
        ({"provider": None, "url": "https://llm.example"}, None),
        ({"provider": "openai", "url": "https://llm.example"}, None),
        ({"provider": "openai", "url": None, "api_key_env": "OWN_KEY"}, None),
    ],
)
def test_deepseek_key_is_selected_only_for_deepseek_or_loopback(
    make_trial_config, monkeypatch, upstream, expected_variable
):
    monkeypatch.setenv(DSH_KEY_VARIABLE, "sk-deepseek")
    monkeypatch.setenv("OWN_KEY", "sk-own")
    assert select_key_variable(make_trial_config(upstream=upstream).route) == expected_variable


def test_other_hosted_provider_requires_own_key(make_trial_config, monkeypatch):
    monkeypatch.setenv(DSH_KEY_VARIABLE, "sk-deepseek")
    with pytest.raises(TrialError, match="no `api_key_env`"):
        select_key_variable(make_trial_config(upstream={"provider": "openai", "url": None}).route)


def test_trial_reads_the_key_file_of_the_route(make_trial_config, tmp_path):
    (tmp_path / "pool").write_text("sk-pool-secret")
    trial_config = make_trial_config(upstream={"api_key_file": "pool"}, budget={"daily_usd": 1})
    options = trial_config.build_arm_routes(Arm({}), "arm")["arm"]
    assert options["upstream"]["api_key_file"] == str(tmp_path / "pool")
    assert "budget" not in options
