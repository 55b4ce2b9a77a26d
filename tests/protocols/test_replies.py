import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages.quirks import Quirks
from proxy.protocols.translation import Translator
from proxy.utils import exact_json
from proxy.utils.errors import UpstreamReplyError
from tests.protocols.replies import (
    PAIRS,
    ReplyContent,
    assemble_with_sdk,
    feed_events,
    make_call_chunk,
    make_chunk,
    make_provider_reply,
    open_stream,
    parse_client_body,
    translate_and_parse,
    translate_events,
)

each_pair = pytest.mark.parametrize(("client", "upstream"), PAIRS)
chat_clients = pytest.mark.parametrize("client", ["messages", "responses"])
FULL_CONTENT = ReplyContent(
    "Let me see", "Running 它", [("a", "bash", {"command": "ls"}), ("b", "read", {"path": "é"})]
)

texts = st.text('ab 它😀"\\{}\n', max_size=10)
arguments = st.dictionaries(
    texts, texts | st.integers() | st.dictionaries(texts, st.booleans(), max_size=2), max_size=3
)
calls = st.lists(st.tuples(st.sampled_from(["bash", "read"]), arguments), max_size=3).map(
    lambda entries: [(f"call_{number}", *call) for number, call in enumerate(entries)]
)
usage = st.tuples(st.integers(50, 99), st.integers(0, 50), st.integers(0, 9))
replies = st.builds(ReplyContent, texts, texts, calls, st.booleans(), usage)


@each_pair
@settings(derandomize=True, deadline=None, max_examples=40)
@given(content=replies, size=st.integers(1, 12), interleave=st.booleans())
def test_translation_preserves_reply_content(client, upstream, content, size, interleave):
    body, events = make_provider_reply(upstream, content, size, interleave)
    assert parse_client_body(client, Translator(client, upstream, Quirks()).translate_reply(body)) == content
    assert translate_and_parse(client, upstream, events) == content


@each_pair
def test_text_and_arguments_are_forwarded_without_buffering(client, upstream):
    stream = open_stream(client, upstream)
    _, events = make_provider_reply(
        upstream, ReplyContent(text="1§", calls=[("a", "f", {"x": "§"}), ("b", "f", {"y": "§"})]), size=1
    )
    outputs = [(event, feed_events(stream, [event])) for event in events]
    forwarded = ["'§'" in str(out) for event, out in outputs if "'§'" in str(event)]
    # Messages may still discard the calls, so a Responses client gets the second one after the stop reason.
    assert forwarded == [True, True, (client, upstream) != ("responses", "messages")]


@each_pair
def test_truncated_stream_never_finishes(client, upstream):
    _, events = make_provider_reply(upstream, FULL_CONTENT, size=8)
    # The stop reason precedes Chat's usage and Messages' `message_stop`.
    for length in range(len(events) - (upstream != "responses")):
        stream = open_stream(client, upstream)
        feed_events(stream, events[:length])
        with pytest.raises(UpstreamReplyError, match="ended before"):
            stream.close()
        assert not stream.is_finished


@each_pair
def test_done_event_finishes_reply_once(client, upstream):
    stream = open_stream(client, upstream)
    events = feed_events(stream, make_provider_reply(upstream, FULL_CONTENT)[1]) + stream.feed(b"[DONE]")
    assert stream.is_finished
    assert stream.feed(b"[DONE]") + stream.feed(b"more") + stream.close() == []
    assert parse_client_body(client, assemble_with_sdk(client, events)) == FULL_CONTENT


@each_pair
@pytest.mark.parametrize(
    "data", [b"<html>", b"[1]", b"null", b'{"type": 1, "choices": 1}', b'{"choi', b"\xff"]
)
def test_malformed_event_raises_reply_error(client, upstream, data):
    with pytest.raises(UpstreamReplyError):
        open_stream(client, upstream).feed(data)


@each_pair
@pytest.mark.parametrize(
    "body", [{}, {"error": {"message": "no"}}, {"choices": [{}], "content": [1], "output": [1]}]
)
def test_body_without_reply_raises_reply_error(client, upstream, body):
    with pytest.raises(UpstreamReplyError):
        Translator(client, upstream, Quirks()).translate_reply(body)


def mutate_value(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 5)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value = value.copy()
        value[key] = mutate_value(value[key], data)
        return value
    return data.draw(st.sampled_from([None, 7, "x", [], [7], {}, {"x": 7}]))


@each_pair
@settings(derandomize=True, deadline=None, max_examples=100)
@given(data=st.data())
def test_mutated_stream_finishes_fails_or_raises(client, upstream, data):
    _, events = make_provider_reply(upstream, FULL_CONTENT, size=20)
    position = data.draw(st.integers(0, len(events) - 1))
    events[position] = mutate_value(events[position], data)
    stream = open_stream(client, upstream)
    try:
        feed_events(stream, events)
        stream.close()
    except UpstreamReplyError:
        assert not stream.is_finished
    else:
        assert stream.is_finished != stream.has_failed


ERRORS = [
    ("chat", {"error": {"code": 502, "message": "Overloaded"}}),
    ("chat", {"error": "Overloaded"}),
    ("chat", {"choices": [{"finish_reason": "error", "error": {"message": "Overloaded"}}]}),
    ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
    ("responses", {"type": "error", "code": "server_error", "message": "Overloaded"}),
    ("responses", {"type": "response.failed", "response": {"error": {"code": "x", "message": "Overloaded"}}}),
]


@pytest.mark.parametrize(
    ("client", "upstream", "error"),
    [(*pair, error) for pair in PAIRS for name, error in ERRORS if name == pair[1]],
)
def test_error_event_is_translated(client, upstream, error):
    stream = open_stream(client, upstream)
    events = make_provider_reply(upstream, FULL_CONTENT)[1]
    feed_events(stream, events[:4])
    event, *following = feed_events(stream, [error, *events[4:]]) + stream.close()
    assert [item["type"] for item in following] == ["response.failed"] * (client == "responses")
    assert event["error"]["message"] in ("Overloaded (HTTP 502)", "Overloaded (HTTP 529)")
    assert event.get("type") == (None if client == "chat" else "error")
    assert (stream.has_failed, stream.is_finished) == (True, False)


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("context_length_exceeded", "invalid_request_error", "no"),
        ("insufficient_quota", "billing_error", "no"),
        (429, "rate_limit_error", "no (HTTP 429)"),
        ("x", "api_error", "no (HTTP 502)"),
    ],
)
def test_translated_error_keeps_its_code(code, kind, message):
    [event] = feed_events(open_stream("messages", "chat"), [{"error": {"code": code, "message": "no"}}])
    assert event["error"] == {"type": kind, "code": str(code), "message": message}


def test_insufficient_system_resource_is_failure():
    stream = open_stream("messages", "chat")
    events = feed_events(stream, [make_chunk(content="Hal"), make_chunk("insufficient_system_resource")])
    assert "insufficient_system_resource" in events[-1]["error"]["message"]
    assert stream.close() == []
    assert not stream.is_finished


X, Y = '{"x":1}', '{"y":2}'
FRAGMENTS = {
    "shared index": [(0, "a", "f", X[:3]), (0, None, None, X[3:]), (0, "b", "g", ""), (0, None, None, Y)],
    "no index": [(None, "a", "f", X[:3]), (None, None, None, X[3:]), (None, "b", "g", Y)],
    "interleaved by id": [
        (0, "a", "f", X[:3]),
        (0, "b", "g", Y[:3]),
        (0, "a", None, X[3:]),
        (0, "b", None, Y[3:]),
    ],
    "empty id and name later": [
        (0, "a", "f", ""),
        (0, "", "", X),
        (1, "b", "g", Y),
        (1, "", "", ""),
        (0, "", "", "\n"),
    ],
    "id and name repeated": [(0, "a", "f", X[:3]), (0, "a", "f", X[3:]), (0, "a", "f", ""), (1, "b", "g", Y)],
    "name repeated": [(0, "a", "f", X), (0, None, "f", ""), (1, "b", "g", Y)],
    "new id on every fragment": [(0, "a", "f", X[:3]), (0, "z", None, X[3:]), (1, "b", "g", Y)],
    "name or id late": [(0, "a", None, X[:3]), (0, None, "f", X[3:]), (1, None, "g", ""), (1, "b", None, Y)],
    "indexes with gaps": [(3, "a", "f", X), (7, "b", "g", Y), (8, "", "", "")],
    "objects as arguments": [(0, "a", "f", {"x": 1}), (1, "b", "g", {"y": 2})],
}


@chat_clients
@pytest.mark.parametrize("shape", FRAGMENTS)
def test_parallel_calls_are_separated_for_every_labelling(client, shape):
    events = [*(make_call_chunk(*row) for row in FRAGMENTS[shape]), make_chunk("stop")]
    assert translate_and_parse(client, "chat", events).calls == [("a", "f", {"x": 1}), ("b", "g", {"y": 2})]


@chat_clients
@pytest.mark.parametrize(
    "labels", [[(0, None), (0, None)], [(None, None), (None, None)], [(0, "a"), (1, "a")]]
)
def test_missing_and_repeated_ids_become_distinct(client, labels):
    events = [
        make_call_chunk(*labels[0], "f", X),
        make_call_chunk(*labels[1], "f", Y),
        make_chunk("tool_calls"),
    ]
    first, second = translate_and_parse(client, "chat", events).calls
    assert (first[1:], second[1:]) == (("f", {"x": 1}), ("f", {"y": 2}))
    assert len({first[0], second[0], ""}) == 3


@chat_clients
def test_interleaved_text_is_deferred_and_empty_arguments_become_object(client):
    events = [
        make_call_chunk(0, "a", "f", X[:3]),
        make_chunk(content="hi"),
        make_call_chunk(0, arguments=X[3:]),
        make_call_chunk(1, "b", "g"),
    ]
    content = translate_and_parse(client, "chat", [*events, make_chunk("tool_calls")])
    assert (content.text, content.calls) == ("hi", [("a", "f", {"x": 1}), ("b", "g", {})])


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([make_call_chunk(0, "a", "f", '{"x":')], "not a JSON object"),
        ([make_call_chunk(0, "a", None, X)], "without a name"),
        (
            [
                make_call_chunk(0, "a", "f", X),
                make_call_chunk(1, "b", "g", Y),
                make_call_chunk(0, arguments="more"),
            ],
            "had finished",
        ),
    ],
)
def test_invalid_call_raises_reply_error(events, cause):
    with pytest.raises(UpstreamReplyError, match=cause):
        translate_events("messages", "chat", [*events, make_chunk("tool_calls")])


def test_truncated_call_reports_output_limit():
    assert translate_and_parse(
        "messages", "chat", [make_call_chunk(0, "a", "f", '{"x":'), make_chunk("length")]
    ).is_truncated


@chat_clients
@pytest.mark.parametrize(
    "cached",
    [{"prompt_cache_hit_tokens": 6}, {"cached_tokens": 6}, {"prompt_tokens_details": {"cached_tokens": 6}}],
)
@pytest.mark.parametrize("position", ["finish", "choice", "after"])
def test_usage_is_read_from_every_position(client, cached, position):
    usage = {
        "usage": {"prompt_tokens": 10, "completion_tokens": 2, "completion_tokens_details": None, **cached}
    }
    final_events = {
        "finish": [make_chunk("stop") | usage],
        "choice": [{"choices": [{"finish_reason": "stop", **usage}]}],
        "after": [make_chunk("stop") | {"usage": None}, usage],
    }
    assert translate_and_parse(client, "chat", [make_chunk(content="hi"), *final_events[position]]).usage == (
        10,
        6,
        2,
    )


def test_unknown_usage_is_null_except_where_messages_forbids_it():
    events = [make_chunk(content="hi"), make_chunk("stop")]
    assert translate_and_parse("responses", "chat", events).usage is None
    assert translate_and_parse("messages", "chat", events).usage == (0, 0, 0)


def test_cache_writes_are_counted_once():
    body = make_provider_reply("messages", FULL_CONTENT)[0]
    body["usage"]["cache_creation_input_tokens"] = 5
    chat = Translator("chat", "messages", Quirks()).translate_reply(body)
    assert chat["usage"]["prompt_tokens"] == 105
    assert Translator("messages", "chat", Quirks()).translate_reply(chat)["usage"] == body["usage"]


def test_usage_chunk_requires_include_usage():
    stream = Translator("chat", "messages", Quirks()).create_stream_translator({"model": "asked"})
    assert all(
        event["choices"] for event in feed_events(stream, make_provider_reply("messages", FULL_CONTENT)[1])
    )


def test_missing_model_defaults_to_requested_model():
    events = [{"choices": [], "id": ""}, {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}]
    assert assemble_with_sdk("messages", translate_events("messages", "chat", events))["model"] == "asked"


def test_content_filter_stop_is_translated():
    events = [make_chunk(refusal="No."), make_chunk("content_filter")]
    message = assemble_with_sdk("messages", translate_events("messages", "chat", events))
    assert (message["content"][0]["text"], message["stop_details"]) == ("No.", {"type": "refusal"})
    response = assemble_with_sdk("responses", translate_events("responses", "chat", events))
    assert response["incomplete_details"] == {"reason": "content_filter"}
    chat = Translator("chat", "messages", Quirks()).translate_reply({"content": [], "stop_reason": "refusal"})
    assert chat["choices"][0]["finish_reason"] == "content_filter"


def test_lone_surrogate_is_replaced():
    assert (
        translate_and_parse(
            "messages", "chat", [make_chunk(content="a\ud800 😀 \\ud800"), make_chunk("stop")]
        ).text
        == "a\ufffd 😀 \\ud800"
    )


def test_float_timestamp_and_counts_become_integers():
    body = exact_json.decode_json(
        b'{"created_at":17.0,"output":[],"usage":{"input_tokens":3.0,"output_tokens":1}}'
    )
    reply = Translator("chat", "responses", Quirks()).translate_reply(body)
    assert (reply["created"], reply["usage"]["total_tokens"]) == (17, 4)


def test_numbers_in_arguments_stay_exact():
    arguments = '{"a":1.10,"b":1e400,"c":123456789012345678901234567890,"d":0.5}'
    message = {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}}]}
    reply = Translator("messages", "chat", Quirks()).translate_reply({"choices": [{"message": message}]})
    assert msgspec.json.encode(reply["content"][0]["input"]).decode() == arguments


@pytest.mark.parametrize("event_type", ["response.output_item.done", "response.completed"])
def test_responses_items_without_deltas_are_translated(event_type):
    _, events = make_provider_reply("responses", FULL_CONTENT)
    events = [events[0], *(event for event in events[:-1] if event["type"] == event_type), events[-1]]
    assert translate_and_parse("messages", "responses", events) == FULL_CONTENT


def test_summary_parts_are_separated():
    start, *_, end = make_provider_reply("responses", ReplyContent())[1]
    events = [
        {"type": f"response.reasoning_summary_{kind}", "summary_index": index, "delta": text}
        for index, text in enumerate("AB")
        for kind in ("part.added", "text.delta")
    ]
    assert translate_and_parse("messages", "responses", [start, *events, end]).thinking == "A\n\nB"
