"""Claude gets thinking in its own dialect on the first attempt, and a valid value stays unchanged."""

import json

import pytest

ANTHROPIC, PLAIN_URL = {"provider": "anthropic"}, {"provider": None}
ADAPTIVE = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 32768}}
upstreams = pytest.mark.parametrize("upstream", [ANTHROPIC, PLAIN_URL], ids=["anthropic", "plain-url"])


def get_effort_fields(request):
    return {name: request.json[name] for name in ("thinking", "output_config") if name in request.json}


@upstreams
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-sonnet-4-6", ADAPTIVE),
        ("claude-opus-5-5", ADAPTIVE),
        ("claude-unlisted-9", ADAPTIVE),
        ("claude-haiku-4-5-20251001", BUDGET),
        ("claude-sonnet-4-20250514", BUDGET),
        ("claude-3-7-sonnet-latest", BUDGET),
    ],
)
async def test_thinking_without_budget_is_written_in_model_dialect(
    gearbox, provider, upstream, model, expected
):
    await gearbox.start(upstream=upstream | {"model": model})
    client = gearbox.create_client("messages", effort="max")
    client.fields["max_tokens"] = 256000
    await client.send_message("Hello")
    assert [get_effort_fields(request) for request in provider.requests] == [expected]


@pytest.mark.parametrize(("effort", "expected"), [("max", "max"), ("off", "low")])
async def test_claude_on_openrouter_gets_supported_effort(gearbox, provider, effort, expected):
    upstream = {"provider": "openrouter", "protocols": ["chat"], "model": "anthropic/claude-opus-5.5"}
    await gearbox.start(upstream=upstream)
    await gearbox.create_client("messages", effort=effort).send_message("Hello")
    assert provider.last_request.json["reasoning"] == {"effort": expected}


async def test_untranslated_chat_effort_to_gateway_is_unchanged(gearbox, provider):
    await gearbox.start(upstream={"provider": "openrouter"})
    await gearbox.create_client("chat", model="anthropic/claude-sonnet-4.6", effort="minimal").send_message(
        "Hello"
    )
    assert provider.last_request.effort == "minimal"


@upstreams
@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-haiku-4-5", "claude-unlisted-9"])
@pytest.mark.parametrize("budget_tokens", [1024, 10000, 24576])
async def test_valid_budget_is_unchanged(gearbox, provider, upstream, model, budget_tokens):
    client = (await gearbox.start(upstream=upstream)).create_client("messages", model=model, tools={})
    client.fields |= {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": budget_tokens}}
    client.add_message("Hello")
    await client.send(keep=False)
    assert provider.last_request.body == json.dumps(client.body()).encode()


async def test_budget_becomes_level_for_adaptive_only_model(gearbox, provider):
    client = (await gearbox.start(upstream=ANTHROPIC)).create_client("messages", model="claude-opus-4-7")
    client.fields["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    await client.send_message("Hello")
    assert get_effort_fields(provider.last_request) == ADAPTIVE | {"output_config": {"effort": "low"}}


async def test_budget_above_route_maximum_is_clamped(gearbox, provider):
    await gearbox.start(upstream=ANTHROPIC, effort={"max": "low"})
    client = gearbox.create_client("messages", model="claude-sonnet-4-6")
    client.fields |= {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 24576}}
    await client.send_message("Hello")
    assert provider.last_request.effort == "low"


@pytest.mark.parametrize("provider_name", ["openrouter", None])
async def test_session_effort_reaches_claude_on_gateway(gearbox, provider, protocol, provider_name):
    await gearbox.start(upstream={"provider": provider_name, "model": "anthropic/claude-opus-5.5"})
    client = gearbox.create_client(protocol, effort="high")
    await client.send_message("/effort low")
    await client.send_message("Hello")
    assert provider.last_request.effort == "low"
    health = await gearbox.get("health")
    assert health["routes"]["default"]["capabilities"]["effort"]["state"] == "applied"
