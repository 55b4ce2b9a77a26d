"""Usage in the shapes that providers send, as recorded and as a translated client receives it."""

import json

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages.parts import Usage
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.exact_json import decode_json, encode_json
from tests.support.provider import send_stream
from tests.support.replies import ScriptedReply


def parse_usage(protocol, *bodies):
    accumulator = PROTOCOLS[protocol].usage_accumulator_type()
    for body in bodies:
        accumulator.add_body(decode_json(encode_json(body)))
    return accumulator.build_usage()


def make_chat_usage(prompt, completion, **fields):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **fields}


CACHED = {"prompt_tokens_details": {"cached_tokens": 900}}
# Each reports 100 fresh, 900 cached and 20 output tokens.
CHAT_SHAPES = {
    "gemini": {"usage": make_chat_usage(1000, 5, total_tokens=1020, **CACHED)},
    "mistral": {"usage": make_chat_usage(1000, 20, num_cached_tokens=900)},
    "groq": {"x_groq": {"id": "req_1", "usage": make_chat_usage(1000, 20, **CACHED)}},
    "floats": {"usage": make_chat_usage(1000.0, 20.0, prompt_cache_hit_tokens=900.0)},
    "cache-excluded": {"usage": make_chat_usage(100, 20, total_tokens=1020, cache_read_input_tokens=900)},
    "openrouter-overlap": {
        "usage": make_chat_usage(
            1000, 20, prompt_tokens_details={"cached_tokens": 900, "cache_write_tokens": 900}
        )
    },
}


def make_chat_step(fields):
    async def reply(request):
        if not request.json.get("stream"):
            return web.json_response(ScriptedReply("Hi", usage=None).body("chat", request.json) | fields)
        chunk = {"id": "c", "choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}
        return await send_stream(
            request, [f"data: {json.dumps(chunk | fields)}\n\ndata: [DONE]\n\n".encode()]
        )

    return reply


@pytest.mark.parametrize("shape", CHAT_SHAPES)
@pytest.mark.parametrize("client", ["messages", "responses"])
async def test_record_and_translated_reply_have_the_same_counts(gearbox, provider, client, streamed, shape):
    provider.enqueue_replies(make_chat_step(CHAT_SHAPES[shape]))
    await gearbox.start(upstream={"provider": None, "protocols": ["chat"]})
    reply = await gearbox.create_client(client, stream=streamed).send_message("Hello")
    (record,) = await gearbox.get_records()
    usage = parse_usage(client, {"usage": reply.usage})
    assert (record["fresh_tokens"], record["cached_tokens"], record["output_tokens"]) == (100, 900, 20)
    assert (usage.prompt_tokens, usage.cached, usage.output) == (1000, 900, 20)


def test_thinking_counted_only_in_the_total_is_reasoning():
    assert parse_usage("chat", CHAT_SHAPES["gemini"]).reasoning == 15


def test_disjoint_cache_read_and_write_are_kept():
    details = {"cached_tokens": 400, "cache_write_tokens": 400}
    usage = parse_usage("chat", {"usage": make_chat_usage(1000, 20, prompt_tokens_details=details)})
    assert usage == Usage(200, 400, 400, 20)


def test_later_zero_does_not_replace_a_count():
    start = {"input_tokens": 100, "cache_creation": {"ephemeral_1h_input_tokens": 50}, "output_tokens": 1}
    end = {"input_tokens": 0, "cache_creation": {"ephemeral_1h_input_tokens": 0}, "output_tokens": 20}
    assert parse_usage("messages", {"usage": start}, {"usage": end}) == Usage(100, None, 50, 20, 50)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0.25, "is_byok": True}, None),
        ({"cost": 0}, 0),
        ({"cost": -1}, None),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
    ],
)
def test_reported_cost_is_parsed(protocol, fields, expected):
    assert parse_usage(protocol, {"usage": fields}).reported_cost == expected


counts = st.integers(0, 10**6)
protocols = st.sampled_from(["messages", "chat", "responses"])
keys = st.sampled_from(
    [
        *("prompt_tokens", "completion_tokens", "total_tokens", "input_tokens", "output_tokens", "cost"),
        *("prompt_tokens_details", "cached_tokens", "cache_write_tokens", "cache_creation_input_tokens"),
        *("iterations", "type", "service_tier"),
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 50) | st.floats() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(keys, children, max_size=3),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None)
@given(protocols, st.builds(Usage, counts, counts, counts, counts))
def test_written_usage_parses_to_the_same_counts(protocol, usage):
    assert (
        parse_usage(protocol, {"usage": PROTOCOLS[protocol].usage_accumulator_type.encode_usage(usage)})
        == usage
    )


@settings(derandomize=True, deadline=None)
@given(protocols, st.dictionaries(keys, values))
def test_malformed_usage_yields_no_negative_count(protocol, fields):
    usage = parse_usage(protocol, {"usage": fields}) or Usage()
    assert min(count or 0 for count in (usage.fresh, usage.cached, usage.written, usage.output)) >= 0
