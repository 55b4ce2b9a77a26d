"""Each limit of docs/limits.md, at its boundary and just above it."""

import asyncio
import gzip
import json
import re
import socket
from contextlib import suppress

import aiohttp
import psutil
import pytest
from aiohttp import web

from policies.vision.captions import MAX_NEW_ATTACHMENTS
from proxy.pipeline.reply import MAX_ERROR_BYTES
from proxy.protocols.summary import MAX_REPLY_BYTES
from proxy.providers import aiohttp_transport
from proxy.server import app, bodies
from proxy.sessions.identity import MAX_ID_LENGTH
from proxy.utils.limits import MAX_BLOCKS, MAX_LONE_SURROGATES, MAX_MESSAGES, MAX_PARTS, MAX_VALUES
from proxy.utils.sse import MAX_EVENT_BYTES
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedReply

pytestmark = pytest.mark.timeout(90)

MEMORY_CAP = 2**30
SAFE_DEPTH = 500
REWRITING = {"gear": {"default": "max"}, "plans": {"mode": "on"}}
ROUTES = {
    "plain": {"intent": {"strategy": "off"}},
    "rewriting": REWRITING,
    "translating": {"upstream": {"protocols": ["messages"]}, **REWRITING},
}
HEAD = b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\n"
REST = b'Content-Length: 13\r\n\r\n{"model":"m"}'


@pytest.fixture
async def memory_limited_gearbox(gearbox_process):
    await gearbox_process.start(ROUTES)
    if psutil.LINUX:
        psutil.Process(gearbox_process.process.pid).rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    return gearbox_process


def create_chat_client(gearbox, route, **options):
    client = gearbox.create_client("chat", base=f"/r/{route}", system="", **options)
    client.add_message("Hello")
    return client


async def post_body(client, data, **headers):
    async with client.post(data, **headers) as response:
        return response.status, await response.read()


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.slow
async def test_body_size(memory_limited_gearbox):
    for route in ROUTES:
        client = create_chat_client(memory_limited_gearbox, route)
        data = json.dumps(client.body()).encode()
        data = data.replace(b"Hello", b"x" * (bodies.MAX_BODY_BYTES - len(data) + 5))
        assert (await post_body(client, data))[0] == 200
        memory_limited_gearbox.provider.requests.clear()
    gzip_headers = {"Content-Encoding": "gzip"}
    assert (await post_body(client, gzip.compress(data, 1), **gzip_headers))[0] == 200
    assert (await post_body(client, gzip.compress(data + b" ", 1), **gzip_headers))[0] == 413
    assert (await post_body(client, gzip.compress(bytes(2**24)) * 256, **gzip_headers))[0] == 413  # 4 GiB


def build_user_message(content):
    return {"role": "user", "content": content}


COUNTED = {
    "messages": (MAX_MESSAGES, lambda n: [build_user_message("a")] * n),
    "blocks": (MAX_PARTS, lambda n: [build_user_message([{"type": "text", "text": "a"}] * n)]),
    "500,000 blocks": (
        MAX_BLOCKS,
        lambda n: [build_user_message(["a"] * 1000)] * (n // 1000) + [build_user_message("a")] * (n % 1000),
    ),
    "images": (
        MAX_PARTS,
        lambda n: [build_user_message([{"type": "image_url", "image_url": {"url": "a:b"}}])] * n,
    ),
    "slash": (MAX_PARTS, lambda n: [build_user_message("/gear max")] * n + [build_user_message("Hello")]),
}


@pytest.mark.slow
async def test_item_count_limits(memory_limited_gearbox):
    for word, (limit, history) in COUNTED.items():
        client = create_chat_client(memory_limited_gearbox, "translating", session=word)
        client.history = history(limit)
        assert (await client.send(keep=False)).text == "Done."
        client.history = history(limit + 1)
        reply = await client.send()
        assert reply.status == 413 and word in reply.error and f"{limit:,}" in reply.error


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.slow
async def test_json_values(memory_limited_gearbox):
    client = create_chat_client(memory_limited_gearbox, "rewriting")
    template = json.dumps(
        client.body() | {"messages": [build_user_message("Hello") | {"extra": "HERE"}]}
    ).encode()
    for accepted_body in ([{}] * (MAX_VALUES - 100), ['\\",[{\\' * 3 * MAX_VALUES]):
        assert (await post_body(client, template.replace(b'"HERE"', json.dumps(accepted_body).encode())))[
            0
        ] == 200
    objects = b"{}," * 20 * 2**20
    for rejected_body in (
        template.replace(b'"HERE"', b'["\\\\",%b{}]' % objects),
        b'{"messages":[%b{}]}' % objects,
        b'{%b"model":"m"}' % b"".join(b'"%d":1,' % number for number in range(4 * MAX_VALUES)),
    ):
        status, data = await post_body(client, rejected_body)
        assert status == 413 and b"1,000,000 JSON values" in data


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.slow
async def test_expensive_texts_are_limited(memory_limited_gearbox):
    client = create_chat_client(memory_limited_gearbox, "translating")
    arguments = '{"a":[' + "{}," * 10 * 2**20 + "{}]}"
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": arguments}}
    for history in (
        [build_user_message("\ud800" * MAX_LONE_SURROGATES + "\\" * 20 * 2**20)],
        [build_user_message("Hello"), {"role": "assistant", "tool_calls": [call]}, build_user_message("On")],
    ):
        assert (await post_body(client, json.dumps(client.body() | {"messages": history}).encode()))[0] == 200
    status, data = await post_body(
        client, json.dumps({"messages": [build_user_message("\ud800" * 10**7)]}).encode()
    )
    assert status == 400 and b"surrogate" in data


async def test_new_image_count_is_limited(gearbox, provider):
    reader = {"reader": {"models": {"*": {"images": True}}}}
    await gearbox.start(reader, vision={"mode": "text-only", "reader": "reader"})
    await gearbox.create_client("chat").send_message(
        *[b"%d" % number for number in range(MAX_NEW_ATTACHMENTS + 1)]
    )
    assert provider.last_request.newest.count("read by a vision model") == MAX_NEW_ATTACHMENTS
    assert provider.last_request.newest.count("images came at once") == 1


async def test_top_level_fields(gearbox):
    client = create_chat_client(await gearbox.start(ROUTES), "rewriting")
    client.fields |= {f"field{number}": 1 for number in range(MAX_PARTS - len(client.body()))}
    assert (await client.send(keep=False)).text == "Done."
    client.fields["one more"] = 1
    assert "10,000 top-level fields" in (await client.send()).error


@pytest.mark.parametrize("position", ["field", "message", "tool", "content", "arguments", "log"])
async def test_deep_nesting_is_served_or_rejected_without_500(gearbox, provider, position):
    await gearbox.start(ROUTES)
    provider.default = lambda request: web.json_response(
        ScriptedReply("Done.").body(request.protocol, {"model": "m"})
    )
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": '{"a": DEEP}'}}
    event = {"type": "user/message", "data": "DEEP"}
    fields = {
        "field": {"reasoning": "DEEP", "max_tokens": 9},
        "message": {"messages": [build_user_message("/gear fast\nHello") | {"extra": "DEEP"}]},
        "tool": {"tools": [{"type": "function", "function": {"name": "a", "parameters": {"a": "DEEP"}}}]},
        "content": {
            "messages": [build_user_message([{"type": "text", "text": "/gear fast\nHello", "extra": "DEEP"}])]
        },
        "arguments": {
            "messages": [
                build_user_message("Hello"),
                {"role": "assistant", "tool_calls": [call]},
                build_user_message("On"),
            ]
        },
        "log": {"dsh_session_log": {"events": [event]}},
    }[position]
    for route in ROUTES:
        client = create_chat_client(gearbox, route, stream=False, session=route)
        template = json.dumps(client.body() | fields).replace('"DEEP"', "DEEP")

        async def is_served(depth, client=client, template=template):
            status, data = await post_body(
                client, template.replace("DEEP", "[" * depth + "]" * depth).encode()
            )
            assert status == 200 or (status == 400 and re.search(rb"deep|recursion|overflow", data)), data
            return status == 200

        low, high = SAFE_DEPTH, 2**20
        assert await is_served(low)
        while high - low > 1:  # the edge depends on the interpreter, and is where failures would be
            middle = (low + high) // 2
            low, high = (middle, high) if await is_served(middle) else (low, middle)
    assert all(record["status"] in (200, 400) for record in await gearbox.get_records())


@pytest.mark.slow
async def test_event_size(memory_limited_gearbox, provider):
    def send_endless_event(request):
        return send_stream(request, [b"data: ", *[b"x" * 2**20] * 24])

    text = "x" * (MAX_EVENT_BYTES - 1000)
    for route in ROUTES:
        provider.enqueue_replies(
            lambda request: send_stream(request, _encode_single_event(request, text)), send_endless_event
        )
        assert text in (await create_chat_client(memory_limited_gearbox, route).send()).text
        with suppress(aiohttp.ClientPayloadError):  # A relayed stream is aborted.
            assert (
                b"larger than"
                in (await post_body(create_chat_client(memory_limited_gearbox, route), None))[1]
            )
    assert {record["error"] for record in (await memory_limited_gearbox.get_records())[1::2]} == {
        "one stream event is larger than 16 MiB"
    }


def _encode_single_event(request, text):
    return [
        event.replace(b'"<"', f'"{text}"'.encode())
        for event in ScriptedReply("<>").events(request.protocol, request.json)
    ]


@pytest.mark.slow
async def test_buffered_reply_size(memory_limited_gearbox, provider):
    def build_sized_reply(size):
        def send_reply(request):
            body = json.dumps(ScriptedReply("Done.").body(request.protocol, request.json)).encode()
            return web.Response(body=body.ljust(size), content_type="application/json")

        return send_reply

    compressed_body, gzip_headers = gzip.compress(bytes(2**24)) * 256, {"Content-Encoding": "gzip"}
    for route in ("rewriting", "translating"):
        provider.enqueue_replies(
            build_sized_reply(MAX_REPLY_BYTES),
            build_sized_reply(MAX_REPLY_BYTES + 1),
            make_error_reply(200, compressed_body, **gzip_headers),
        )
        assert (await create_chat_client(memory_limited_gearbox, route, stream=False).send()).text == "Done."
        for _ in range(2):
            reply = await create_chat_client(memory_limited_gearbox, route, stream=False).send()
            assert reply.status == 502 and "64 MiB" in reply.error


async def test_error_size(memory_limited_gearbox, provider):
    provider.enqueue_replies(
        make_error_reply(400, b"x" * MAX_ERROR_BYTES), make_error_reply(400, b"x" * 8 * MAX_ERROR_BYTES)
    )
    complete_reply, oversized_reply = [
        await create_chat_client(memory_limited_gearbox, "plain").send() for _ in range(2)
    ]
    assert complete_reply.status == oversized_reply.status == 400
    assert MAX_ERROR_BYTES == len(complete_reply.data) <= len(oversized_reply.data) < 2 * MAX_ERROR_BYTES


async def send_raw_request(gearbox, *parts, pause=0):
    """The first bytes that come back; none if the connection is closed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", gearbox.port)

    async def write_parts():
        for part in parts:
            writer.write(part)
            await asyncio.sleep(pause)

    write_task = asyncio.create_task(write_parts())
    try:
        with suppress(ConnectionError):
            return await asyncio.wait_for(reader.read(2**16), 10)
        return b""
    finally:
        write_task.cancel()
        writer.close()


@pytest.mark.slow
async def test_slow_headers_and_body_time_out(gearbox, monkeypatch):
    monkeypatch.setattr(app, "HEADER_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(bodies, "BODY_TIMEOUT_SECONDS", 1)
    await gearbox.start()
    assert b" 200 " in await send_raw_request(gearbox, HEAD, REST[:-4], REST[-4:], pause=0.1)
    assert await send_raw_request(gearbox, HEAD, b"X: ", *[b"x"] * 999, pause=0.05) == b""
    assert b" 408 " in await send_raw_request(gearbox, HEAD, REST[:-13], *[b" "] * 12, pause=0.2)


async def test_header_size(gearbox):
    await gearbox.start()
    for size, status in ((8000, b" 200 "), (8191, b" 400 ")):
        assert status in await send_raw_request(gearbox, HEAD + b"x-note: %b\r\n" % (b"x" * size) + REST)


async def test_session_id_length(gearbox):
    await gearbox.start()
    for length in (MAX_ID_LENGTH, MAX_ID_LENGTH + 1):
        await gearbox.create_client("chat", session="x" * length).send_message("Hello")
    retained_id, hashed_id = [record["session"] for record in await gearbox.get_records()]
    assert retained_id == "x" * MAX_ID_LENGTH and hashed_id.startswith("hashed-")


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_stalled_provider_times_out(gearbox, monkeypatch):
    monkeypatch.setattr(aiohttp_transport, "READ_TIMEOUT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as stalled_server:
        await gearbox.start(upstream={"url": f"http://127.0.0.1:{stalled_server.getsockname()[1]}/v1"})
        reply = await asyncio.wait_for(gearbox.create_client("chat").send_message("x" * 2**24), 20)
    assert reply.status == 502 and "Timeout" in reply.error
