"""Internal tool rounds, tested through `understand_image`."""

import asyncio
import json
import re

import aiohttp
import openai
import pytest

from proxy.gateway import internal_tools
from tests.support.client import BASH
from tests.support.gearbox import wait_until
from tests.support.provider import assert_prefix_preserved, make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply

INTERNAL_TOOL = "understand_image"


def make_image_call(request, question="What colour?"):
    return ScriptedCall(
        INTERNAL_TOOL,
        {"image": re.search("gearbox-image:[0-9a-f]{12}", request.text)[0], "question": question},
    )


def reply_with_image_call(request):
    return ScriptedReply("Let me look. ", [make_image_call(request)], "I need the colour.")


@pytest.fixture(params=["same", "translated"])
async def client(request, gearbox, second_provider, protocol):
    upstream = {"messages": "chat", "chat": "messages", "responses": "chat"}[protocol]
    second_provider.default = lambda upstream_request: (
        "IT IS RED" if "What colour?" in upstream_request.text else "A square"
    )
    await gearbox.start(
        {"eyes": {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}},
        vision={"reader": "eyes"},
        upstream={"protocols": [protocol if request.param == "same" else upstream]},
    )
    return gearbox.create_client(protocol, model="deepseek-v4-pro")


async def test_internal_call_is_hidden_and_replayed(client, gearbox, provider, streamed):
    client.fields["stream"] = streamed
    provider.enqueue_replies(
        reply_with_image_call, ScriptedReply("Red.", thinking="So it is red.", usage=(7, 2000, 3))
    )
    reply = await client.send_message("What is it?", b"square")
    assert reply.text == "Let me look. Red."
    assert not reply.calls
    assert INTERNAL_TOOL.encode() not in reply.data
    assert "2000" in json.dumps(reply.usage)
    assert "IT IS RED" in provider.last_request.newest
    await gearbox.restart()
    await client.send_message("Thanks")
    assert_prefix_preserved(provider.requests)
    assert provider.last_request.tools == ["bash", INTERNAL_TOOL]
    assert [
        provider.last_request.prompt.count(text) for text in ("Let me look", "I need the colour", "Red.")
    ] == [
        1,
        1,
        1,
    ]
    record = next(record for record in await gearbox.get_records() if record["purpose"] == "main")
    assert (record["model_calls"], record["fresh_tokens"], record["output_tokens"]) == (2, 107, 23)


@pytest.mark.parametrize("order", ["ic", "ci", "iic", "cici"])
async def test_internal_call_keeps_its_index_among_client_calls(client, gearbox, provider, streamed, order):
    """In `order`, `i` is an internal call and `c` is a client call."""
    client.fields["stream"], calls = streamed, []

    def reply_with_mixed_calls(request):
        calls.extend(
            make_image_call(request) if owner == "i" else ScriptedCall("bash", {"command": "ls"})
            for owner in order
        )
        return ScriptedReply("Both.", calls, "Two things.")

    provider.enqueue_replies(reply_with_mixed_calls)
    reply = await client.send_message("What is it?", b"square")
    assert reply.calls == [call for call in calls if call.name == "bash"]
    assert INTERNAL_TOOL.encode() not in reply.data
    await gearbox.restart()
    await client.send_tool_results(*["a.txt"] * len(reply.calls))
    await client.send_message("Thanks")
    assert_prefix_preserved(provider.requests)
    assert list(dict.fromkeys(re.findall(r'"(call_\d+)"', provider.last_request.text))) == [
        call.id for call in calls
    ]
    assert provider.last_request.prompt.count("IT IS RED") == order.count("i")


async def test_round_count_is_limited(client, provider):
    provider.default = reply_with_image_call
    reply = await client.send_message(b"square")
    assert len(provider.requests) == internal_tools.MAX_ROUNDS + 2
    assert reply.text.endswith("gave no answer.)")
    provider.default = "Done."
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("failure", ["foreign image", "bad arguments", "reader down"])
async def test_handler_failure_becomes_tool_error(client, gearbox, provider, second_provider, failure):
    await gearbox.create_client("chat", model="deepseek-v4-pro", session="stranger").send_message(b"secret")
    foreign_call = make_image_call(provider.last_request)

    def reply_with_failing_call(request):
        second_provider.default = make_error_reply(500, "down") if failure == "reader down" else "IT IS RED"
        return ScriptedReply(
            calls=[
                {"foreign image": foreign_call, "bad arguments": ScriptedCall(INTERNAL_TOOL, {})}.get(failure)
                or make_image_call(request)
            ]
        )

    provider.enqueue_replies(reply_with_failing_call)
    assert (await client.send_message(b"square")).text == "Done."
    assert "Error: " in provider.last_request.newest
    assert "IT IS RED" not in provider.last_request.text


async def test_keep_alive_is_sent_while_tool_runs(client, provider, second_provider, monkeypatch):
    monkeypatch.setattr(internal_tools, "KEEP_ALIVE_SECONDS", 0.02)
    answered = asyncio.Event()
    second_provider.enqueue_replies("A square", lambda request: asyncio.wait_for(answered.wait(), 10))
    provider.enqueue_replies(reply_with_image_call)
    client.add_message(b"square")
    async with client.post() as response:
        assert b"Let me" in await response.content.readuntil(b": keep-alive\n\n")
        await wait_until(lambda: len(second_provider.requests) == 2)
        response.close()
    await asyncio.wait_for(second_provider.last_request.closed.wait(), 10)


async def test_failed_round_fails_the_reply(client, provider, streamed):
    client.fields["stream"] = streamed
    provider.enqueue_replies(reply_with_image_call, make_error_reply(500, "down"))
    if streamed:
        client.add_message(b"square")
        async with client.post() as response:
            if "translated" in response.headers["x-gearbox-applied"]:
                assert b"invalid_upstream_reply" in await response.read()
            else:
                with pytest.raises(aiohttp.ClientPayloadError):
                    await response.read()
    else:
        assert (await client.send_message(b"square")).status == 500


async def test_client_tool_with_same_name_is_not_intercepted(client, provider):
    client.tools = {INTERNAL_TOOL: BASH}
    provider.enqueue_replies(reply_with_image_call)
    assert (
        [call.name for call in (await client.send_message(b"square")).calls]
        == provider.last_request.tools
        == [INTERNAL_TOOL]
    )


async def test_tools_are_fixed_by_first_request(client, gearbox, provider):
    routes = {"eyes": {"upstream": {"model": "deepseek-flash"}}}
    upstream = {"protocols": list(gearbox.services.config.routes["default"].upstream.urls)}
    await client.send_message("Hello")
    await gearbox.configure(upstream=upstream)
    client_without_tool = gearbox.create_client(client.protocol, model="deepseek-v4-pro", session="s2")
    await client_without_tool.send_message("Hello")
    await client.send_message("Go on")
    await gearbox.configure(routes, upstream=upstream, vision={"reader": "eyes"})
    await client_without_tool.send_message("Go on")
    assert [INTERNAL_TOOL in request.tools for request in provider.requests] == [True, False, True, False]


async def test_hidden_turn_is_relocated_after_compaction(client, provider):
    await client.send_message("Hello")
    await client.send_message("More")
    compacted_count = len(client.history)
    provider.enqueue_replies(reply_with_image_call, "Red.")
    await client.send_message(b"square")
    del client.history[:compacted_count]
    client.history.insert(0, {"role": "user", "content": "A summary"})
    await client.send_message("Go on")
    assert provider.last_request.prompt.count("IT IS RED") == 1


async def test_overflow_in_tool_round_reaches_client(client, provider):
    provider.enqueue_replies(reply_with_image_call, make_error_reply(400, "prompt is too long"))
    client.add_message(b"square")
    async with client.post() as response:
        assert await response.content.readuntil(b"maximum context length")


@pytest.mark.parametrize("protocol", ["responses"])
async def test_openai_sdk_reads_all_rounds_as_one_response(client, gearbox, provider):
    provider.enqueue_replies(reply_with_image_call, ScriptedReply("Red.", id="second"))
    client.add_message(b"square")
    async with openai.AsyncOpenAI(base_url=f"{gearbox.url}/v1", api_key="any") as sdk_client:
        async with sdk_client.responses.stream(model="deepseek-v4-pro", input=client.history) as events:
            response = await events.get_final_response()
        assert response.output_text == "Let me look. Red."
        if provider.last_request.protocol == "responses":
            await sdk_client.responses.create(
                model="deepseek-v4-pro", input="Thanks", previous_response_id=response.id
            )
            assert provider.last_request.json["previous_response_id"] == "resp_second"
