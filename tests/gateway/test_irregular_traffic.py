"""Requests that only a lenient provider accepts, and replies of servers that deviate from their protocol."""

import base64
import json

import pytest

from tests.gateway.test_normalization import CHAT_ONLY, post_body, reject_if
from tests.gateway.test_tool_flattening import CLAUDE, USER_MESSAGE, parse_events
from tests.policies.plans.builders import DSH_HEADERS
from tests.protocols.replies import make_call_chunk, make_chunk
from tests.protocols.test_translated_turns import make_stream_reply, read_response
from tests.support.claude import FakeClaude
from tests.support.client import BASH
from tests.support.images import encode_image, render_text_image
from tests.support.openai import FakeOpenAI
from tests.support.replies import make_tool_call

ARGUMENTS = '{"command": "ls"}'
CREATED = {"type": "response.created", "response": {"id": "resp_1"}}
COMPLETED = {"type": "response.completed", "response": {"id": "resp_1", "output": []}}


def make_item_event(phase, call_id="a"):
    item = {"type": "function_call", "call_id": call_id, "name": "bash", "arguments": ""}
    return {"type": f"response.output_item.{phase}", "output_index": 0, "item": item}


@pytest.fixture
async def post_to_claude(gearbox, provider):
    claude = FakeClaude(provider)
    await gearbox.start(upstream=CLAUDE)

    async def post(protocol, **fields):
        status, text = await post_body(gearbox, protocol, {"model": "m", **fields})
        assert status == 200, text
        return claude.accepted[-1].body

    return post


@pytest.fixture(params=["messages", "chat"])
async def send_responses_events(request, gearbox, provider):
    client = (await gearbox.start(upstream={"protocols": ["responses"]})).create_client(request.param)

    def send(*events):
        provider.default = make_stream_reply(events)
        return client.send_message("Hi")

    return send


def make_image_messages(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize("declared_type", ["image/jpg", "image/png", "application/octet-stream"])
@pytest.mark.parametrize("image_format", ["JPEG", "GIF", "WEBP"])
async def test_media_type_follows_the_image_data(post_to_claude, declared_type, image_format):
    data = base64.b64encode(encode_image(render_text_image("a"), image_format)).decode()
    body = await post_to_claude("chat", messages=make_image_messages(f"data:{declared_type};base64,{data}"))
    assert body["messages"][0]["content"][0]["source"]["media_type"] == f"image/{image_format.lower()}"


async def test_rejected_image_url_becomes_a_placeholder(post_to_claude):
    body = await post_to_claude("chat", messages=make_image_messages("http://example.invalid/a.png"))
    assert "image was left out" in json.dumps(body)


async def test_instructions_without_input_are_accepted(post_to_claude):
    body = await post_to_claude("responses", instructions="Write a poem.", input=[])
    assert [message["role"] for message in body["messages"]] == ["user"]


async def test_output_format_without_schema_requests_json(post_to_claude):
    output_format = {"type": "json_schema", "json_schema": {"name": "result"}}
    body = await post_to_claude("chat", messages=[USER_MESSAGE], response_format=output_format)
    assert "JSON object" in body["system"]


@pytest.mark.parametrize("has_effort", [False, True])
async def test_default_effort_is_disabled_if_rejected_beside_tools(gearbox, provider, protocol, has_effort):
    server = FakeOpenAI(provider)
    await gearbox.start(upstream={"provider": "openai", "protocols": ["chat"], "model": "gpt-5.5"})
    client = gearbox.create_client(protocol, effort="high" if has_effort else None)
    await client.send_message("Hi")
    assert (await client.send_message("Continue")).text == "Done."
    assert len(server.rejections) == 1


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_forced_tool_is_emulated_if_thinking_cannot_be_disabled(gearbox, provider, protocol):
    claude = FakeClaude(provider)
    claude.add_replies(make_tool_call("bash", command="ls"))
    await gearbox.start(upstream={"provider": "anthropic"})
    client = gearbox.create_client(protocol, model="claude-future-9", effort="high")
    client.fields["tool_choice"] = "required"
    assert [call.name for call in (await client.send_message("Hi")).calls] == ["bash"]
    assert claude.accepted[-1].body["thinking"]["type"] == "adaptive"


async def test_schema_gets_properties_after_a_rejection(gearbox, provider, protocol):
    provider.default = reject_if(
        "Invalid schema for function 'save': In context=(), object schema missing properties.",
        lambda request: "properties" not in request.text,
    )
    client = (await gearbox.start(upstream=CHAT_ONLY)).create_client(
        protocol, tools={"save": {"type": "object"}}
    )
    assert (await client.send_message("Hi")).text == "Done."


@pytest.mark.parametrize("has_item_done", [False, True])
async def test_arguments_in_done_event_are_delivered(send_responses_events, has_item_done):
    done = {"type": "response.function_call_arguments.done", "arguments": ARGUMENTS}
    ending = [make_item_event("done")] * has_item_done
    reply = await send_responses_events(CREATED, make_item_event("added"), done, *ending, COMPLETED)
    assert [call.arguments for call in reply.calls] == [{"command": "ls"}]


async def test_stream_without_created_event_is_translated(send_responses_events):
    reply = await send_responses_events({"type": "response.output_text.delta", "delta": "Hello"}, COMPLETED)
    assert reply.text == "Hello"


async def test_calls_may_share_an_output_index(send_responses_events):
    delta = {"type": "response.function_call_arguments.delta", "delta": ARGUMENTS}
    events = [
        event
        for call_id in "ab"
        for event in (make_item_event("added", call_id), delta, make_item_event("done", call_id))
    ]
    reply = await send_responses_events(CREATED, *events, COMPLETED)
    assert [call.id for call in reply.calls] == ["a", "b"]


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        (["nu", "ll"], {}),
        (list(json.dumps(ARGUMENTS)), {"command": "ls"}),
        (["{}", *ARGUMENTS], {"command": "ls"}),
    ],
)
async def test_wrapped_arguments_become_an_object(gearbox, provider, protocol, streamed, fragments, expected):
    chunks = [make_call_chunk(0, arguments=fragment) for fragment in fragments]
    provider.default = make_stream_reply([make_call_chunk(0, "a", "bash"), *chunks, make_chunk("tool_calls")])
    client = (await gearbox.start(upstream=CHAT_ONLY)).create_client(protocol, stream=streamed)
    assert [call.arguments for call in (await client.send_message("Hi")).calls] == [expected]


async def test_namespace_member_is_not_an_internal_tool(gearbox, provider, streamed):
    await gearbox.start(plans={"mode": "on"}, upstream={"protocols": ["chat"]})
    client = gearbox.create_client("responses", tools={}, stream=streamed, headers=DSH_HEADERS)
    member = {"type": "function", "name": "plan_ahead", "parameters": BASH}
    client.fields["tools"] = [
        member | {"name": "bash"},
        {"type": "namespace", "name": "mcp", "tools": [member]},
    ]
    provider.enqueue_replies(make_tool_call("mcp__plan_ahead", command="a"))
    reply = await client.send_message("Hi")
    assert "plan_ahead" in provider.last_request.tools
    assert [call.name for call in reply.calls] == ["plan_ahead"]


async def test_truncated_call_is_incomplete(gearbox, provider):
    chunks = [make_call_chunk(0, "a", "bash"), make_call_chunk(0, arguments='{"command": "l')]
    provider.default = make_stream_reply([*chunks, make_chunk("length")])
    _, text = await read_response((await gearbox.start(upstream=CHAT_ONLY)).create_client("responses"))
    assert parse_events(text)[-1]["response"]["output"][0]["status"] == "incomplete"
