import pytest

from policies.gears import PROMPTS
from tests.support.provider import assert_prefix_preserved
from tests.support.replies import make_tool_call


@pytest.mark.parametrize("gear", ["fast", "max"])
def test_gear_prompt_is_short_and_requires_verification(gear):
    assert 130 < len(PROMPTS[gear].split()) < 210
    assert "one real check" in PROMPTS[gear]
    assert '"Not verified:"' in PROMPTS[gear]


async def test_enabling_gear_in_tool_loop_preserves_prefix(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(make_tool_call("bash", command="ls"), make_tool_call("bash", command="ls"))
    await client.send_message("Hello")
    await gearbox.patch(gear="fast")
    await client.send_tool_results("a.txt")
    assert "pace: fast" in provider.last_request.newest
    await gearbox.restart()
    await client.send_tool_results("b.txt")
    assert provider.last_request.prompt.count("pace: fast") == 1
    assert_prefix_preserved(provider.requests)


async def test_gear_switch_withdraws_previous_prompt_and_off_erases_both(gearbox, provider, protocol):
    client = (await gearbox.start(gear={"default": "fast", "max": {"effort": "inherit"}})).create_client(
        protocol
    )
    await client.send_message("Hello")
    await gearbox.patch(gear="max")
    await client.send_message("Faster")
    assert "switched off" in provider.last_request.newest
    assert "pace: max" in provider.last_request.newest
    assert_prefix_preserved(provider.requests)
    await gearbox.patch(gear="off")
    await client.send_message("Slower")
    assert "pace" not in provider.last_request.text
    assert (await gearbox.get_records())[-1]["cache_miss"]["cause"] == "user"


async def test_gear_is_withdrawn_by_note_if_thinking_is_bound_to_prefix(gearbox, provider):
    await gearbox.start(upstream={"provider": "anthropic"}, gear={"default": "fast"})
    client = gearbox.create_client("messages", model="claude-opus-5-5")
    await client.send_message("Hello")
    await gearbox.patch(gear="off")
    await client.send_message("Slower")
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)
    assert provider.last_request.prompt.count("switched off") == 1


async def test_note_position_survives_moved_cache_markers_and_appended_blocks(gearbox, provider):
    client, cache_marker = (
        (await gearbox.start()).create_client("messages"),
        {"cache_control": {"type": "ephemeral"}},
    )
    await client.send_message("Hello")
    await gearbox.patch(gear="fast")
    client.add_message({"type": "text", "text": "Go on", **cache_marker})
    await client.send(keep=False)
    client.history[-1]["content"] = [
        client.block("Go on"),
        {"type": "text", "text": "Are you there?", **cache_marker},
    ]
    await client.send()
    del client.history[-2]["content"][-1]["cache_control"]
    await client.send_message({"type": "text", "text": "More", **cache_marker})
    assert_prefix_preserved(provider.requests)
    assert provider.last_request.prompt.count("pace: fast") == 1
    assert [record["cache_miss"] for record in await gearbox.get_records()] == [None] * 4


async def test_compaction_gets_no_new_edit_and_active_gear_survives_it(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.patch(gear="fast")
    client.add_message("You are now acting as a compaction engine")
    await client.send(keep=False)
    assert "pace" not in provider.last_request.text
    client.history.pop()
    await client.send_message("Go on")
    client.history = []
    await client.send_message("A summary of it all")
    assert "pace: fast" in provider.last_request.newest
    assert provider.last_request.system == client.system


async def test_side_request_does_not_change_system_prompt(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.patch(gear="fast")
    await gearbox.create_client(protocol, tools={}, system="Answer yes or no").send_message("Is this safe?")
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests[::2])
    metrics = (await gearbox.get("sessions/s1"))["metrics"]
    assert "pace: fast" in provider.last_request.newest
    assert (metrics["turns"], metrics["cache_misses"]) == (2, 0)


async def test_each_branch_of_rewound_conversation_keeps_its_note(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("One")
    client.add_message("Two")
    rewound_history = list(client.history)
    await client.send()
    await gearbox.patch(gear="fast")
    await client.send_message("Three")
    latest_history, client.history = client.history, rewound_history
    await client.send()
    client.history = latest_history
    await client.send_message("Four")
    assert [request.prompt.count("pace: fast") for request in provider.requests] == [0, 0, 1, 1, 1]
    assert_prefix_preserved(provider.requests[2::2])


async def test_first_request_with_prefill_gets_gear_in_system_prompt(gearbox, provider, protocol):
    client = (await gearbox.start(gear={"default": "fast"})).create_client(protocol)
    client.history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Sure"}]
    await client.send()
    assert "pace: fast" in provider.last_request.system
