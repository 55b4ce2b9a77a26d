import aiohttp
import pytest

from tests.policies.plans.builders import (
    get_commands,
    get_plan_counters,
    make_bash_call,
    make_plan_reply,
    make_step,
    make_tool_reply,
    start_plan,
)
from tests.support.provider import assert_prefix_preserved, send_stream


async def test_shadow_mode_calls_model_and_counts_agreement(gearbox, provider, protocol, streamed):
    steps = make_step("a"), make_step("b"), make_step("c"), make_step("d")
    client = await start_plan(gearbox, *steps, protocol=protocol, mode="shadow", stream=streamed)
    provider.enqueue_replies(
        make_tool_reply(make_bash_call("a", description="In its own words")),
        make_tool_reply(make_bash_call("b")),
    )
    provider.enqueue_replies(make_tool_reply(make_bash_call("other")), make_tool_reply(make_bash_call("d")))
    executed_commands = [get_commands(await client.send_tool_results("ok")) for _ in range(5)]
    assert executed_commands == [["a"], ["b"], ["other"], ["d"], []]
    assert len(provider.requests) == 6
    assert await get_plan_counters(gearbox) == {
        "plans_written": 1,
        "plan_shadow_agreed": 2,
        "plan_shadow_disagreed": 1,
    }
    assert "will not be run for you" in provider.last_request.text
    assert_prefix_preserved(provider.requests)


async def test_final_answer_counts_as_one_disagreement(gearbox, protocol, streamed):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol, mode="shadow", stream=streamed)
    client.add_tool_results("ok")
    await client.send(keep=False)
    await client.send()
    assert await get_plan_counters(gearbox) == {"plans_written": 1, "plan_shadow_disagreed": 1}


async def test_predicted_call_can_start_new_plan(gearbox, provider, protocol):
    client = await start_plan(gearbox, make_step("a"), make_step("old"), protocol=protocol, mode="shadow")
    provider.enqueue_replies(
        make_plan_reply(make_step("new"), roots=[make_bash_call("a")]), make_tool_reply(make_bash_call("new"))
    )
    await client.send_tool_results("ok")
    await client.send_tool_results("ok")
    assert await get_plan_counters(gearbox) == {"plans_written": 2, "plan_shadow_agreed": 2}


async def test_truncated_reply_is_not_counted(gearbox, provider, protocol):
    client = await start_plan(gearbox, make_step("a"), protocol=protocol, mode="shadow")
    provider.enqueue_replies(
        lambda request: send_stream(
            request, make_tool_reply(make_bash_call("a")).events(protocol, request.json)[:3], "reset"
        )
    )
    with pytest.raises(aiohttp.ClientError):
        await client.send_tool_results("ok")
    assert await get_plan_counters(gearbox) == {"plans_written": 1}
