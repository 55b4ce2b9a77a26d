"""Relay, translation, internal tools and the record interpret the same provider reply in the same way."""

import json

import pytest
from aiohttp import web

from proxy.messages.parts import LocalReply, ToolCall, Usage
from proxy.protocols.registry import PROTOCOLS
from tests.protocols.replies import (
    ReplyContent,
    make_call_chunk,
    make_chunk,
    make_provider_reply,
    parse_client_body,
)
from tests.support.provider import send_stream


def encode_stream(upstream, events):
    adapter = PROTOCOLS[upstream]
    return b"".join(map(adapter.encode_event, events)) + adapter.stream_end


def parse_events(data):
    return [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]


@pytest.fixture
def send_request(gearbox, provider, protocol):
    """The function serves a body or a list of events, and returns the client's bytes and the record."""

    async def send(upstream, reply):
        is_streamed = isinstance(reply, list)
        data = encode_stream(upstream, reply) if is_streamed else json.dumps(reply).encode()
        provider.enqueue_replies(
            (lambda request: send_stream(request, [data]))
            if is_streamed
            else web.Response(body=data, content_type="application/json")
        )
        await gearbox.start(upstream={"provider": None, "protocols": [upstream]})
        client = gearbox.create_client(protocol, stream=is_streamed)
        client.add_message("Hello")
        async with client.post() as response:
            received = await response.read()
        if protocol == upstream:
            assert received == data
        (record,) = await gearbox.get_records()
        return received, record

    return send


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "error", "abort", "network_error"])
async def test_failure_finish_reason_is_recorded_as_failed(send_request, protocol, reason):
    data, record = await send_request("chat", [make_chunk(content="Hal"), make_chunk(reason)])
    assert record["outcome"] == "failed"
    event = parse_events(data)[-1]
    assert reason in (
        data.decode() if protocol == "chat" else event.get("response", event)["error"]["message"]
    )


@pytest.mark.parametrize(
    ("upstream", "body"),
    [
        (
            "chat",
            {"choices": [{"message": {"content": "Hal"}, "finish_reason": "insufficient_system_resource"}]},
        ),
        ("chat", {"choices": [{"message": {"content": "Hal"}, "error": {"message": "Overloaded"}}]}),
        ("responses", {"status": "failed", "output": []}),
        ("responses", {"status": "cancelled", "output": []}),
    ],
)
async def test_failure_in_unstreamed_reply_is_recorded_as_failed(send_request, upstream, body):
    _, record = await send_request(upstream, body)
    assert record["outcome"] == "failed"


@pytest.mark.parametrize("upstream", PROTOCOLS)
async def test_float_usage_is_recorded(send_request, upstream, streamed):
    body, events = make_provider_reply(
        upstream, ReplyContent(text="Hi", is_truncated=True, usage=(100.0, 60.0, 7.0))
    )
    _, record = await send_request(upstream, events if streamed else body)
    assert (record["fresh_tokens"], record["cached_tokens"], record["output_tokens"]) == (40, 60, 7)
    assert record["outcome"] == "ok"


UNLABELLED_CALLS = [
    make_call_chunk(None, None, "bash", '{"x":1}'),
    make_call_chunk(None, None, "bash", '{"y":2}'),
]


def list_calls(protocol, events):
    adapter = PROTOCOLS[protocol]
    turn = adapter.get_turn(adapter.assemble_reply(events))
    return [(call.name, call.arguments) for message in turn for call in adapter.get_calls(message)]


async def test_calls_without_id_or_index_stay_separate(send_request, protocol):
    data, record = await send_request("chat", [*UNLABELLED_CALLS, make_chunk("tool_calls")])
    assert list_calls(protocol, parse_events(data)) == [("bash", {"x": 1}), ("bash", {"y": 2})]
    assert record["outcome"] == "ok"


def test_round_merger_separates_calls_without_id_or_index():
    merger = PROTOCOLS["chat"].create_round_merger({"internal"})
    events = [make_call_chunk(None, None, "internal", "{}"), *UNLABELLED_CALLS]
    merged = [output for event in events for output in merger.feed(event)]
    assert list_calls("chat", merged) == [("bash", {"x": 1}), ("bash", {"y": 2})]


def test_local_reply_is_valid_for_official_client(protocol, streamed):
    adapter = PROTOCOLS[protocol]
    calls = (ToolCall("a", "bash", {"x": 1}),)
    body = adapter.encode_local_reply(LocalReply("1", "m", Usage(40, 60, 0, 7), "Hi", calls=calls))
    if streamed:
        body = adapter.assemble_reply(list(adapter.split_reply(body)))
    assert parse_client_body(protocol, body) == ReplyContent(text="Hi", calls=[("a", "bash", {"x": 1})])
