"""Streaming without buffering, and failures that reach the client as failures."""

import asyncio
import gzip
import json
from compression import zstd

import aiohttp
import pytest
from aiohttp import web

from proxy.providers import aiohttp_transport, proxies
from proxy.server import bodies
from tests.support.gearbox import wait_until
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedCall, ScriptedReply

WITH_INTERNAL_TOOL = {"vision": {"mode": "text-only", "reader": "default"}}
"""Adds an internal tool, so that Gearbox scans every reply for calls to it."""
SETUPS = {"plain": {}, "watched": WITH_INTERNAL_TOOL, "translated": None}


@pytest.fixture(params=SETUPS)
async def client(request, gearbox, protocol):
    translated = {"upstream": {"protocols": ["messages" if protocol == "chat" else "chat"]}}
    options = SETUPS[request.param]
    client = (await gearbox.start(**(translated if options is None else options))).create_client(protocol)
    client.add_message("Hello")
    return client


def build_events(request):
    return ScriptedReply("Looking", [ScriptedCall("bash", {"command": "ls"})]).events(
        request.protocol, request.json
    )


async def test_events_and_keepalives_are_not_buffered(client, provider):
    gates = [asyncio.Event(), asyncio.Event()]
    waits = (gate.wait() for gate in gates)
    provider.enqueue_replies(
        lambda s: send_stream(
            s, [b": keep-alive\n\n", next(waits), *build_events(s)[:-2], next(waits), *build_events(s)[-2:]]
        )
    )
    async with client.post() as response, asyncio.timeout(10):
        assert await response.content.readuntil(b"\n\n") == b": keep-alive\n\n"
        gates[0].set()
        await response.content.readuntil(b"bash")
        gates[1].set()
        assert await response.read()


@pytest.mark.parametrize("end", ["clean", "reset"])
async def test_truncated_stream_is_failure(client, gearbox, provider, end):
    provider.enqueue_replies(lambda request: send_stream(request, build_events(request)[:4], end))
    async with client.post() as response:
        if is_translated := "translated" in response.headers["x-gearbox-applied"]:
            assert b"invalid_upstream_reply" in await response.read()
        else:
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()
    (record,) = await gearbox.get_records()
    assert record["outcome"] == ("failed" if is_translated else "cut")
    assert (record["output_tokens"], record["cost"]) == (None, None)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("pause", [0, 0.1])
async def test_malformed_chunk_is_failure(client, provider, streamed, pause):
    async def send_malformed_chunk(request):
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n\n\n\r\n"
        request.request.transport.write(head)
        await asyncio.sleep(pause)
        request.request.transport.write(b"zz\r\n")
        await asyncio.sleep(30)

    client.fields["stream"], provider.default = streamed, send_malformed_chunk
    async with asyncio.timeout(5), client.post() as response:
        (body,) = await asyncio.gather(response.read(), return_exceptions=True)
    assert response.status == 502 or isinstance(body, aiohttp.ClientPayloadError) or b"cut short" in body


@pytest.mark.parametrize("when", ["before headers", "mid-stream", "not streamed"])
async def test_client_disconnect_cancels_upstream_call(client, gearbox, provider, when):
    client.fields["stream"] = when != "not streamed"
    wait_forever = asyncio.Event().wait
    provider.enqueue_replies(
        lambda request: (
            send_stream(request, [*build_events(request)[:4], wait_forever()])
            if when == "mid-stream"
            else wait_forever()
        )
    )
    request_task = asyncio.create_task(client.send())
    await wait_until(lambda: provider.requests)
    await asyncio.sleep(0.05)
    request_task.cancel()
    await asyncio.wait_for(provider.last_request.closed.wait(), 10)
    assert (await gearbox.get_records())[0]["outcome"] == "left"


async def test_error_reaches_client_unchanged(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(make_error_reply(429, b"slow down", **{"Retry-After": "3"}))
    reply = await client.send_message("Hello")
    assert (reply.status, reply.data, reply.headers["Retry-After"]) == (429, b"slow down", "3")


def close_connection(request):
    request.request.transport.abort()
    return web.Response()


async def test_stale_connection_is_retried_once(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(
        close_connection, "One.", close_connection, "Two.", "Three.", close_connection, close_connection
    )
    assert (await client.send_message("On a new socket, it is the provider that failed")).status == 502
    assert [(await client.send_message("Hello")).text for _ in range(3)] == ["One.", "Two.", "Three."]
    assert (await client.send_message("Twice")).status == 502 and len(provider.requests) == 7


async def test_connection_is_reused_between_steps(gearbox, provider, protocol):
    client, peers = (await gearbox.start()).create_client(protocol), set()
    provider.default = lambda request: (
        peers.add(request.request.transport.get_extra_info("peername")) or "Done."
    )
    for _ in range(3):
        await client.send_message("Hello")
    assert len(peers) == 1


@pytest.mark.slow
async def test_read_timeout_measures_inactivity(gearbox, provider, monkeypatch):
    monkeypatch.setattr(aiohttp_transport, "READ_TIMEOUT_SECONDS", 0.6)
    client = (await gearbox.start()).create_client("chat")
    provider.enqueue_replies(
        lambda request: send_stream(
            request, (x for event in build_events(request) for x in (asyncio.sleep(0.15), event))
        )
    )
    assert (await client.send_message("Hello")).text == "Looking"
    provider.enqueue_replies(lambda request: asyncio.sleep(30))
    assert (await client.send_message("Again")).status == 502


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_compressed_body_is_decoded_within_limit(gearbox, provider, protocol, name, compress):
    client = (await gearbox.start()).create_client(protocol, tools={})
    client.add_message("x" * 1_300_000)
    sent, encoding = json.dumps(client.body()).encode(), {"Content-Encoding": name}
    async with client.post(compress(sent), **encoding) as response:
        assert response.status == 200
    assert provider.last_request.body == sent and "Content-Encoding" not in provider.last_request.headers
    async with client.post(compress(bytes(bodies.MAX_BODY_BYTES + 1)), **encoding) as response:
        assert response.status == 413
    async with client.post(b"not compressed", **encoding) as response:
        assert response.status == 400 and name in (await response.json())["error"]["message"]


async def test_compressed_reply_has_correct_headers(gearbox, provider):
    client = (await gearbox.start()).create_client("chat", stream=False)
    body = gzip.compress(json.dumps(ScriptedReply("Unpacked").body("chat", client.fields)).encode())
    provider.enqueue_replies(
        web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})
    )
    assert (await client.send_message("Hello")).text == "Unpacked"


async def test_oversized_body_is_rejected_before_reading(gearbox):
    reader, writer = await asyncio.open_connection("127.0.0.1", (await gearbox.start()).port)
    writer.write(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 67108865\r\n\r\n")
    response_bytes = await asyncio.wait_for(reader.readuntil(b"}}"), 5)
    writer.close()
    assert (
        response_bytes.startswith(b"HTTP/1.1 413")
        and b'"request_too_large"' in response_bytes
        and b"64 MiB" in response_bytes
    )


async def test_environment_proxy_is_used_except_for_loopback(gearbox, provider, second_provider, monkeypatch):
    proxies.find_proxy.cache_clear()
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.setenv(
            name, "inside.invalid" if name.lower() == "no_proxy" else second_provider.url.removesuffix("/v1")
        )
    await gearbox.start({"remote": {"upstream": {"url": "http://provider.invalid/v1"}}})
    await gearbox.create_client("chat").send_message("Hello")
    await gearbox.create_client("chat", base="/r/remote").send_message("Hello")
    assert len(provider.requests) == 1 and [
        request.headers["Host"] for request in second_provider.requests
    ] == ["provider.invalid"]
    assert proxies.find_proxy("http", "inside.invalid", 80) is None
    proxies.find_proxy.cache_clear()


async def test_loopback_error_in_container_names_docker_host(gearbox, provider, monkeypatch):
    monkeypatch.setenv("container", "docker")
    await gearbox.start()
    await provider.stop()
    reply = await gearbox.create_client("messages").send_message("Hello")
    assert reply.status == 502 and "host.docker.internal" in reply.error
