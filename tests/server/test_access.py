"""Access control, and the origins that receive each API key."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.client import API_KEY
from tests.support.provider import make_error_reply, send_stream

TOKEN = "token-0123456789"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com", "content-type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "example.com"},
        {"Host": "localhost.example.com"},
        {"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1.example.com"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
async def test_foreign_origin_or_host_is_rejected(gearbox, provider, headers):
    client = (await gearbox.start()).create_client("chat", headers=headers)
    assert (await client.send_message("Hello")).status == 403
    for method, path in (
        ("GET", "/gearbox/api/sessions"),
        ("GET", "/v1/models"),
        ("OPTIONS", "/v1/messages"),
    ):
        async with gearbox.http.request(method, gearbox.url + path, headers=headers) as response:
            assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
    assert not provider.requests and not provider.other_requests


async def test_same_origin_is_accepted_and_provider_cors_header_is_removed(gearbox, provider):
    await gearbox.start()
    provider.enqueue_replies(web.Response(text="<script>", headers={"Access-Control-Allow-Origin": "*"}))
    async with gearbox.http.get(f"{gearbox.url}/v1/page", headers={"Origin": gearbox.url}) as response:
        assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers
        assert response.headers["Content-Security-Policy"] == "sandbox"


async def test_only_minimal_health_needs_no_token(gearbox, provider, protocol):
    gearbox.token = TOKEN
    await gearbox.start()
    for path in ("/", "/metrics", "/gearbox/api/sessions", "/v1/models", "/t/wrong/gearbox/api/health"):
        async with gearbox.http.get(gearbox.url + path) as response:
            assert response.status == 401
    assert set(await gearbox.get("health")) == {"status", "version"}
    async with gearbox.http.get(f"{gearbox.url}/t/{TOKEN}/gearbox/api/health") as response:
        assert "routes" in await response.json()
    assert (await gearbox.create_client(protocol, base="/t/wrong").send_message("Hello")).status == 401
    assert (
        await gearbox.create_client(protocol, base=f"/t/{TOKEN}/r/default").send_message("Hello")
    ).status == 200
    assert (
        await gearbox.create_client(protocol, headers={"x-gearbox-token": TOKEN}).send_message("Hello")
    ).status == 200
    assert len(provider.requests) == 2
    assert all(TOKEN not in f"{request.path} {request.headers}" for request in provider.requests)


@pytest.mark.parametrize("selector", ["match", "fallback", "intent"])
@pytest.mark.parametrize("key", ["own", "none", "same origin"])
async def test_client_key_reaches_no_other_origin(
    gearbox, provider, second_provider, protocol, monkeypatch, selector, key
):
    monkeypatch.setenv("OTHER_KEY", "sk-other-0123456789")
    upstream = {"url": f"{provider.url}/b" if key == "same origin" else second_provider.url}
    route = {"upstream": upstream | ({"api_key_env": "OTHER_KEY"} if key == "own" else {})}
    selectors = {
        "fallback": {"fallback": ["b"]},
        "intent": {"intent": {"strategy": "direct", "routes": {"direct": "b"}}},
    }
    await gearbox.start(
        {"b": route | {"match": ["deepseek-*"] * (selector == "match")}},
        **selectors.get(selector, {}),
    )
    provider.enqueue_replies(*[make_error_reply(503, "down")] * (selector == "fallback"))
    assert (await gearbox.create_client(protocol).send_message("Hello")).status == 200
    request = provider.last_request if key == "same origin" else second_provider.last_request
    assert (API_KEY in str(request.headers)) == (key == "same origin") == request.path.startswith("/v1/b/")
    assert ("sk-other" in str(request.headers)) == (key == "own")


async def test_route_with_unset_key_does_not_use_client_key(gearbox, provider):
    reply = (
        await (await gearbox.start(upstream={"api_key_env": "UNSET_KEY"}))
        .create_client("chat")
        .send_message("Hello")
    )
    assert reply.status == 401 and "$UNSET_KEY" in reply.error and not provider.requests


@pytest.mark.parametrize("upstream", ["messages", "chat"])
async def test_route_key_in_provider_error_is_redacted(gearbox, provider, monkeypatch, upstream):
    monkeypatch.setenv("OWN_KEY", route_key := "sk-own-0123456789")
    client = (
        await gearbox.start(upstream={"api_key_env": "OWN_KEY", "protocols": [upstream]})
    ).create_client("messages")
    event = json.dumps({"type": "error", "error": {"message": f"Bad key {route_key}"}}).encode()
    provider.enqueue_replies(
        make_error_reply(401, "No", **{"x-why": route_key}),
        lambda request: send_stream(request, [b"data: %b\n\n" % event]),
    )
    client.add_message("Hello")
    for expected_text in (b"No", b"Bad key ***"):
        async with client.post() as response:
            assert expected_text in await response.read() and route_key not in str(response.headers)


async def test_logs_files_and_replies_contain_no_secrets(gearbox_process, provider, protocol):
    client = (await gearbox_process.start(gear={"default": "max"})).create_client(
        protocol, base=f"/t/{TOKEN}"
    )
    client.fields["dsh_session_log"] = {"events": [{"data": "PRIVATE"}]}
    client.add_message("A title\nPRIVATE")
    provider.enqueue_replies(
        "Done.",
        make_error_reply(401, f"Bad key {API_KEY}"),
        make_error_reply(500, "PRIVATE"),
        lambda request: send_stream(request, [], "reset"),
    )
    replies = []
    for data in (
        None,
        None,
        None,
        None,
        b"{",
        json.dumps({"messages": [{"content": [API_KEY]}], "input": [API_KEY]}).encode(),
    ):
        async with client.post(data) as response:
            (body,) = await asyncio.gather(response.read(), return_exceptions=True)
            replies.append(f"{response.headers} {body}")
    reader, writer = await asyncio.open_connection("127.0.0.1", gearbox_process.port)
    writer.write(f"POST /t/{TOKEN}/v1/messages HTTP/1.1\r\nx-api-key: {API_KEY}\x00\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    await provider.stop()
    replies += (
        str((await client.send()).data),
        str(await gearbox_process.get_records()),
        str(await gearbox_process.get("health")),
    )
    gearbox_process.process.terminate()
    assert await gearbox_process.process.wait() == 0

    assert not [reply for reply in replies if API_KEY in reply]
    files = [gearbox_process.log, *gearbox_process.data_dir.iterdir()]
    assert not [
        (file.name, secret)
        for file in files
        for secret in (API_KEY, TOKEN, "PRIVATE")
        if secret.encode() in file.read_bytes()
    ]
    lines = [json.loads(line) for line in gearbox_process.log.read_text().splitlines()]
    assert sum(line["event"] == "request" for line in lines) == 7
