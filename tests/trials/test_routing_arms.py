"""Tests arms that differ in their rules and escalation."""

import json
from dataclasses import replace

import pytest

from gearbox_app.trials.arms import Arm
from gearbox_app.trials.trial_config import load_routes
from tests.support.recipes import read_recipe
from tests.support.replies import make_tool_call
from tests.trials.samples import invoke_cli, write_tasks

pytestmark = pytest.mark.sandbox

RULES = [{"when": {"subagent": True}, "route": "cheap"}]


def reply_as_strong_model(request):
    is_first = "Count the files" not in request.text and "*.py" not in json.dumps(request.history)
    return make_tool_call("subagent", description="Look", prompt="Count the files") if is_first else "Done."


def reply_as_cheap_model(request):
    return "Done." if "Count the files" in request.text else make_tool_call("glob", pattern="*.py")


async def test_recipe_charges_each_route_its_own_price(
    start_command, gearbox, provider, second_provider, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-the-users-key")
    routes = read_recipe("bench.md", "Rules and escalation")
    routes["cheap"]["upstream"]["url"] = second_provider.url
    # Each reply has 20 output tokens, so a call costs $0.001 or $0.00002.
    for name, output_price in (("default", 50), ("cheap", 1)):
        routes[name]["models"] = {"*": {"price": {"input": 0, "cached": 0, "output": output_price}}}
    gearbox.write_config(routes)
    provider.default, second_provider.default = reply_as_strong_model, reply_as_cheap_model
    arms = "--arms=rules=off,rules=on,route=cheap+escalate=default"
    process = await start_command("bench", arms, f"--tasks={write_tasks(tmp_path, 1)}", "--json")
    output, error_output = await process.communicate()
    assert process.returncode == 0, error_output
    report = json.loads(output)
    for arm, cheap_call_count in zip(report["arms"].values(), (0, 1, 4), strict=True):
        strong_call_count = arm["model_calls"] - cheap_call_count
        assert strong_call_count > 0
        assert arm["cost"] == pytest.approx(strong_call_count * 0.001 + cheap_call_count * 0.00002)
    assert report["charged"] == pytest.approx(len(provider.requests) * 0.001 + 5 * 0.00002)
    assert {request.headers["x-api-key"] for request in provider.requests} == {"sk-the-users-key"}
    assert not any("sk-the-users-key" in str(request.headers) for request in second_provider.requests)


def test_only_reachable_routes_need_a_key(make_trial_config, gearbox):
    trial_config = make_trial_config({"cheap": {"upstream": {"api_key_env": "UNSET_KEY"}}}, rules=RULES)
    trial_config = replace(trial_config, routes=load_routes(gearbox.config_file))
    assert list(trial_config.build_arm_routes(Arm({"rules": "off"}), "arm")) == ["arm"]


def test_improvement_run_stays_on_one_route(make_trial_config):
    trial_config = make_trial_config({"cheap": {}}, rules=RULES, loops={"escalate_to": "cheap"})
    [options] = trial_config.build_arm_routes(Arm(), "arm").values()
    assert "cheap" not in json.dumps(options)


@pytest.mark.parametrize(
    ("arm", "expected_message"),
    [
        ("rules=maybe", "on or off"),
        ("rules=on", "has no `rules`"),
        ("route=chep", "cheap"),
        ("escalate=default", "a route other than"),
        ("escalate=cheap", "UNSET_KEY"),
    ],
)
async def test_invalid_arm_is_rejected_before_any_call(gearbox, provider, arm, expected_message):
    gearbox.write_config({"cheap": {"upstream": {"api_key_env": "UNSET_KEY"}}})
    result = await invoke_cli(gearbox, "bench", f"--arms=off,{arm}")
    assert expected_message in result.output
    assert not provider.requests
