import asyncio
import copy

import pytest

from tests.support.gearbox import wait_until
from tests.support.provider import assert_prefix_preserved
from tests.support.replies import ScriptedReply


async def sessions_of(gearbox):
    return [record["session"] for record in await gearbox.get_records()]


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({"x-gearbox-session": "it", "x-deepseek-harness-session-id": "no"}, {}),
        ({"x-deepseek-harness-session-id": "it"}, {}),
        ({"session_id": "it"}, {"prompt_cache_key": "no"}),
        ({}, {"prompt_cache_key": "it"}),
        ({}, {"metadata": {"user_id": "user_a_account__session_it"}}),
        ({}, {"metadata": {"user_id": '{"device_id":"a","session_id":"it"}'}}),
    ],
)
async def test_client_session_id_identifies_session(gearbox, headers, fields):
    client = (await gearbox.start()).create_client("messages", session=None, headers=headers)
    client.fields |= fields
    await client.send_message("Hello")
    assert await sessions_of(gearbox) == ["it"]


async def test_without_an_id_conversations_are_told_apart_across_a_restart(gearbox, provider, protocol):
    await gearbox.start()
    provider.default = lambda request: f"Answer {len(provider.requests)}"
    first, second = (
        gearbox.create_client(protocol, session=None),
        gearbox.create_client(protocol, session=None),
    )
    await first.send_message("Hello")
    await second.send_message("Hello")
    await first.send_message("/gear fast")
    await first.send_message("Go on")
    await gearbox.restart()
    assert "gear" not in (await second.send_message("Go on")).applied
    assert (await first.send_message("More")).applied["gear"] == "fast"


async def test_without_an_id_a_fork_keeps_the_pins_and_goes_its_own_way(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, session=None)
    await client.send_message("Hello")
    await client.send_message("/gear fast\nGo on")
    fork = copy.copy(client)
    fork.history = list(client.history)
    await client.send_message("This way")
    await fork.send_message("That way")
    assert_prefix_preserved([provider.requests[1], provider.last_request])
    await fork.send_message("/gear off")
    assert (await client.send_message("More")).applied["gear"] == "fast"


async def test_without_an_id_a_session_is_known_by_its_tail_after_a_compaction(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, session=None)
    for text in ("/gear fast\nHello", "Two", "Three", "Four"):
        await client.send_message(text)
    client.history[:3] = [{"role": "user", "content": "A summary"}]
    await gearbox.restart()
    await client.send_message("Five")
    assert (
        len(set(await sessions_of(gearbox))) == 1
        and provider.last_request.system == provider.requests[0].system
    )


async def test_long_session_id_is_hashed_consistently(gearbox):
    await (await gearbox.start()).patch("x" * 300, gear="fast")
    assert (await gearbox.create_client("chat", session="x" * 300).send_message("Hello")).applied == {
        "gear": "fast"
    }


@pytest.mark.parametrize("interleaved", [False, True])
async def test_chats_that_open_with_the_same_command_each_get_it(gearbox, provider, protocol, interleaved):
    await gearbox.start()
    provider.default = lambda request: f"Answer {len(provider.requests)}"
    chats = [gearbox.create_client(protocol, session=None) for _ in range(3)]
    for chat in chats if interleaved else ():
        await chat.send_message("/gear max")
    for chat in chats:
        if not interleaved:
            await chat.send_message("/gear max")
        assert (await chat.send_message("Hello")).applied["gear"] == "max"
        await chat.send_message("/gear fast" if chat is chats[0] else "Go on")
    assert [(await chat.send_message("More")).applied["gear"] for chat in chats] == ["fast", "max", "max"]


async def test_chats_that_open_alike_at_the_same_moment_are_two(gearbox, provider):
    async def reply_concurrently(request):
        await wait_until(lambda: len(provider.requests) == 2)
        return f"Answer {provider.requests.index(request)}"

    provider.enqueue_replies(reply_concurrently, reply_concurrently)
    first, second = (
        (await gearbox.start()).create_client("chat", session=None),
        gearbox.create_client("chat", session=None),
    )
    await asyncio.gather(first.send_message("Hello"), second.send_message("Hello"))
    await first.send_message("/gear max")
    assert not (await second.send_message("Go on")).applied


async def test_changing_system_prompt_keeps_session(gearbox, protocol):
    client = (await gearbox.start()).create_client(protocol, session=None)
    for client.system in ("It is 9:00", "It is 9:01", "It is 9:02"):
        await client.send_message("Hello")
    assert len(set(await sessions_of(gearbox))) == 1


async def test_reply_id_survives_sigkill(gearbox_process, provider, streamed):
    client = (await gearbox_process.start()).create_client("responses", session=None, stream=streamed)
    provider.enqueue_replies(ScriptedReply("Hi", id="first"))
    await client.send_message("/gear max\nHello")
    await gearbox_process.restart()
    client.history, client.fields["previous_response_id"] = [], "resp_first"
    await client.send_message("Go on")
    assert (
        provider.last_request.system == provider.requests[0].system and provider.last_request.effort == "low"
    )


async def test_subagent_without_shared_history_inherits_only_settings(gearbox):
    await (await gearbox.start()).create_client("messages").send_message("/gear fast\nCreate a new todo app")
    child = gearbox.create_client("messages", session="child")
    child.fields["dsh_session_log"] = {"session": {"parentSession": "s1"}}
    reply = await child.send_message("Debug why the parser crashes", "Your parent agent id is s1")
    assert reply.applied == {"gear": "fast", "intent": "inspect-first", "dropped": "dsh-fields"}
