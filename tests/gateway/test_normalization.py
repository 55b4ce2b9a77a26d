"""A request that is valid for the client becomes valid for the provider, and the prompt only grows."""

import json
import re

import pytest

from tests.protocols.test_strict_acceptance import draw_examples
from tests.support.claude import FakeClaude
from tests.support.conversations import generate_conversations
from tests.support.openai import FakeChatServer, FakeOpenAI
from tests.support.provider import PATHS, make_error_reply
from tests.support.real_clients import ClaudeCode
from tests.support.replies import ScriptedCall, ScriptedReply

HEADERS = {
    "authorization": "Bearer dummy",
    "x-api-key": "dummy",
    "anthropic-version": "2023-06-01",
    "x-gearbox-session": "s1",
}
CHAT_ONLY = {"provider": None, "protocols": ["chat"]}
FORCED_CHOICES = {
    "messages": {"type": "tool", "name": "bash"},
    "chat": {"type": "function", "function": {"name": "bash"}},
    "responses": {"type": "function", "name": "bash"},
}


def make_call_reply(call_id="call_1"):
    return ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"}, id=call_id)])


def list_call_ids(request):
    return [call["id"] for message in request.json["messages"] for call in message.get("tool_calls", ())]


def reject_if(message, predicate):
    return lambda request: make_error_reply(400, message)(request) if predicate(request) else "Done."


async def post_body(gearbox, protocol, body):
    async with gearbox.http.post(
        f"{gearbox.url}/v1{PATHS[protocol]}", json=body, headers=HEADERS
    ) as response:
        return response.status, await response.text()


@pytest.mark.parametrize("protocol", ["messages", "responses"])
async def test_reused_call_id_is_unique_for_the_client(gearbox, provider, protocol):
    client = (await gearbox.start(upstream=CHAT_ONLY)).create_client(protocol)
    provider.default = make_call_reply("Bash:0")
    await client.send_message("Hello")
    await client.send_tool_results("a")
    await gearbox.restart()
    await client.send_tool_results("b")
    assert len(set(re.findall(r"Bash:0|call_\w{32}", json.dumps(client.history)))) == 3


async def test_short_call_ids_are_used_after_a_rejection(gearbox, provider):
    client = (await gearbox.start(upstream=CHAT_ONLY)).create_client("messages")
    provider.enqueue_replies(make_call_reply("toolu_0123456789"))
    await client.send_message("Hello")
    provider.default = reject_if(
        "Tool call id was toolu_0123456789 but must be a-z, A-Z, 0-9, with a length of 9.",
        lambda request: not list_call_ids(request)[0].isalnum(),
    )
    assert (await client.send_tool_results("a")).text == "Done."
    assert len(list_call_ids(provider.last_request)[0]) == 9


@pytest.mark.parametrize(
    "feature", ["interrupted_call", "orphan_result", "repeated_id", "odd_id", "loose_schema", "empty_text"]
)
@pytest.mark.parametrize(
    ("protocol", "fake_type"), [("messages", FakeClaude), ("responses", FakeOpenAI), ("chat", FakeChatServer)]
)
async def test_untranslated_request_is_repaired_after_a_rejection(
    gearbox, provider, protocol, fake_type, feature
):
    fake = fake_type(provider)
    await gearbox.start(upstream={"provider": None})
    strategy = generate_conversations(protocol, required_features=[feature], max_features=0)
    for body in draw_examples(strategy, feature)[-1].requests:
        status, text = await post_body(gearbox, protocol, body)
        assert status == 200, text
    assert len(fake.rejections) <= 1


@pytest.mark.parametrize(
    ("message", "fields", "expected"),
    [
        ("context_management: Extra inputs are not permitted", {"context_management": {"edits": []}}, {}),
        ("Unsupported parameter: 'stop' is not supported with this model.", {"stop": ["a"]}, {}),
        ("Unknown parameter: 'extra.inner'.", {"extra": {"inner": 1, "other": 2}}, {"extra": {"other": 2}}),
        ("`temperature` is deprecated for this model.", {"temperature": 0.5}, {}),
    ],
)
async def test_named_field_is_omitted_for_the_session(gearbox, provider, protocol, message, fields, expected):
    [(name, value)] = fields.items()
    provider.default = reject_if(message, lambda request: request.json.get(name) == value)
    client = (await gearbox.start()).create_client(protocol, effort="high")
    client.fields |= fields
    await client.send_message("Hello")
    await gearbox.restart()
    assert name in (await client.send_message("Again")).applied["dropped"]
    assert provider.last_request.json.get(name) == expected.get(name)
    assert [request.effort for request in provider.requests] == ["high"] * 3


async def test_rejected_summary_keeps_the_effort(gearbox, provider):
    provider.default = reject_if(
        "Unknown parameter: 'reasoning.summary'.", lambda request: "summary" in request.text
    )
    await gearbox.start(upstream={"provider": None, "protocols": ["responses"]})
    await gearbox.create_client("chat", effort="high").send_message("Hello")
    assert provider.last_request.json["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize("name", ["response_format", "previous_response_id", "n"])
async def test_essential_field_is_never_omitted(gearbox, provider, name):
    provider.default = reject_if(f"Unknown parameter: '{name}'.", lambda request: name in request.json)
    client = (await gearbox.start()).create_client("chat")
    client.fields[name] = {"response_format": {"type": "json_object"}, "n": 2}.get(name, "resp_1")
    assert (await client.send_message("Hello")).status == 400


async def test_transient_rejection_changes_nothing(gearbox, provider, protocol):
    provider.enqueue_replies(make_error_reply(400, "Bad request"))
    client = (await gearbox.start(gear={"default": "max"})).create_client(protocol, effort="high")
    await client.send_message("Hello")
    await client.send_message("Again")
    assert [request.effort for request in provider.requests] == ["low"] * 3


async def test_thinking_is_disabled_for_a_forced_tool(gearbox, provider, protocol):
    provider.default = reject_if(
        "Thinking mode does not support this tool_choice", lambda request: request.effort == "high"
    )
    client = (await gearbox.start()).create_client(protocol, effort="high")
    client.fields["tool_choice"] = FORCED_CHOICES[protocol]
    assert (await client.send_message("Hello")).status == 200
    assert provider.last_request.json["tool_choice"] == FORCED_CHOICES[protocol]


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize(("second_reply", "status"), [(make_call_reply(), 200), ("More prose.", 502)])
async def test_emulated_forced_tool_never_yields_prose(gearbox, provider, second_reply, status, is_streamed):
    FakeClaude(provider).add_replies("Some prose.", second_reply)
    await gearbox.start(upstream={"provider": "anthropic", "model": "claude-opus-5-5"})
    body = {
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": {"name": "bash"}}],
        "tool_choice": FORCED_CHOICES["chat"],
        "stream": is_streamed,
    }
    actual_status, text = await post_body(gearbox, "chat", body)
    assert actual_status == status
    assert "prose" not in text


async def test_unsigned_call_gets_a_placeholder_signature(gearbox, provider):
    client = (await gearbox.start(upstream={"provider": "gemini"})).create_client("chat")
    provider.enqueue_replies(make_call_reply())
    await client.send_message("Hello")
    provider.default = reject_if(
        "Function call is missing a thought_signature in functionCall parts.",
        lambda request: "skip_thought_signature_validator" not in request.text,
    )
    assert (await client.send_tool_results("a")).text == "Done."


@pytest.mark.claude
@pytest.mark.slow
async def test_claude_code_runs_each_call_with_a_reused_id(gearbox, provider, tmp_path):
    server = FakeChatServer(provider)
    await gearbox.start(upstream={"provider": "vllm", "protocols": ["chat"]})
    client = ClaudeCode(tmp_path, gearbox.url)
    for name in ("first", "second"):
        (path := client.workspace / name).write_text(f"Content of {name}")
        server.add_replies(ScriptedReply(calls=[ScriptedCall("Read", {"file_path": str(path)}, id="Read:0")]))
    await client.run("Read both files")
    assert "Content of second" in server.accepted[-1].text
    assert server.rejections == []
