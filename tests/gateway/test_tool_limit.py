"""A session with more tools than OpenAI's Chat API accepts keeps all of them."""

import re
from itertools import pairwise

import pytest

from tests.protocols.test_translated_turns import make_stream_reply, read_response
from tests.support.openai import FakeOpenAI
from tests.support.replies import ScriptedCall, ScriptedReply, make_tool_call

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = {f"tool_{index}": SCHEMA for index in range(140)}


@pytest.fixture
async def server(gearbox, provider):
    await gearbox.start(upstream={"provider": "openai", "protocols": ["chat"]})
    return FakeOpenAI(provider)


async def test_unlisted_tool_round_trips_across_restart(gearbox, provider, server, protocol, streamed):
    client = gearbox.create_client(protocol, model="gpt-4.1", tools=TOOLS, stream=streamed)
    dispatch = {"name": "tool_139", "arguments": {"path": "a"}}
    server.add_replies(
        ScriptedReply(calls=[ScriptedCall("call_unlisted_tool", dispatch)]), make_tool_call("tool_0")
    )
    reply = await client.send_message("Start")
    assert [(call.name, call.arguments) for call in reply.calls] == [("tool_139", {"path": "a"})]
    assert reply.applied["unlisted-tools"] == "13"
    assert "tool_139" in provider.last_request.text
    assert (await client.send_tool_results("ok")).calls[0].name == "tool_0"
    await gearbox.restart()
    assert (await client.send_tool_results("ok")).status == 200
    calls = [call for message in provider.last_request.history for call in message.get("tool_calls", ())]
    assert [call["function"]["name"] for call in calls] == ["call_unlisted_tool", "tool_0"]
    assert len(server.rejections) == 1
    for earlier, later in pairwise(provider.requests[1:]):
        assert later.json["tools"] == earlier.json["tools"]
        assert later.history[: len(earlier.history)] == earlier.history


async def test_forced_tool_is_listed(gearbox, provider, server):
    client = gearbox.create_client("chat", model="gpt-4.1", tools=TOOLS)
    client.fields["tool_choice"] = {"type": "function", "function": {"name": "tool_139"}}
    server.add_replies(make_tool_call("tool_139"))
    assert (await client.send_message("Start")).status == 200
    assert "tool_139" in provider.last_request.tools


async def test_buffered_call_survives_missing_finish_reason(gearbox, provider, server):
    client = gearbox.create_client("chat", model="gpt-4.1", tools=TOOLS)
    await client.send_message("Start")
    events = ScriptedReply(calls=[ScriptedCall("tool_0", {})]).events("chat", {"model": "m"})
    provider.default = make_stream_reply(
        [re.sub(rb'(?<="finish_reason":) ?"\w+"', b"null", event) for event in events]
    )
    _, text = await read_response(client)
    assert '"tool_0"' in text.partition("[DONE]")[0]
