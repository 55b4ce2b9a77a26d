"""Checks that the decisions cover the SDKs, and that the translator behaves as each one says."""

import json

import pytest

from proxy.messages.quirks import Quirks
from proxy.protocols.change_report import collect_changes
from proxy.protocols.decisions import UNLISTED_DECISIONS, index_decisions, load_decisions
from proxy.protocols.flattening.tool_map import ToolMap
from proxy.protocols.translation import Translator
from proxy.utils.errors import RequestError, UpstreamReplyError
from scripts import translation_reference
from tests.protocols.replies import PAIRS, ReplyContent, feed_events, make_provider_reply, open_stream
from tests.support.sdk_members import list_sdk_members

each_pair = pytest.mark.parametrize(("source", "target"), PAIRS)
SAMPLE = "sample-value"
HINTS = {
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
}
SCHEMA_FORMAT = {"type": "json_schema", "schema": {"title": SAMPLE}}
FIELD_VALUES = {
    "output_config": {"format": SCHEMA_FORMAT},
    "output_config.format": SCHEMA_FORMAT,
    "output_format": SCHEMA_FORMAT,
    "response_format": SCHEMA_FORMAT,
    "text": {"format": SCHEMA_FORMAT},
    "text.format": SCHEMA_FORMAT,
    "tool_choice": {"type": "function", "name": SAMPLE},
    "prompt_cache_options": {"ttl": SAMPLE},
    "parallel_tool_calls": False,
    "stop_sequences": [SAMPLE],
}
# The serializer or the reply encoder maps these. Tests of effort, cache markers and replies cover them.
SERIALIZER_FIELDS = ("messages", "input", "tools", "cache_control", "stream_options", "output_config.effort")
EFFORT_PREFIXES = ("thinking", "reasoning", "enable_thinking")


def list_decisions(protocol, category, *actions):
    decisions = index_decisions(protocol, category).items()
    return [(name, decision) for name, decision in decisions if not actions or decision.action in actions]


def translate_field(source, target, name):
    """Return the upstream's fields as JSON text, and the reported changes."""
    value = FIELD_VALUES.get(name, SAMPLE)
    if (source, name) == ("messages", "tool_choice"):
        value = value | {"type": "tool"}
    parent, _, key = name.partition(".")
    translator = Translator(source, target, Quirks(accepted_hints=tuple(HINTS)))
    with collect_changes() as changes:
        translated = translator.translate_fields({parent: {key: value} if key else value}, [])
    return json.dumps(translated), changes


def make_block(name, decision):
    return {"type": name, "encrypted_content": "opaque-value", **dict.fromkeys(decision.text_fields, SAMPLE)}


def make_history_item(protocol, block):
    if block["type"].startswith("message."):
        return {"role": "assistant", "content": "Hi", block["type"].removeprefix("message."): block}
    return block if protocol == "responses" else {"role": "assistant", "content": [block]}


def translate_body(source, target, **changes):
    body = make_provider_reply(source, ReplyContent(text="Hi"))[0]
    if source == "chat":
        body["choices"][0] |= changes
    else:
        body |= changes
    return json.dumps(Translator(target, source, Quirks()).translate_reply(body))


@pytest.mark.parametrize("category", UNLISTED_DECISIONS)
def test_every_sdk_member_has_decision(protocol, category):
    members = list_sdk_members()[protocol][category]
    assert members, "The SDK's types have moved; update tests/support/sdk_members.py"
    assert members - index_decisions(protocol, category).keys() == set()


@pytest.mark.parametrize("category", UNLISTED_DECISIONS)
def test_no_member_has_two_decisions(protocol, category):
    names = [name for decision in load_decisions(protocol)[category] for name in decision.names]
    assert len(names) == len(set(names))


def test_reference_page_is_current():
    assert translation_reference.PAGE.read_text(encoding="utf-8") == translation_reference.generate_page()


@each_pair
def test_fields_follow_their_decisions(source, target):
    empty_request = json.dumps(Translator(source, target, Quirks()).translate_fields({}, []))
    for name, decision in list_decisions(source, "fields"):
        action = decision.get_action(target)
        if action == "refused":
            with pytest.raises(RequestError, match=f"`{name}`"):
                translate_field(source, target, name)
        elif action in ("dropped", "emulated"):
            assert translate_field(source, target, name) == (empty_request, [(action, name)])
        elif name not in SERIALIZER_FIELDS and not name.startswith(EFFORT_PREFIXES):
            assert translate_field(source, target, name)[0] != empty_request, name


@each_pair
def test_history_content_follows_its_decisions(source, target):
    unlisted = ("future_type", UNLISTED_DECISIONS["content"])
    for name, decision in [*list_decisions(source, "content", "replaced", "dropped", "refused"), unlisted]:
        history = [make_history_item(source, make_block(name, decision))]
        translator = Translator(source, target, Quirks())
        if decision.action == "refused":
            with pytest.raises(RequestError, match=name):
                translator.translate_messages(history)
            continue
        with collect_changes() as changes:
            text = json.dumps(translator.translate_messages(history))
        assert (decision.action, name) in changes
        assert (f"`{name}`" in text) == (decision.action == "replaced"), name
        assert (SAMPLE in text) == bool(decision.text_fields), name
        assert "opaque-value" not in text


@each_pair
def test_tools_follow_their_decisions(source, target):
    unlisted = ("future_type", UNLISTED_DECISIONS["tools"])
    for name, decision in [*list_decisions(source, "tools"), unlisted]:
        tool = {"type": name, "name": "sample", "execution": "client", "tools": [{"name": "member"}]}
        tool_map = ToolMap(source, target, "", [{"name": "read"}, tool | {"custom": {"name": "sample"}}])
        is_dropped = decision.action == "dropped"
        assert (("dropped", name) in tool_map.changes) == is_dropped, name
        assert (len(tool_map.functions) == 1) == is_dropped, name


@pytest.mark.parametrize(("source", "target"), [pair for pair in PAIRS if pair[0] != "chat"])
def test_reply_output_follows_its_decisions(source, target):
    unlisted = ("future_type", UNLISTED_DECISIONS["output"])
    for name, decision in [*list_decisions(source, "output", "replaced", "dropped", "refused"), unlisted]:
        output = {"content" if source == "messages" else "output": [make_block(name, decision)]}
        if decision.action == "refused":
            with pytest.raises(UpstreamReplyError, match=name):
                translate_body(source, target, **output)
            continue
        text = translate_body(source, target, **output)
        assert (f"`{name}`" in text) == (decision.action == "replaced"), name
        assert (SAMPLE in text) == bool(decision.text_fields), name


@each_pair
def test_dropped_events_produce_no_output(source, target):
    stream = open_stream(target, source)
    feed_events(stream, make_provider_reply(source, ReplyContent(text="Hi"))[1][:1])
    for name in ["future_type", *dict(list_decisions(source, "events", "dropped"))]:
        event = {"choices": [{"delta": {name: SAMPLE}}]} if source == "chat" else {"type": name}
        assert feed_events(stream, [event]) == []


@each_pair
def test_stop_reasons_follow_their_decisions(source, target):
    markers = {
        "length": {"messages": "max_tokens", "chat": '"length"', "responses": "max_output_tokens"},
        "filter": {"messages": "refusal", "chat": "content_filter", "responses": "content_filter"},
    }
    for name, decision in list_decisions(source, "stop_reasons"):
        changes = {{"messages": "stop_reason", "chat": "finish_reason", "responses": "status"}[source]: name}
        if decision.action == "refused":
            with pytest.raises(UpstreamReplyError, match=name):
                translate_body(source, target, **changes)
            continue
        if source == "responses" and name != "completed":
            changes = {"status": "incomplete", "incomplete_details": {"reason": name}}
        text = translate_body(source, target, **changes)
        for stop, marker in markers.items():
            assert (marker[target] in text) == (decision.stop == stop), name
