"""Tests each reason code for returning control to the model."""

import pytest

from tests.policies.plans.builders import (
    TOOLS,
    assert_returned_to_model,
    get_commands,
    make_bash_call,
    make_client,
    make_plan_reply,
    make_step,
    start_plan,
)
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedCall

PLANS_ON = {"mode": "on"}


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("ok\n[exit code: 1]", "command-failed"),
        ("nothing\n", "guard-false"),
        ("ok both\n", "several-guards"),
        ("ok\n[still running after 5ms; moved to background job bash-1]\nIt goes on.", "background-job"),
        ("Error: not ok", "tool-error"),
        (["ok", b"an image"], "not-text"),
    ],
)
async def test_unusable_result_returns_to_model(gearbox, protocol, result, reason):
    steps = make_step("a"), make_step("b", contains="ok"), make_step("c", "a", contains="both")
    client = await start_plan(gearbox, *steps, protocol=protocol)
    await client.send_tool_results("fine")
    await assert_returned_to_model(gearbox, await client.send_tool_results(result), reason)
    assert (await gearbox.get_records())[-1]["aside"]["plans"] == f"returned to the model: {reason}"


@pytest.mark.parametrize("results", [("[exit code: 1]", "ok"), ("ok", "[exit code: 1]")])
async def test_failed_root_call_returns_to_model(gearbox, protocol, results):
    client = await start_plan(
        gearbox, make_step("a"), protocol=protocol, roots=[make_bash_call("one"), make_bash_call("two")]
    )
    await assert_returned_to_model(gearbox, await client.send_tool_results(*results), "command-failed")


async def test_missing_root_result_returns_to_model(gearbox):
    client = await start_plan(
        gearbox, make_step("a"), protocol="chat", roots=[make_bash_call("one"), make_bash_call("two")]
    )
    client.add_tool_results("ok", "ok")
    client.history[-1] = client.history[-2]
    await assert_returned_to_model(gearbox, await client.send(), "missing-result")


async def test_new_user_message_returns_to_model(gearbox, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol)
    client.add_tool_results("ok")
    await assert_returned_to_model(gearbox, await client.send_message("Stop"), "new-message")


async def test_user_text_merged_with_results_returns_to_model(gearbox):
    client = await start_plan(gearbox, make_step("a"))
    client.add_tool_results("ok")
    client.history[-1]["content"].append(client.block("Stop"))
    await assert_returned_to_model(gearbox, await client.send(), "new-message")


async def test_compaction_request_returns_to_model(gearbox, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol)
    client.headers["x-deepseek-harness-compact"] = "1"
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "side-request")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": "deepseek-v4-pro"}, "model-changed"),
        ({"effort": "low"}, "effort-changed"),
        ({"system": "You are in plan mode."}, "prompt-changed"),
        ({"tools": {"bash": TOOLS["bash"]}}, "tools-changed"),
    ],
)
async def test_changed_precondition_returns_to_model(gearbox, protocol, change, reason):
    client, changed_agent = (
        await start_plan(gearbox, make_step("a"), protocol=protocol),
        make_client(gearbox, protocol, **change),
    )
    changed_agent.history, changed_agent.last_reply = client.history, client.last_reply
    await assert_returned_to_model(gearbox, await changed_agent.send_tool_results("ok"), reason)


async def test_changed_tool_choice_returns_to_model(gearbox):
    client = await start_plan(gearbox, make_step("a"), protocol="chat")
    client.fields["tool_choice"] = "none"
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "tools-changed")


async def test_effort_change_by_gear_returns_to_model(gearbox, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol)
    await gearbox.patch(gear="max")
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "effort-changed")


async def test_route_change_is_counted_once_across_fallback(gearbox, provider, second_provider):
    client = await start_plan(gearbox, make_step("a"))
    second_provider.default = make_error_reply(503, "Overloaded")
    await gearbox.configure(
        {"spare": {}}, plans=PLANS_ON, upstream={"url": second_provider.url}, fallback=["spare"]
    )
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "route-changed")
    assert len(second_provider.requests) == 1


async def test_shadow_plan_does_not_run_after_mode_change(gearbox):
    client = await start_plan(gearbox, make_step("a"), mode="shadow")
    await gearbox.configure(plans=PLANS_ON)
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "mode-changed")


async def test_disabling_plans_stops_active_plan(gearbox, provider):
    client = await start_plan(gearbox, make_step("a"))
    await gearbox.configure()
    assert (await client.send_tool_results("ok")).text == "Done."
    assert "plan_ahead" in provider.last_request.tools


@pytest.mark.parametrize(
    ("message_index", "key", "value"),
    [
        (0, "text", "Something else"),
        (3, "input", {"command": "another root"}),
        (4, "content", "[exit code: 1]"),
        (5, "input", {"command": "another step"}),
    ],
)
async def test_edited_history_returns_to_model(gearbox, provider, message_index, key, value):
    client = make_client(await gearbox.start(plans=PLANS_ON))
    provider.enqueue_replies("Hi.", make_plan_reply(make_step("a"), make_step("b")))
    await client.send_message("Hello")
    await client.send_message("Build it")
    assert get_commands(await client.send_tool_results("ok")) == ["a"]
    client.history[message_index]["content"][-1][key] = value
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "history-changed")


async def test_missing_usage_returns_to_model(gearbox, provider, protocol):
    client = make_client(await gearbox.start(plans=PLANS_ON), protocol)
    provider.enqueue_replies(make_plan_reply(make_step("a"), usage=None))
    await client.send_message("Build it")
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "no-usage")


async def test_plan_from_unknown_client_is_rejected(gearbox, provider, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol, headers={})
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "unknown-client")
    assert "plans cannot be run here" in provider.last_request.text


async def test_plan_with_unknown_root_tool_is_rejected(gearbox, protocol):
    client = await start_plan(
        gearbox,
        make_step("a"),
        protocol=protocol,
        roots=[make_bash_call("one"), ScriptedCall("mcp_deploy", {})],
    )
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok", "ok"), "unknown-tool")


async def test_plan_without_valid_step_is_rejected(gearbox, provider):
    client = await start_plan(gearbox, make_step("a", matches="ok"))
    await assert_returned_to_model(gearbox, await client.send_tool_results("ok"), "invalid-plan")
    assert "unknown field `matches`" in provider.last_request.text


async def test_server_side_history_skips_stage(gearbox, provider):
    client = await start_plan(gearbox, make_step("a"), protocol="responses")
    client.history, client.fields["previous_response_id"] = [], "resp_1"
    assert (await client.send_tool_results("ok")).text == "Done."
    assert (await gearbox.get_records())[-1]["aside"]["plans"] == "the provider keeps the history"
