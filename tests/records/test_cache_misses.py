"""Cache misses that the provider causes, and edits after the cache's TTL."""

import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.gearbox import wait_until
from tests.support.provider import send_stream
from tests.support.replies import ScriptedReply

ANTHROPIC = {"provider": "anthropic", "protocols": ["messages"]}


def reply_with_usage(**usage):
    return lambda request: web.json_response(
        ScriptedReply("Hi").body(request.protocol, request.json) | {"usage": usage}
    )


async def get_last_miss(gearbox):
    return (await gearbox.get_records())[-1]["cache_miss"]


async def age_cache_entry(gearbox, seconds):
    await gearbox.get_records()
    statistics = (await gearbox.services.sessions.get_session("s1")).statistics
    statistics.cache_entry = replace(
        statistics.cache_entry, refreshed_at=statistics.cache_entry.refreshed_at - seconds
    )


@pytest.mark.parametrize("upstream", ["chat", "messages", "responses"])
async def test_zero_cached_tokens_is_a_provider_miss(gearbox, provider, protocol, streamed, upstream):
    client = (await gearbox.start(upstream={"protocols": [upstream]})).create_client(
        protocol, stream=streamed
    )
    provider.enqueue_replies(
        ScriptedReply("One.", usage=(5000, 0, 1)), ScriptedReply("Two.", usage=(5100, 0, 1))
    )
    await client.send_message("Hello")
    await gearbox.restart()
    await client.send_message("Again")
    first, second = (record["cache_miss"] for record in await gearbox.get_records())
    assert first is None
    assert (second["where"], second["cause"], second["tokens"]) == ("prefix", "provider", 5000)
    assert second["cost"] > 0


@pytest.mark.parametrize(
    ("provider_name", "model", "prompt_tokens", "is_miss"),
    [
        ("anthropic", "claude-haiku-4-5", 4095, False),
        ("anthropic", "claude-haiku-4-5", 4096, True),
        ("openrouter", "anthropic/claude-haiku-4.5", 4095, False),
        ("deepseek", "deepseek-flash", 63, False),
        (None, "unlisted", 1023, False),
        (None, "unlisted", 1024, True),
    ],
)
async def test_minimum_applies_to_previous_prompt(
    gearbox, provider, provider_name, model, prompt_tokens, is_miss
):
    client = (await gearbox.start(upstream={"provider": provider_name})).create_client(
        "messages", model=model
    )
    provider.enqueue_replies(
        ScriptedReply("One.", usage=(prompt_tokens, 0, 1)), ScriptedReply("Two.", usage=(9000, 0, 1))
    )
    await client.send_message("Hello")
    await client.send_message("Again")
    assert (await get_last_miss(gearbox) is not None) == is_miss


async def test_unreported_cached_tokens_is_not_a_miss(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, stream=False)
    prefixes = ("prompt", "completion") if protocol == "chat" else ("input", "output")
    provider.default = reply_with_usage(**{f"{prefix}_tokens": 9000 for prefix in prefixes})
    await client.send_message("Hello")
    await client.send_message("Again")
    assert await get_last_miss(gearbox) is None


async def test_concurrent_request_is_not_a_provider_miss(gearbox, provider):
    client = (await gearbox.start()).create_client("chat")
    client.add_message("Hello")

    async def reply_after_both_arrive(request):
        await wait_until(lambda: len(provider.requests) == 2)
        return ScriptedReply("Hi", usage=(5000, 0, 1))

    provider.default = reply_after_both_arrive
    await asyncio.gather(client.send(keep=False), client.send(keep=False))
    assert [record["cache_miss"] for record in await gearbox.get_records()] == [None, None]


@pytest.mark.parametrize(
    ("ttl", "idle_seconds", "expected_tokens"),
    [("5m", 240, 5000), ("5m", 360, 0), ("1h", 360, 5000), ("1h", 3700, 0)],
)
async def test_edit_after_ttl_has_no_cost(gearbox, provider, ttl, idle_seconds, expected_tokens):
    client = (await gearbox.start(upstream=ANTHROPIC)).create_client(
        "messages", model="claude-sonnet-4-6", stream=False
    )
    provider.default = reply_with_usage(
        input_tokens=0,
        output_tokens=1,
        cache_read_input_tokens=0,
        cache_creation_input_tokens=5000,
        cache_creation={f"ephemeral_{ttl}_input_tokens": 5000},
    )
    await client.send_message("Hello")
    await age_cache_entry(gearbox, idle_seconds)
    client.system = "Another system prompt"
    await client.send_message("Again")
    miss = await get_last_miss(gearbox)
    assert (miss["where"], miss["cause"], miss["tokens"]) == ("system", "client", expected_tokens)
    assert (miss["cost"] > 0) == (expected_tokens > 0)


async def test_fallback_miss_is_measured_after_dropped_attempt(gearbox, provider):
    await gearbox.start({"spare": {"upstream": {"model": "deepseek-v4-pro"}}}, fallback=["spare"])
    client = gearbox.create_client("chat")
    provider.enqueue_replies(
        "One.",
        lambda request: send_stream(request, [], end="reset"),
        ScriptedReply("Two.", usage=(1200, 0, 1)),
    )
    await client.send_message("Hello")
    await client.send_message("Again")
    miss = await get_last_miss(gearbox)
    assert (miss["cause"], miss["tokens"]) == ("fallback", 1000)
