import pytest

from tests.support.provider import assert_prefix_preserved

FIX_TASK, BUILD_TASK, CHAT_TASK = (
    "The login page crashes with a KeyError, fix it",
    "写一个贪吃蛇游戏",
    "What is a monad?",
)


@pytest.mark.parametrize(
    ("task", "intent"), [(FIX_TASK, "inspect-first"), (BUILD_TASK, "direct"), (CHAT_TASK, "neutral")]
)
async def test_first_task_is_classified_once(gearbox, provider, protocol, task, intent):
    client = (await gearbox.start()).create_client(protocol)
    reply = await client.send_message(
        "The user switched this session to plan mode", task, "<system-reminder>Fix all bugs"
    )
    assert reply.applied.get("intent", "neutral") == intent
    assert (provider.last_request.system == client.system) == (intent == "neutral")
    await gearbox.restart()
    await client.send_message(BUILD_TASK if task == FIX_TASK else FIX_TASK)
    assert (await gearbox.get("sessions/s1"))["intent"] == intent
    assert_prefix_preserved(provider.requests)


async def test_request_without_tools_is_not_edited(gearbox, provider, protocol):
    assert not (
        await (await gearbox.start()).create_client(protocol, tools={}).send_message(FIX_TASK)
    ).applied


async def test_chat_command_is_not_classified_as_task(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("/gear fast")
    assert (await client.send_message(f"/effort low\n{BUILD_TASK}")).applied["intent"] == "direct"
    assert "build directly" in provider.last_request.system


async def test_strategy_change_preserves_prefix(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message(FIX_TASK)
    for strategy, expected_text in (
        ("direct", "build directly"),
        ("off", "no longer apply"),
        ("auto", "inspect first"),
    ):
        await gearbox.patch(strategy=strategy)
        await client.send_message("Go on")
        assert expected_text in provider.last_request.newest
    assert_prefix_preserved(provider.requests)


async def test_intent_route_persists_for_session(gearbox, provider, second_provider, protocol):
    routes = {
        "deep": {
            "upstream": {"url": second_provider.url, "model": "big"},
            "intent": {"routes": {"inspect-first": "default"}},
        }
    }
    client = (await gearbox.start(routes, intent={"routes": {"inspect-first": "deep"}})).create_client(
        protocol
    )
    await client.send_message(FIX_TASK)
    await gearbox.patch(strategy="direct")
    await gearbox.configure(routes)
    await gearbox.restart()
    await client.send_message(BUILD_TASK)
    assert [request.json["model"] for request in second_provider.requests] == ["big", "big"]
    assert not provider.requests
    assert_prefix_preserved(second_provider.requests)
    await gearbox.create_client(protocol, session="s2").send_message(BUILD_TASK)
    assert len(provider.requests) == 1
