import pytest

from tests.support.provider import assert_prefix_preserved, make_error_reply
from tests.trials.samples import activate_instruction

INSTRUCTION = "Read before you write."


@pytest.fixture(autouse=True)
def _activate_default_instruction(gearbox):
    activate_instruction(gearbox, INSTRUCTION)


async def test_instruction_is_last_in_system_prompt(gearbox, provider, protocol):
    await gearbox.start(gear={"default": "fast"})
    reply = await gearbox.create_client(protocol, effort="high").send_message("Fix the crash")
    assert provider.last_request.system.endswith(f"\n\n{INSTRUCTION}")
    assert reply.applied["learned"] == "run-1"


async def test_instruction_stays_pinned_after_rollback_and_restart(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    await client.send_message("Hello")
    (await gearbox.http.post(f"{gearbox.url}/gearbox/api/improve/default/rollback")).close()
    await client.send_message("Go on")
    await gearbox.restart()
    await client.send_message("And again")
    assert INSTRUCTION in provider.last_request.system
    assert_prefix_preserved(provider.requests)
    await gearbox.create_client(protocol, session="new", effort="high").send_message("Hello")
    assert INSTRUCTION not in provider.last_request.text


async def test_newer_instruction_applies_only_to_new_conversations(gearbox, provider):
    client = (await gearbox.start()).create_client("messages", effort="high")
    await client.send_message("Hello")
    activate_instruction(gearbox, "Newer.")
    await gearbox.get("improve")
    await client.send_message("Go on")
    await gearbox.create_client("messages", session="new", effort="high").send_message("Hello")
    assert ["Newer." in request.text for request in provider.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("options", "agent"),
    [
        ({}, {"effort": "low"}),
        ({}, {"model": "deepseek-v4-pro"}),
        ({}, {"base": "/r/twin"}),
        ({"gear": {"default": "max"}}, {}),
        ({"learned": {"mode": "OFF"}}, {}),
    ],
)
async def test_instruction_applies_only_to_tested_binding(gearbox, provider, protocol, options, agent):
    await gearbox.start({"twin": {}}, **options)
    reply = await gearbox.create_client(protocol, **{"effort": "high"} | agent).send_message("Hello")
    assert INSTRUCTION not in provider.last_request.text
    assert "learned" not in reply.applied


async def test_instruction_is_not_sent_to_different_upstream_of_same_route(gearbox, second_provider):
    await gearbox.start(upstream={"url": second_provider.url})
    await gearbox.create_client("messages", effort="high").send_message("Hello")
    assert INSTRUCTION not in second_provider.last_request.text


@pytest.mark.parametrize("previous_turn_count", [0, 1])
async def test_instruction_is_not_sent_to_fallback_route(gearbox, provider, protocol, previous_turn_count):
    client = (await gearbox.start({"twin": {}}, fallback=["twin"])).create_client(protocol, effort="high")
    for _ in range(previous_turn_count):
        await client.send_message("Hello")
    provider.enqueue_replies(make_error_reply(503, "Busy"))
    reply = await client.send_message("Go on")
    assert [INSTRUCTION in request.text for request in provider.requests[-2:]] == [True, False]
    assert (reply.applied["fallback"], reply.applied.get("learned")) == ("twin", None)


async def test_effort_change_removes_instruction(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    await client.send_message("Hello")
    await gearbox.patch(effort="low")
    await client.send_message("Go on")
    await client.send_message("And again")
    assert [INSTRUCTION in request.text for request in provider.requests] == [True, False, False]
    assert_prefix_preserved(provider.requests[1:])


async def test_conversation_with_existing_history_gets_no_instruction(gearbox, provider):
    client = (await gearbox.start()).create_client("messages", effort="high")
    client.history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    await client.send_message("Go on")
    assert INSTRUCTION not in provider.last_request.text


async def test_corrupt_history_file_does_not_fail_request(gearbox):
    (gearbox.data_dir / "improve" / "default.json").write_text("{")
    assert (
        await (await gearbox.start()).create_client("messages", effort="high").send_message("Hello")
    ).status == 200
    assert (await gearbox.get("health"))["routes"]["default"]["capabilities"]["learned"][
        "state"
    ] == "unavailable"


async def test_health_reports_active_instruction_and_missing_key(gearbox):
    await gearbox.start({"keyless": {"learned": {"auto": True}}, "plain": {}})
    await gearbox.get("improve")
    capabilities = {
        name: route["capabilities"]["learned"]
        for name, route in (await gearbox.get("health"))["routes"].items()
    }
    assert capabilities["default"]["state"] == "applied"
    assert capabilities["default"]["reason"] == "for deepseek-flash (high)"
    assert "api_key_env" in capabilities["keyless"]["reason"]
    assert capabilities["plain"]["state"] == "off"
