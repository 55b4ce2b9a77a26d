from datetime import datetime

import pytest
from aiohttp import web

from proxy.config.schema import RouteOptions
from proxy.messages.parts import Usage
from proxy.pipeline.route import Route
from proxy.records.cost import compute_cost
from tests.support.replies import ScriptedReply

MILLION_OUTPUT = Usage(0, 0, 0, 10**6)


def make_upstream(provider, **options):
    return Route("default", RouteOptions(upstream={"provider": provider}, **options)).upstream


def make_step(usage, **fields):
    def reply(request):
        body = ScriptedReply("Hi", usage=(0, 0, 10**6)).body(request.protocol, request.json) | fields
        return web.json_response(body | {"usage": body["usage"] | usage})

    return reply


@pytest.mark.usefixtures("real_peak_hours")
@pytest.mark.parametrize(("day", "expected"), [("08", 1.2), ("09", 0.6), ("10", 0.6), ("11", 1.2)])
def test_deepseek_is_off_peak_at_weekends(day, expected):
    time = datetime.fromisoformat(f"2027-01-{day}T02:00Z").timestamp()
    assert compute_cost(MILLION_OUTPUT, make_upstream("deepseek"), "deepseek-flash", None, time) == expected


@pytest.mark.parametrize(
    ("model", "reply_model", "expected"),
    [
        ("claude-fable-5", "claude-opus-4-8", 25),
        ("my-alias", "claude-haiku-4-5-20251001", 5),
        ("claude-fable-5", "internal-deployment", 50),
        ("negotiated", "claude-opus-4-8", 7),
        ("my-alias", "internal-deployment", None),
    ],
)
def test_price_follows_the_reply_model_unless_configured(model, reply_model, expected):
    upstream = make_upstream(
        "anthropic", models={"negotiated": {"price": {"input": 1, "cached": 1, "output": 7}}}
    )
    assert compute_cost(MILLION_OUTPUT, upstream, model, reply_model, 0) == expected


@pytest.mark.parametrize(
    ("upstream", "model", "usage", "fields", "expected"),
    [
        ("anthropic", "claude-opus-5", {"speed": "fast"}, {}, 50),
        ("anthropic", "claude-opus-5", {"inference_geo": "us"}, {}, 27.5),
        ("anthropic", "claude-opus-5", {"server_tool_use": {"web_search_requests": 100}}, {}, 26),
        ("anthropic", "claude-opus-5", {"cache_creation": {"ephemeral_1h_input_tokens": 10**6}}, {}, 35),
        (
            "anthropic",
            "claude-opus-5",
            {"iterations": [{"type": "compaction", "input_tokens": 10**6, "output_tokens": 0}]},
            {},
            30,
        ),
        ("anthropic", "claude-opus-5", {}, {"model": "claude-haiku-4-5"}, 5),
        ("openai", "gpt-5.5", {}, {"service_tier": "priority"}, 75),
        ("openai", "gpt-5.5", {}, {"service_tier": "unlisted"}, None),
        ("openrouter", "vendor/model", {"cost": 0.125}, {}, 0.125),
    ],
)
async def test_recorded_cost_follows_the_reply(
    gearbox, provider, protocol, upstream, model, usage, fields, expected
):
    provider.enqueue_replies(make_step(usage, **fields))
    protocols = ["messages" if upstream == "anthropic" else "chat"]
    await gearbox.start(upstream={"provider": upstream, "model": model, "protocols": protocols})
    await gearbox.create_client(protocol, stream=False).send_message("Hello")
    (record,) = await gearbox.get_records()
    assert record["cost"] == pytest.approx(expected)


@pytest.mark.parametrize(("reply_fields", "expected"), [({}, 15), ({"service_tier": "default"}, 30)])
async def test_requested_tier_applies_unless_the_reply_names_one(gearbox, provider, reply_fields, expected):
    provider.enqueue_replies(make_step({}, **reply_fields))
    await gearbox.start(upstream={"provider": "openai"})
    request = {"model": "gpt-5.5", "service_tier": "flex", "messages": [{"role": "user", "content": "Hello"}]}
    async with gearbox.http.post(f"{gearbox.url}/v1/chat/completions", json=request) as response:
        await response.read()
    (record,) = await gearbox.get_records()
    assert record["cost"] == pytest.approx(expected)
