import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from multidict import CIMultiDict

from proxy.gateway import first_content
from proxy.providers.availability import parse_retry_after
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedReply

KEEP_ALIVE = b": keep-alive\n\n"
ERROR = {"type": "overloaded_error", "message": "Overloaded"}
ERROR_EVENTS = {
    "messages": {"type": "error", "error": ERROR},
    "chat": {"error": ERROR},
    "responses": {"type": "response.failed", "response": {"status": "failed", "error": ERROR}},
}


@pytest.fixture
def start_routes(gearbox, second_provider):
    spare = {"spare": {"upstream": {"url": second_provider.url}}}
    return lambda **upstream: gearbox.start(spare, fallback=["spare"], upstream=upstream)


def list_events(request):
    return ScriptedReply("Primary.").events(request.protocol, request.json)


def encode_error(request):
    return f"data: {json.dumps(ERROR_EVENTS[request.protocol])}\n\n".encode()


def fail_after_opening(request):
    if not request.json.get("stream"):
        return web.json_response(ERROR_EVENTS[request.protocol].get("response", {"error": ERROR}))
    error = encode_error(request)
    return send_stream(
        request, [KEEP_ALIVE, list_events(request)[0], error[:9], asyncio.sleep(0.01), error[9:]]
    )


@pytest.mark.parametrize(
    ("status", "message", "expected_count"),
    [
        (402, "Insufficient Balance", 1),
        (408, "Timed out", 1),
        (400, "Your credit balance is too low to access the Anthropic API.", 1),
        (400, "You have reached your specified API usage limits.", 1),
        (403, "Key limit exceeded (total limit)", 1),
        (403, "The free quota has been exhausted", 1),
        (403, "账户余额不足", 1),
        (401, "Invalid API key", 0),
        (400, "x-anthropic-billing-header is a reserved keyword", 0),
        (400, "prompt is too long", 0),
    ],
)
async def test_only_unavailability_falls_back(
    gearbox, provider, second_provider, start_routes, status, message, expected_count
):
    await start_routes()
    provider.default = make_error_reply(status, message)
    await gearbox.create_client("messages").send_message("Hello")
    assert len(second_provider.requests) == expected_count


@pytest.mark.parametrize("upstream_protocol", ERROR_EVENTS)
async def test_error_before_content_falls_back(
    gearbox, provider, start_routes, protocol, upstream_protocol, streamed
):
    await start_routes(protocols=[upstream_protocol])
    provider.default = fail_after_opening
    reply = await gearbox.create_client(protocol, stream=streamed).send_message("Hello")
    assert reply.text == "Done."
    [record] = await gearbox.get_records()
    assert record["outcome"] == "ok"
    assert [attempt["cause"] for attempt in record["attempts"]] == ["error_in_reply", None]


async def test_error_on_every_route_names_its_cause(
    gearbox, provider, second_provider, start_routes, protocol
):
    await start_routes()
    provider.default = second_provider.default = fail_after_opening
    reply = await gearbox.create_client(protocol).send_message("Hello")
    assert (reply.status, reply.error) == (502, "Overloaded")


async def test_buffered_stream_keeps_its_bytes(gearbox, provider, start_routes, protocol):
    await start_routes()
    chunks = []

    def respond(request):
        chunks.extend([KEEP_ALIVE, *list_events(request)])
        return send_stream(request, chunks)

    provider.default = respond
    reply = await gearbox.create_client(protocol).send_message("Hello")
    assert reply.data == b"".join(chunks)


async def test_keep_alives_are_relayed_after_buffer_limit(gearbox, provider, start_routes, monkeypatch):
    monkeypatch.setattr(first_content, "MAX_BUFFER_SECONDS", -1)
    await start_routes()
    provider.default = lambda request: send_stream(request, [KEEP_ALIVE, asyncio.Event().wait()])
    body = gearbox.create_client("chat").body()
    async with gearbox.http.post(f"{gearbox.url}/v1/chat/completions", json=body) as response:
        assert await response.content.readany() == KEEP_ALIVE


@pytest.mark.parametrize("sends_headers", [False, True])
async def test_first_byte_timeout_falls_back(gearbox, provider, start_routes, protocol, sends_headers):
    await start_routes(first_byte_timeout=0.2)
    hang = asyncio.Event().wait
    provider.default = lambda request: send_stream(request, [KEEP_ALIVE, hang()]) if sends_headers else hang()
    reply = await gearbox.create_client(protocol).send_message("Hello")
    assert reply.applied["fallback"] == "spare"
    await asyncio.wait_for(provider.last_request.closed.wait(), 10)


async def test_first_byte_timeout_without_fallback_is_504(gearbox, provider):
    await gearbox.start(upstream={"first_byte_timeout": 0.05})
    provider.default = lambda request: asyncio.Event().wait()
    reply = await gearbox.create_client("chat").send_message("Hello")
    assert reply.status == 504
    assert "first_byte_timeout" in reply.error


@pytest.mark.parametrize(("retry_after", "expected_count"), [("0", 2), ("600", 1)])
async def test_cooldown_follows_retry_after(gearbox, provider, start_routes, retry_after, expected_count):
    await start_routes()
    provider.enqueue_replies(make_error_reply(429, "Slow down", **{"Retry-After": retry_after}))
    for session in ("s1", "s2"):
        await gearbox.create_client("chat", session=session).send_message("Hello")
    assert len(provider.requests) == expected_count


@pytest.mark.parametrize(
    ("value", "expected"), [("7", 7), ("-1", 0), ("nan", None), ("soon", None), ("1e12", 86400)]
)
def test_retry_after_number_is_bounded(value, expected):
    assert parse_retry_after(CIMultiDict({"retry-after": value})) == expected


def test_retry_after_date_is_relative_to_now():
    headers = CIMultiDict({"retry-after": formatdate(time.time() + 3600, usegmt=True)})
    assert parse_retry_after(headers) == pytest.approx(3600, abs=60)
