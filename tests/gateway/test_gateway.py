"""Matching and fallback."""

import pytest

from proxy.gateway import routing
from tests.support.provider import assert_prefix_preserved, make_error_reply, send_stream
from tests.support.replies import ScriptedReply


@pytest.fixture
async def fallback_gearbox(gearbox, second_provider):
    spare = {
        "upstream": {"url": second_provider.url, "model": "small"},
        "models": {"small": {"efforts": ["high"], "images": False}},
    }
    rules = [{"name": "rules", "text": "RULES"}]
    return await gearbox.start({"spare": spare}, fallback=["spare"], sections=rules, gear={"default": "max"})


async def test_match_applies_only_to_default_route(gearbox, provider, second_provider, protocol):
    await gearbox.start({"glm": {"upstream": {"url": second_provider.url}, "match": ["glm-*"]}, "named": {}})
    for base, model in (("", "GLM-5"), ("", "deepseek-flash"), ("/r/named", "glm-5")):
        await gearbox.create_client(protocol, base=base, model=model).send_message("Hello")
    assert (len(second_provider.requests), len(provider.requests)) == (1, 2)
    reply = await gearbox.create_client(protocol, base="/r/nmaed").send_message("Hello")
    assert reply.status == 404
    assert "did you mean 'named'" in reply.error


@pytest.mark.parametrize("failure", ["429", "503", "refused", "reset before a byte"])
async def test_fallback_request_is_prepared_for_its_model(
    fallback_gearbox, provider, second_provider, protocol, failure
):
    if failure == "refused":
        await provider.stop()
    provider.enqueue_replies(
        make_error_reply(int(failure), "down")
        if failure.isdigit()
        else lambda request: send_stream(request, [], "reset")
    )
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    reply = await fallback_gearbox.create_client(protocol, effort="max").send_message("Hello", image)
    assert reply.text == "Done."
    assert reply.applied["fallback"] == "spare"
    assert (
        second_provider.last_request.json["model"],
        second_provider.last_request.effort,
        second_provider.last_request.has_image,
    ) == (
        "small",
        "high",
        False,
    )
    assert (
        second_provider.last_request.system.count("RULES")
        == second_provider.last_request.system.count("pace: max")
        == 1
    )
    (record,) = await fallback_gearbox.get_records()
    assert (record["route"], record["model"], record["retries"], record["error"]) == (
        "spare",
        "small",
        1,
        None,
    )


async def test_session_stays_on_route_with_its_cache(fallback_gearbox, provider, second_provider, protocol):
    old, moved = (
        fallback_gearbox.create_client(protocol, session="old"),
        fallback_gearbox.create_client(protocol, session="moved"),
    )
    await old.send_message("Hello")
    provider.enqueue_replies(make_error_reply(503, "down"))
    await moved.send_message("Hello")
    await fallback_gearbox.create_client(protocol, session="while cooling").send_message("Hello")
    assert (len(provider.requests), len(second_provider.requests)) == (2, 2)
    await old.send_message("Again")
    await fallback_gearbox.restart()
    await moved.send_message("Again")
    await fallback_gearbox.create_client(protocol, session="afterwards").send_message("Hello")
    assert (len(provider.requests), len(second_provider.requests)) == (4, 3)
    assert_prefix_preserved(second_provider.requests[::2])


async def test_route_is_used_again_after_cooldown(fallback_gearbox, provider, second_provider, monkeypatch):
    monkeypatch.setattr(routing, "COOLDOWN_SECONDS", 0)
    provider.enqueue_replies(make_error_reply(503, "down"))
    for session in "ab":
        await fallback_gearbox.create_client("chat", session=session).send_message("Hello")
    assert (len(provider.requests), len(second_provider.requests)) == (2, 1)


async def test_cache_miss_after_fallback_has_fallback_cause(fallback_gearbox, provider, protocol):
    client = fallback_gearbox.create_client(protocol)
    provider.enqueue_replies("One.", make_error_reply(429, "slow down"))
    await client.send_message("Hello")
    await client.send_message("Again")
    miss = (await fallback_gearbox.get_records())[-1]["cache_miss"]
    assert (miss["where"], miss["cause"]) == ("upstream", "fallback")


@pytest.mark.parametrize("second_status", [400, 401, 500])
async def test_first_error_is_returned_if_all_routes_fail(
    fallback_gearbox, provider, second_provider, second_status
):
    provider.enqueue_replies(make_error_reply(503, "first"))
    second_provider.default = make_error_reply(second_status, "second")
    reply = await fallback_gearbox.create_client("chat").send_message("Hello")
    assert (reply.status, reply.error) == (503, "first")


async def test_client_error_or_started_stream_causes_no_fallback(fallback_gearbox, provider, second_provider):
    provider.enqueue_replies(
        make_error_reply(401, "bad key"),
        lambda request: send_stream(request, ScriptedReply("Hi").events("chat", request.json)[:2], "reset"),
    )
    client = fallback_gearbox.create_client("chat")
    assert (await client.send_message("Hello")).status == 401
    async with client.post() as response:
        assert await response.content.readany()
    assert not second_provider.requests
