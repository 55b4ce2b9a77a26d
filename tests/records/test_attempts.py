"""Every HTTP request to a provider is an attempt in the record, and the record's totals agree."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.gearbox import wait_until
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedReply

CALL_COST = pytest.approx((100 * 0.3 + 900 * 0.006 + 20 * 1.2) / 1e6)


def drop_connection(request):
    request.request.transport.abort()
    return web.Response()


def drop_after_headers(request):
    return send_stream(request, [], end="reset")


def drop_mid_stream(request):
    return send_stream(
        request, ScriptedReply("Partial").events(request.protocol, request.json)[:2], end="reset"
    )


def select_fields(values, *names):
    return tuple(values[name] for name in names)


def summarize_attempts(record):
    return [select_fields(attempt, "route", "status", "cause", "billable") for attempt in record["attempts"]]


@pytest.fixture(params=[False, True], ids=["native", "translated"])
def upstream(request, protocol):
    return {"protocols": ["messages" if protocol == "chat" else "chat"]} if request.param else {}


async def test_resend_on_stale_socket_is_recorded(gearbox, provider, protocol, streamed, upstream):
    client = (await gearbox.start(upstream=upstream)).create_client(protocol, stream=streamed)
    provider.enqueue_replies("One.", drop_connection, "Two.")
    await client.send_message("Hello")
    await client.send_message("PRIVATE")
    record = (await gearbox.get_records())[1]
    assert summarize_attempts(record) == [
        ("default", None, "disconnected", True),
        ("default", 200, None, True),
    ]
    assert select_fields(record, "model_calls", "retries") == (2, 1)
    assert select_fields(record, "fresh_tokens", "cached_tokens", "output_tokens") == (100, 900, 20)
    assert select_fields(record, "cost", "unpriced_calls", "calls_without_usage") == (CALL_COST, 1, 1)
    assert "PRIVATE" not in json.dumps(record)


async def test_fallback_after_dropped_200_keeps_known_tokens(gearbox, provider, protocol, streamed, upstream):
    await gearbox.start({"spare": {}}, fallback=["spare"], upstream=upstream)
    provider.enqueue_replies(drop_after_headers)
    await gearbox.create_client(protocol, stream=streamed).send_message("Hello")
    (record,) = await gearbox.get_records()
    assert summarize_attempts(record) == [("default", 200, "cut", True), ("spare", 200, None, True)]
    assert [attempt["cost"] for attempt in record["attempts"]] == [None, CALL_COST]
    assert select_fields(record, "model_calls", "retries", "output_tokens") == (2, 1, 20)
    assert select_fields(record, "cost", "unpriced_calls") == (CALL_COST, 1)


async def test_rejected_and_unsent_attempts_are_not_model_calls(gearbox, provider, second_provider, protocol):
    await second_provider.stop()
    routes = {"offline": {"upstream": {"url": second_provider.url}}, "spare": {}}
    await gearbox.start(routes, fallback=["offline", "spare"])
    provider.enqueue_replies(make_error_reply(503, "PRIVATE"))
    await gearbox.create_client(protocol).send_message("Hello")
    (record,) = await gearbox.get_records()
    assert summarize_attempts(record) == [
        ("default", 503, "other", False),
        ("offline", None, "unreachable", False),
        ("spare", 200, None, True),
    ]
    assert select_fields(record, "model_calls", "retries", "unpriced_calls") == (1, 2, 0)
    assert "PRIVATE" not in json.dumps(record)


async def test_attempt_timings_are_consecutive(gearbox, provider):
    await gearbox.start({"spare": {}}, fallback=["spare"])
    provider.enqueue_replies(drop_after_headers)
    await gearbox.create_client("chat").send_message("Hello")
    first, second = (await gearbox.get_records())[0]["attempts"]
    assert 0 <= first["start_ms"] < first["start_ms"] + first["duration_ms"] <= second["start_ms"] + 0.02


async def test_untranslatable_reply_is_billed_and_discarded(gearbox, provider):
    await gearbox.start({"spare": {}}, fallback=["spare"], upstream={"protocols": ["chat"]})
    provider.enqueue_replies(
        lambda request: web.json_response(ScriptedReply("Hi").body("chat", request.json) | {"choices": []})
    )
    await gearbox.create_client("messages", stream=False).send_message("Hello")
    (record,) = await gearbox.get_records()
    assert summarize_attempts(record) == [("default", 200, "discarded", True), ("spare", 200, None, True)]
    assert select_fields(record, "retries", "output_tokens", "unpriced_calls") == (1, 40, 0)


async def test_call_cancelled_before_headers_is_unpriced(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(lambda upstream_request: asyncio.Event().wait())
    request = asyncio.create_task(client.send_message("Hello"))
    await wait_until(lambda: provider.requests)
    request.cancel()
    await asyncio.wait_for(provider.last_request.closed.wait(), 10)
    (record,) = await gearbox.get_records()
    assert summarize_attempts(record) == [("default", None, "left", True)]
    assert select_fields(record, "cost", "unpriced_calls") == (None, 1)


@pytest.mark.parametrize("restart", [False, True])
async def test_client_resend_after_cut_is_one_step_and_two_calls(gearbox, provider, protocol, restart):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(drop_mid_stream)
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.send_message("Hello")
    if restart:
        await gearbox.restart()
    await client.send()
    metrics = (await gearbox.get("sessions/s1"))["metrics"]
    assert select_fields(metrics, "turns", "steps", "model_calls", "cache_misses") == (1, 1, 2, 0)
    assert select_fields(metrics, "cost", "unpriced_calls") == (CALL_COST, 1)
    # Only Messages reports the input tokens before the stream ends.
    assert metrics["fresh_tokens"] == (200 if protocol == "messages" else 100)


@pytest.mark.parametrize(("path", "unpriced_calls"), [("embeddings", 1), ("messages/count_tokens", 0)])
async def test_billable_relayed_request_is_an_unpriced_call(gearbox, path, unpriced_calls):
    await gearbox.start()
    async with gearbox.http.post(f"{gearbox.url}/v1/{path}", json={"model": "m", "input": "Hi"}) as response:
        await response.read()
    (record,) = await gearbox.get_records()
    assert summarize_attempts(record) == [("default", 200, None, bool(unpriced_calls))]
    assert (await gearbox.get("stats"))["total"]["unpriced_calls"] == unpriced_calls
