"""Failures, emulated fields and reports of translated turns, through a running Gearbox."""

import json

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.protocols.stop_sequences import StopSequenceFilter
from tests.protocols.replies import PAIRS, ReplyContent, make_call_chunk, make_chunk, make_provider_reply
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedReply

each_pair = pytest.mark.parametrize(("client_protocol", "upstream"), PAIRS)
URL = "https://example.com/page"


@pytest.fixture
def connect_client(gearbox):
    async def connect(client_protocol, upstream, provider_name="openai", **options):
        await gearbox.start(upstream={"provider": provider_name, "protocols": [upstream]})
        return gearbox.create_client(client_protocol, **{"model": "test-model", **options})

    return connect


def make_stream_reply(events, end="clean"):
    chunks = [
        event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode() for event in events
    ]
    return lambda request: send_stream(request, chunks, end)


async def read_response(client):
    client.add_message("Hi")
    async with client.post() as response:
        return response.status, await response.text()


async def test_replacement_is_reported_on_later_steps(connect_client, gearbox):
    client = await connect_client("messages", "chat")
    client.fields["safeguards"] = {"directory": "/home/user"}
    await client.send_message({"type": "future_type"}, "Hi")
    for _ in range(4):
        reply = await client.send_message("Continue")
    assert reply.applied["replaced"] == "future_type"
    assert reply.applied["dropped"] == "safeguards"
    assert (await gearbox.get_records())[-1]["applied"] == reply.applied


@pytest.mark.parametrize("client_protocol", ["messages", "chat"])
async def test_stop_sequence_is_emulated(connect_client, provider, client_protocol, streamed):
    client = await connect_client(client_protocol, "responses", stream=streamed)
    client.fields["stop" if client_protocol == "chat" else "stop_sequences"] = ["END"]
    provider.enqueue_replies("one END two")
    assert (await client.send_message("Hi")).text == "one "


@settings(derandomize=True)
@given(st.lists(st.text("ab", max_size=4)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_stop_filter_ignores_fragment_boundaries(fragments, sequences):
    split, whole = StopSequenceFilter(sequences), StopSequenceFilter(sequences)
    text = "".join(map(split.filter_text, fragments)) + split.flush_text()
    assert text == whole.filter_text("".join(fragments)) + whole.flush_text()
    assert not any(sequence in text for sequence in sequences)


async def test_json_object_is_requested_in_system_prompt(connect_client, provider):
    client = await connect_client("chat", "messages")
    client.fields["response_format"] = {"type": "json_object"}
    await client.send_message("Hi")
    assert "JSON object" in provider.last_request.system


async def test_summary_is_requested_from_claude(connect_client, provider):
    client = await connect_client("responses", "messages", "anthropic", model="claude-opus-4-8")
    client.fields["reasoning"] = {"effort": "high", "summary": "auto"}
    await client.send_message("Hi")
    assert provider.last_request.json["thinking"]["display"] == "summarized"


@pytest.mark.parametrize("client_protocol", ["messages", "chat"])
async def test_phase_returns_to_provider(connect_client, provider, client_protocol):
    client = await connect_client(client_protocol, "responses", stream=False)
    body = make_provider_reply("responses", ReplyContent(text="Hello"))[0]
    body["output"][-1]["phase"] = "final_answer"
    provider.enqueue_replies(lambda request: web.json_response(body))
    await client.send_message("Hi")
    await client.send_message("Continue")
    assert provider.last_request.history[-2]["phase"] == "final_answer"


@each_pair
async def test_citation_reaches_client(connect_client, provider, client_protocol, upstream, streamed):
    body = make_provider_reply(upstream, ReplyContent(text="Hello"))[0]
    citation = {"url": URL, "title": "Page"}
    if upstream == "messages":
        body["content"][-1]["citations"] = [citation]
    elif upstream == "chat":
        body["choices"][0]["message"]["annotations"] = [{"url_citation": citation}]
    else:
        body["output"][-1]["content"][0]["annotations"] = [citation]
    provider.enqueue_replies(lambda request: web.json_response(body))
    assert URL in (await read_response(await connect_client(client_protocol, upstream, stream=streamed)))[1]


@each_pair
async def test_unrequested_stream_is_assembled(connect_client, provider, client_protocol, upstream):
    client = await connect_client(client_protocol, upstream, stream=False)
    provider.enqueue_replies(
        lambda request: send_stream(request, ScriptedReply("Hello").events(upstream, request.json))
    )
    reply = await client.send_message("Hi")
    assert reply.headers["Content-Type"] == "application/json"
    assert reply.text == "Hello"


@pytest.mark.parametrize("upstream", ["messages", "chat", "responses"])
async def test_complete_stream_needs_no_end_marker(connect_client, gearbox, provider, protocol, upstream):
    events = make_provider_reply(upstream, ReplyContent(text="Hello"))[1]
    events = {"messages": events[:-1], "chat": events, "responses": [*events[:-1], b"data: [DONE]\n\n"]}
    provider.enqueue_replies(make_stream_reply(events[upstream]))
    await read_response(await connect_client(protocol, upstream))
    assert (await gearbox.get_records())[-1]["outcome"] == "ok"


@each_pair
@pytest.mark.parametrize("event_count", [0, 3])
async def test_malformed_stream_ends_with_error_event(
    connect_client, gearbox, provider, client_protocol, upstream, event_count
):
    events = make_provider_reply(upstream, ReplyContent(text="Hello, world"))[1]
    provider.enqueue_replies(make_stream_reply([*events[:event_count], b"data: <html>\n\n"]))
    _, text = await read_response(await connect_client(client_protocol, upstream))
    assert "reply is malformed" in text
    assert ("response.failed" in text) == (client_protocol == "responses")
    assert (await gearbox.get_records())[-1]["outcome"] == "failed"


async def test_relayed_stream_without_events_gets_error_event(connect_client, provider, protocol):
    provider.enqueue_replies(make_stream_reply([]))
    assert "ended before" in (await read_response(await connect_client(protocol, protocol)))[1]


@pytest.mark.parametrize("call_ids", ["a", "abc"])
async def test_discarded_call_is_not_completed(connect_client, provider, call_ids):
    calls = [(call_id, "bash", {"command": "ls"}) for call_id in call_ids]
    events = make_provider_reply("messages", ReplyContent(calls=calls))[1]
    events[-2]["delta"]["stop_reason"] = "schema_enforcement_failed"
    provider.enqueue_replies(make_stream_reply(events))
    _, text = await read_response(await connect_client("responses", "messages"))
    assert "schema_enforcement_failed" in text
    assert "response.output_item.done" not in text


@pytest.mark.parametrize("client_protocol", ["messages", "responses"])
async def test_error_code_and_param_survive(connect_client, provider, client_protocol):
    error = {"message": "No credit", "code": "insufficient_quota", "param": "model"}
    provider.enqueue_replies(make_error_reply(429, json.dumps({"error": error}).encode()))
    _, text = await read_response(await connect_client(client_protocol, "chat"))
    assert json.loads(text)["error"].items() >= error.items()


@pytest.mark.parametrize("second_fragment", ["sh", "bash"])
async def test_split_tool_name_is_joined(connect_client, provider, second_fragment):
    chunks = [make_call_chunk(0, "a", "ba"), make_call_chunk(0, None, second_fragment)]
    provider.enqueue_replies(
        make_stream_reply([*chunks, make_call_chunk(0, arguments="{}"), make_chunk("stop")])
    )
    reply = await (await connect_client("messages", "chat")).send_message("Hi")
    assert [call.name for call in reply.calls] == ["bash"]
