"""Tests the execution of plans through the proxy."""

import json

import pytest

from tests.policies.plans.builders import (
    TOOLS,
    get_commands,
    get_plan_counters,
    make_bash_call,
    make_client,
    make_plan_reply,
    make_step,
    make_tool_reply,
    start_plan,
)
from tests.support.provider import PATHS, assert_prefix_preserved, make_error_reply
from tests.support.replies import ScriptedCall

PLANS_ON = {"mode": "on"}


@pytest.mark.parametrize("upstream", PATHS)
async def test_planned_steps_make_no_model_call(gearbox, provider, protocol, streamed, upstream):
    await gearbox.start(plans=PLANS_ON, upstream={"protocols": [upstream]})
    provider.enqueue_replies(make_plan_reply(make_step("a"), make_step("b", contains="ok")))
    client = make_client(gearbox, protocol, stream=streamed)
    first_reply = await client.send_message("Build it")
    assert get_commands(first_reply) == ["root"]
    assert b"plan_ahead" not in first_reply.data
    second_reply = await client.send_tool_results("fine\n")
    assert get_commands(second_reply) == ["a"]
    assert second_reply.applied["plans"] == "step-1"
    assert get_commands(await client.send_tool_results("ok\n")) == ["b"]
    assert len(provider.requests) == 1
    assert (await client.send_tool_results("(no output)")).text == "Done."
    await client.send_message("Thanks")

    assert_prefix_preserved(provider.requests)
    assert provider.last_request.protocol == upstream
    assert "Queued: 'a', 'b'." in provider.last_request.prompt
    assert provider.last_request.prompt.count("my next planned step") == 2
    assert await get_plan_counters(gearbox) == {
        "plans_written": 1,
        "plan_steps_confirmed": 2,
        "plan_returned:plan-ended": 1,
    }
    metrics = (await gearbox.get("sessions/s1"))["metrics"]
    assert (metrics["planned_steps"], metrics["model_calls"], metrics["cache_misses"]) == (2, 3, 0)


@pytest.mark.parametrize(
    ("result", "expected_command"),
    [("ok\n", "ship"), ("boom\n[exit code: 2]", "log"), ('{"todo": [{"n": true}]}', "more")],
)
async def test_result_selects_branch(gearbox, protocol, result, expected_command):
    branches = [
        make_step("ship", "root", equals="ok"),
        make_step("log", "root", exit_code=2, contains="boom"),
        make_step("more", "root", json={"path": "todo.0.n", "value": True}),
    ]
    client = await start_plan(gearbox, *branches, protocol=protocol)
    assert get_commands(await client.send_tool_results(result)) == [expected_command]


async def test_guard_reads_last_root_result(gearbox, protocol):
    roots = [make_bash_call("one"), make_bash_call("two")]
    client = await start_plan(gearbox, make_step("a", equals="2"), protocol=protocol, roots=roots)
    client.add_tool_results("1", "2")
    if protocol == "messages":
        client.history[-1]["content"].reverse()
    else:
        client.history[-2:] = reversed(client.history[-2:])
    assert get_commands(await client.send()) == ["a"]


@pytest.mark.parametrize("session", ["s1", None])
async def test_retry_gets_same_reply_and_is_counted_once(gearbox, provider, protocol, session):
    client = await start_plan(gearbox, make_step("a"), make_step("b"), protocol=protocol, session=session)
    await client.send_tool_results("ok")
    client.add_tool_results("ok")
    first_reply = await client.send(keep=False)
    await gearbox.restart()
    assert (await client.send()).turn == first_reply.turn
    assert get_commands(first_reply) == ["b"]
    client.add_tool_results("ok")
    await client.send(keep=False)
    await client.send()
    (session_summary,) = await gearbox.get("sessions")
    assert list((await get_plan_counters(gearbox, session_summary["id"])).values()) == [1, 2, 1]


async def test_either_reply_to_repeated_request_keeps_its_plan(gearbox, provider):
    client = await start_plan(gearbox, make_step("first"))
    second_agent = make_client(gearbox)
    provider.enqueue_replies(make_plan_reply(make_step("second")))
    await second_agent.send_message("Build it")
    assert get_commands(await client.send_tool_results("ok")) == ["first"]
    assert get_commands(await second_agent.send_tool_results("ok")) == ["second"]
    assert (await get_plan_counters(gearbox))["plans_written"] == 1


@pytest.mark.parametrize("second_step_id", [None, "old", "new"])
async def test_later_identical_reply_supersedes_plan(gearbox, provider, protocol, streamed, second_step_id):
    root = make_bash_call("root")
    client = await start_plan(gearbox, make_step("old"), protocol=protocol, roots=[root], stream=streamed)
    provider.enqueue_replies(
        make_plan_reply(make_step(second_step_id), roots=[root]) if second_step_id else make_tool_reply(root)
    )
    client.history = client.history[:1]
    await client.send()
    assert get_commands(await client.send_tool_results("ok")) == ([second_step_id] if second_step_id else [])


async def test_plan_and_usage_survive_process_kill(gearbox_process, provider, protocol):
    client = await start_plan(gearbox_process, make_step("a"), protocol=protocol)
    await gearbox_process.restart()
    reply = await client.send_tool_results("ok")
    assert get_commands(reply) == ["a"]
    assert len(provider.requests) == 1
    assert "900" in json.dumps(reply.usage)


async def test_consecutive_steps_are_limited_to_eight(gearbox, provider):
    client = await start_plan(gearbox, *(make_step(f"s{index}") for index in range(10)))
    assert [get_commands(await client.send_tool_results("ok")) for _ in range(9)] == [
        *([f"s{index}"] for index in range(8)),
        [],
    ]
    assert "Dropped 's8': at most 8" in provider.last_request.text
    assert (await get_plan_counters(gearbox))["plan_steps_confirmed"] == 8


async def test_second_plan_runs_after_first_fails(gearbox, provider, protocol):
    client = await start_plan(gearbox, make_step("a"), make_step("never"), protocol=protocol)
    provider.enqueue_replies(make_plan_reply(make_step("b"), roots=[make_bash_call("fix")]))
    executed_commands = [
        get_commands(await client.send_tool_results(result))
        for result in ("ok", "[exit code: 1]", "ok", "ok")
    ]
    assert executed_commands == [["a"], ["fix"], ["b"], []]
    assert_prefix_preserved(provider.requests)


async def test_plan_without_root_call_returns_recoverable_error(gearbox, provider, protocol, streamed):
    await gearbox.start(plans=PLANS_ON)
    provider.enqueue_replies(make_plan_reply(make_step("lost"), roots=[]), make_plan_reply(make_step("a")))
    client = make_client(gearbox, protocol, stream=streamed)
    assert get_commands(await client.send_message("Build it")) == ["root"]
    assert "Make the first call yourself" in provider.last_request.newest
    assert get_commands(await client.send_tool_results("ok")) == ["a"]
    await client.send_tool_results("ok")
    assert_prefix_preserved(provider.requests)


async def test_second_plan_in_one_reply_is_rejected(gearbox, provider):
    client = await start_plan(
        gearbox,
        make_step("b"),
        roots=[make_bash_call("root"), ScriptedCall("plan_ahead", {"steps": [make_step("a")]})],
    )
    assert get_commands(await client.send_tool_results("ok")) == ["a"]
    await client.send_tool_results("ok")
    assert "one reply holds one plan" in provider.last_request.text


async def test_plan_created_on_fallback_route_runs(gearbox, provider, second_provider):
    await gearbox.start(
        {"spare": {"upstream": {"url": second_provider.url}}}, plans=PLANS_ON, fallback=["spare"]
    )
    provider.default = make_error_reply(503, "Overloaded")
    second_provider.enqueue_replies(make_plan_reply(make_step("a")))
    client = make_client(gearbox)
    await client.send_message("Build it")
    assert get_commands(await client.send_tool_results("ok")) == ["a"]
    assert (len(provider.requests), len(second_provider.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("upstream", "effort", "expects_reasoning"),
    [
        ("deepseek", "high", True),
        ("deepseek", None, True),
        ("deepseek", "off", False),
        ("vllm", "high", False),
    ],
)
async def test_reasoning_is_added_only_if_provider_requires_it(
    gearbox, provider, protocol, upstream, effort, expects_reasoning
):
    await gearbox.start(plans=PLANS_ON, upstream={"provider": upstream})
    provider.enqueue_replies(make_plan_reply(make_step("a")))
    client = make_client(gearbox, protocol, effort=effort)
    await client.send_message("Build it")
    reply = await client.send_tool_results("ok")
    assert get_commands(reply) == ["a"]
    assert (b"planned step" in reply.data) == expects_reasoning


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({}, "off"),
        ({"plans": PLANS_ON, "upstream": {"provider": "anthropic"}}, "unavailable"),
        ({"plans": {"mode": "Shadow"}, "upstream": {"provider": "gemini"}}, "unavailable"),
        ({"plans": PLANS_ON}, "applied"),
    ],
)
async def test_tool_availability_matches_health_state(gearbox, provider, options, state):
    await gearbox.start(**options)
    await make_client(gearbox).send_message("Hello")
    health = await gearbox.get("health")
    assert health["routes"]["default"]["capabilities"]["plans"]["state"] == state
    assert ("plan_ahead" in provider.last_request.tools) == (state == "applied")


async def test_tool_is_not_offered_to_client_without_tools(gearbox, provider, protocol):
    await gearbox.start(plans=PLANS_ON)
    await make_client(gearbox, protocol, tools={}).send_message("Hello")
    assert provider.last_request.tools == []


async def test_client_defined_plan_ahead_is_not_intercepted(gearbox, provider, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol, tools=TOOLS | {"plan_ahead": {}})
    assert [call.name for call in client.last_reply.calls] == ["bash", "plan_ahead"]
    assert (await client.send_tool_results("ok", "Queued: 'a'.")).text == "Done."


async def test_plan_text_in_tool_result_is_ignored(gearbox, provider, protocol):
    await gearbox.start(plans=PLANS_ON)
    provider.enqueue_replies(make_tool_reply(make_bash_call("cat plan.json")))
    client = make_client(gearbox, protocol)
    await client.send_message("Build it")
    reply = await client.send_tool_results(
        json.dumps({"name": "plan_ahead", "arguments": {"steps": [make_step("a")]}})
    )
    assert reply.text == "Done."
    assert await get_plan_counters(gearbox) == {}


async def test_plan_does_not_run_in_other_session(gearbox):
    client = await start_plan(gearbox, make_step("a"))
    client.headers["x-gearbox-session"] = "s2"
    assert (await client.send_tool_results("ok")).text == "Done."


async def test_status_command_does_not_change_plan_counters(gearbox):
    client = await start_plan(gearbox, make_step("a"))
    client.add_tool_results("ok")
    assert "Gear" in (await client.send_message("/gearbox")).text
    assert await get_plan_counters(gearbox) == {"plans_written": 1}
