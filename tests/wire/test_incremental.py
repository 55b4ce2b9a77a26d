"""Tests that reusing the previous request never changes the result."""

import asyncio
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages.edits import CaptionImage, Edits, HideLine, InsertText
from proxy.messages.quirks import Quirks
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.wire import parser, serializer, splitter, transcript
from proxy.wire.caching import history
from proxy.wire.caching.plan import plan_markers
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View
from tests.support.client import ClientReply, FakeClient
from tests.support.replies import ScriptedCall, ScriptedReply, read_reply

protocols = st.sampled_from(list(PROTOCOLS))
texts = st.sampled_from(["a", "b", "/gear max\nrest", '"messages":[{', '}],"x":[{', "é😀\\", "\ud800", " "])
json_styles = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])
actions = st.lists(
    st.tuples(
        st.sampled_from(
            ["text", "text", "call", "call", "image", "edit", "truncate", "fork", "mark", "note", "system"]
        ),
        texts,
        st.integers(0, 99),
    ),
    min_size=1,
    max_size=24,
)


def add_reply(client, reply):
    turn, _ = read_reply(client.protocol, json.dumps(reply.body(client.protocol, client.fields)).encode())
    client.history, client.last_reply = client.history + turn, ClientReply(200, {}, b"", turn, None)


def apply_action(client, action, text, number, branches):
    user_indexes = [
        position
        for position, message in enumerate(client.history)
        if message.get("role") == "user" and "tool_result" not in str(message)
    ]
    message_index = user_indexes[number % len(user_indexes)]
    if action in ("text", "image"):
        add_reply(client, ScriptedReply(text))
        client.add_message(text, *[str(number).encode()] * (action == "image"))
    elif action == "call":
        add_reply(
            client,
            ScriptedReply(
                calls=[ScriptedCall("bash", {"command": "ls"}) for _ in range(1 + number % 2)], thinking=text
            ),
        )
        client.add_tool_results(*[text] * len(client.last_reply.calls))
    elif action == "edit":
        client.history = [
            *client.history[:message_index],
            {"role": "user", "content": text},
            *client.history[message_index + 1 :],
        ]
    elif action == "truncate":
        branches.append(client.history)
        client.history = client.history[message_index:] if number % 2 else client.history[: message_index + 1]
    elif action == "fork" and branches:
        client.history = list(branches[number % len(branches)])
    elif action == "system":
        client.system = text
        client.history = [*client.history, {"role": "system", "content": "ab"[number % 2]}]


def encode_body(client, json_style, history_first, marked):
    body = json.loads(json.dumps(client.body()))
    key = PROTOCOLS[client.protocol].history_field
    if marked and isinstance(content := body[key][-1].get("content"), list):
        content[-1]["cache_control"] = {"type": "ephemeral"}
    body["decoy"] = {key: [{"role": "user"}]}
    return json.dumps(
        {key: None, **body} if history_first else {"decoy": None, **body}, **json_style
    ).encode()


def serialize_with_edits(view, note_count, options):
    edits = Edits(
        system="RULES", markers=plan_markers(view, options.protocol) if options.quirks.cache_markers else None
    )
    edits.hides_unsigned_thinking, edits.foreign_thinking_end = (
        note_count % 2 == 1,
        min(note_count, view.message_count),
    )
    for user_text in view.humans():
        if user_text.position_hash % 3 < note_count % 3:
            edits.add(user_text.message, InsertText(user_text.block, "NOTE"))
    for user_text in view.command_texts:
        edits.add(user_text.message, HideLine(user_text.block))
    for image in view.images:
        edits.add(image.message, CaptionImage(image.digest, image.id))
    return b"".join(serializer.serialize_request(view, edits, options, []))


def get_index(view):
    fields = [
        "messages",
        "prefix_hashes",
        "step_starts",
        "user_texts",
        "command_texts",
        "images",
        "special_messages",
        "markers",
        "unsigned_thinking",
    ]
    return [view.fields.raw, *(getattr(view.transcript, name) for name in fields)]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=200)
@given(protocols, protocols, json_styles, st.booleans(), actions, st.booleans())
def test_cached_result_equals_uncached_result(
    protocol, upstream, json_style, history_first, actions, cache_markers
):
    async def run_actions():
        client, parse_cache, branches, note_count = FakeClient(None, protocol), ParseCache(), [], 0
        options = serializer.SerializeOptions(
            upstream,
            Quirks(lone_surrogates=False, cache_markers=cache_markers),
            "m",
            "low",
            upstream,
            None,
            False,
            (),
        )
        client.add_message("Hello")
        for action, text, number in actions:
            apply_action(client, action, text, number, branches)
            note_count += action == "note"
            data = encode_body(client, json_style, history_first, marked=action == "mark")
            size = 7 + number * 5
            chunks = [data[start : start + size] for start in range(0, len(data), size)]
            with patch.object(splitter, "WINDOW_BYTES", 16 + number):
                reused = await View.read(parse_cache, PROTOCOLS[protocol], ChunkedBytes(*chunks), {})
            fresh = await View.read(ParseCache(), PROTOCOLS[protocol], ChunkedBytes(data), {})
            assert get_index(reused) == get_index(fresh)
            result = serialize_with_edits(reused, note_count, options)
            assert result == serialize_with_edits(fresh, note_count, options)
            assert result.count(b'"cache_control"') <= 4
            assert json.loads(result)["decoy"] == json.loads(data)["decoy"]

    asyncio.run(run_actions())


@pytest.mark.parametrize("markers", ["unsupported", "kept", "added"])
async def test_step_parses_only_new_messages(protocol, monkeypatch, markers):
    client, parse_cache, parsed = FakeClient(None, protocol), ParseCache(), []
    options = serializer.SerializeOptions(
        "chat", Quirks(cache_markers=markers != "unsupported"), "m", "low", "chat", None, False, ()
    )
    decode = transcript.parse_message
    monkeypatch.setattr(
        transcript,
        "parse_message",
        lambda data, *arguments: parsed.append(bytes(data)) or decode(data, *arguments),
    )
    for module in (history, parser):
        monkeypatch.setattr(module, "parse_message", transcript.parse_message)
    client.add_message("Hello", b"image")
    for step in range(60):
        apply_action(client, "call", f"step {step}.", 0, [])
        parsed.clear()
        serialize_with_edits(
            await View.read(
                parse_cache,
                PROTOCOLS[protocol],
                ChunkedBytes(encode_body(client, {}, False, markers != "added")),
                {},
            ),
            0,
            options,
        )
    assert b"step 59." in b"".join(parsed)
    assert len(parsed) < 20
    assert not [data for data in parsed if b"step 55." in data or b"Hello" in data]


async def test_parse_cache_size_is_bounded():
    parse_cache = ParseCache(max_bytes=100_000)
    for number in range(50):
        body = {"messages": [{"role": "user", "content": f"{number}" * 5000}]}
        await parse_cache.parse(PROTOCOLS["chat"], ChunkedBytes(json.dumps(body).encode()))
    assert 0 < sum(cached.body.size for cached in parse_cache._entries) <= 100_000


async def test_prefix_hash_distinguishes_number_formats():
    numbers = b"1", b"1.0", b"1.00", b'"1.0"', b"[1.5,25.0]", b"[1.52,5.0]", b"%d" % 2**70, b"%d" % 2**71
    prefix_hashes = set()
    for number in numbers:
        body = ChunkedBytes(b'{"messages":[{"role":"user","content":"a","n":%b}]}' % number)
        prefix_hashes.update((await ParseCache().parse(PROTOCOLS["chat"], body)).prefix_hashes)
    assert len(prefix_hashes) == len(numbers)


@pytest.mark.parametrize("added_fields", [{}, {"tools": [{"name": "a"}]}, {"input": [{}], "n": [{}]}])
async def test_equal_suffix_hides_no_added_field(added_fields):
    cache, message = ParseCache(), {"role": "user", "content": "a"}
    for message_count, fields in ((4, {}), (6, added_fields)):
        body = json.dumps({"messages": [message] * message_count, **fields, "model": "m"}).encode()
        result = await cache.parse(PROTOCOLS["chat"], ChunkedBytes(body))
    assert len(result.messages) == 6
    assert list(result.fields.raw) == ["messages", *added_fields, "model"]
