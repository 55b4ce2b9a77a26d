"""Opaque reasoning state goes out to a client of another protocol, and comes back as the provider made it."""

import pytest

from proxy.messages.quirks import Quirks
from proxy.protocols.translation import Translator
from tests.protocols.replies import (
    ReplyContent,
    assemble_with_sdk,
    get_history_items,
    make_call_chunk,
    make_chunk,
    make_provider_reply,
    translate_events,
)

CONTENT = ReplyContent("Hmm 它", "Running", [("a", "bash", {"x": 1})])
SIGNED = Quirks(signed_thinking=True)


def run_round_trip(client, upstream, events, quirks=SIGNED):
    history = get_history_items(client, assemble_with_sdk(client, translate_events(client, upstream, events)))
    return Translator(client, upstream, quirks).translate_messages(history)


@pytest.mark.parametrize("client", ["chat", "responses"])
@pytest.mark.parametrize("quirks", [SIGNED, Quirks(reasoning_required=True)])
def test_anthropic_signature_round_trips(client, quirks):
    body, events = make_provider_reply("messages", CONTENT)
    assert run_round_trip(client, "messages", events, quirks) == [
        {"role": "assistant", "content": body["content"]}
    ]


@pytest.mark.parametrize("client", ["chat", "responses"])
def test_empty_and_redacted_thinking_blocks_round_trip(client):
    content = [
        {"type": "thinking", "thinking": "One", "signature": "s1"},
        {"type": "redacted_thinking", "data": "hidden"},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "thinking", "thinking": "Two", "signature": "s3"},
        {"type": "text", "text": "Done"},
    ]
    translator = Translator(client, "messages", SIGNED)
    history = get_history_items(
        client, translator.translate_reply({"content": content, "stop_reason": "end_turn"})
    )
    assert translator.translate_messages(history) == [{"role": "assistant", "content": content}]


@pytest.mark.parametrize("client", ["messages", "chat"])
def test_encrypted_reasoning_comes_from_done_event(client):
    body, events = make_provider_reply("responses", CONTENT)
    reasoning, message, call = run_round_trip(client, "responses", events)
    assert reasoning == body["output"][0]
    assert (message["content"], call["call_id"]) == ("Running", "a")


def test_trailing_reasoning_is_not_replayed():
    assert (
        run_round_trip(
            "messages",
            "responses",
            make_provider_reply("responses", ReplyContent("Hmm", is_truncated=True))[1],
        )
        == []
    )


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_gemini_thought_signature_round_trips(client):
    extra = {"google": {"thought_signature": "abc"}}
    events = [
        make_call_chunk(None, "a", "f", "{}", extra_content=extra),
        make_call_chunk(None, "b", "f", "{}"),
        make_chunk("stop"),
    ]
    [message] = run_round_trip(client, "chat", events, Quirks(call_signatures=True))
    assert [call.get("extra_content") for call in message["tool_calls"]] == [extra, None]
    assert "reasoning_content" not in message


def test_unsigned_call_gets_gemini_placeholder_signature():
    [message] = run_round_trip(
        "messages", "chat", make_provider_reply("chat", CONTENT)[1], Quirks(call_signatures=True)
    )
    assert message["tool_calls"][0]["extra_content"]["google"] == {
        "thought_signature": "skip_thought_signature_validator"
    }


@pytest.mark.parametrize("client", ["messages", "responses"])
@pytest.mark.parametrize("late", [False, True])
def test_openrouter_detail_fragments_are_joined(client, late):
    detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    encrypted = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    thinking = [
        make_chunk(reasoning="Hm", reasoning_details=[detail | {"text": "Hm"}]),
        make_chunk(reasoning_details=[detail | {"text": "m"}]),
    ]
    ending = [
        make_chunk(reasoning_details=[detail | {"signature": "sig"}, encrypted]),
        make_call_chunk(0, "a", "f", "{}"),
    ]
    events = [*thinking, *(ending[::-1] if late else ending), make_chunk("tool_calls")]
    [message] = run_round_trip(client, "chat", events, Quirks(reasoning_field="reasoning"))
    assert message["reasoning_details"] == [detail | {"text": "Hmm", "signature": "sig"}, encrypted]
    assert message["reasoning"] == "Hmm"


def test_reasoning_state_is_not_sent_to_another_protocol():
    history = get_history_items(
        "chat",
        Translator("chat", "responses", SIGNED).translate_reply(make_provider_reply("responses", CONTENT)[0]),
    )
    [message] = Translator("chat", "messages", SIGNED).translate_messages(history)
    assert [block["type"] for block in message["content"]] == ["text", "tool_use"]


@pytest.mark.parametrize(
    "encoded_state", ["gearbox:messages:???", "gearbox:messages:WzFd", "gearbox:messages:它", "gAAAAforeign"]
)
def test_invalid_reasoning_state_becomes_unsigned_thinking(encoded_state):
    history = [
        {
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": "Hmm"}],
            "encrypted_content": encoded_state,
        },
        {"role": "assistant", "content": "Hi"},
    ]
    text = {"type": "text", "text": "Hi"}
    assert Translator("responses", "messages", SIGNED).translate_messages(history)[0]["content"] == [text]
    unsigned = {"type": "thinking", "thinking": "Hmm", "signature": ""}
    assert Translator("responses", "messages", Quirks()).translate_messages(history)[0]["content"] == [
        unsigned,
        text,
    ]
