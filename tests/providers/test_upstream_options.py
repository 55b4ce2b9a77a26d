import asyncio
import json

import pytest
from aiohttp import web
from yarl import URL

from proxy.config.schema import UpstreamOptions
from proxy.providers import proxies
from proxy.providers.upstream import Upstream
from tests.support.provider import make_error_reply

SECRET = "s3cret/value+0123"
OPTIONS = {
    "headers": {"x-portal": "Bearer ${PORTAL}"},
    "query": {"tenant": "${PORTAL}"},
    "extra_body": {"provider": {"sort": "price"}},
}


@pytest.fixture(autouse=True)
def _set_variables(monkeypatch):
    monkeypatch.setenv("PORTAL", SECRET)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield
    proxies.find_proxy.cache_clear()


async def test_options_reach_model_call(gearbox, provider, protocol):
    await gearbox.start(upstream=OPTIONS | {"protocols": ["chat"]})
    reply = await gearbox.create_client(protocol).send_message("Hello")
    request = provider.last_request
    assert request.headers["x-portal"] == f"Bearer {SECRET}"
    assert request.request.query["tenant"] == SECRET
    assert request.json["provider"] == {"sort": "price"}
    assert reply.applied["extra_body"] == "merged"


async def test_options_reach_relayed_request(gearbox, provider):
    await gearbox.start(upstream=OPTIONS)
    body = {"model": "m", "provider": {"zdr": True}}
    await gearbox.http.post(f"{gearbox.url}/v1/embeddings?tenant=other&a=1", json=body)
    [request] = provider.other_requests
    assert request.headers["x-portal"] == f"Bearer {SECRET}"
    assert list(request.request.query.items()) == [("a", "1"), ("tenant", SECRET)]
    assert request.json["provider"] == {"zdr": True, "sort": "price"}


async def test_secrets_stay_out_of_errors_and_fallback(gearbox, provider, second_provider):
    await gearbox.start({"b": {"upstream": {"url": second_provider.url}}}, upstream=OPTIONS, fallback=["b"])
    provider.default = lambda request: make_error_reply(503, f"{request.path} {SECRET}")(request)
    second_provider.default = make_error_reply(503, "Down")
    reply = await gearbox.create_client("chat").send_message("Hello")
    other = second_provider.last_request
    visible = reply.data, other.path, other.headers, await gearbox.get("health"), await gearbox.get_records()
    assert "s3cret" not in str(visible)


async def test_unset_variable_is_named(gearbox, monkeypatch):
    monkeypatch.delenv("PORTAL")
    await gearbox.start(upstream=OPTIONS)
    assert "$PORTAL" in (await gearbox.create_client("chat").send_message("Hello")).error


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"headers": {"a": "b\nc"}}, "line break"),
        ({"headers": {"Content-Length": "1"}}, "sets the header"),
        ({"query": {"a": "${1"}}, "does not begin"),
        ({"extra_body": {"stream": False}}, "must not set"),
    ],
)
def test_invalid_option_is_rejected(options, expected):
    with pytest.raises(ValueError, match=expected):
        UpstreamOptions(**options)


async def test_azure_deployment_gets_key_and_version(gearbox, provider, protocol):
    url = provider.url.replace("/v1", "/openai/deployments/d1")
    upstream = {"provider": "openai", "url": url, "api_key_env": "PORTAL", "query": {"api-version": "2025"}}
    await gearbox.start(upstream=upstream)
    await gearbox.create_client(protocol).send_message("Hello")
    assert provider.last_request.path == "/openai/deployments/d1/chat/completions?api-version=2025"
    assert provider.last_request.headers["api-key"] == SECRET
    assert "authorization" not in provider.last_request.headers


async def test_translation_keeps_only_api_version(gearbox, provider):
    await gearbox.start(upstream={"protocols": ["chat"]})
    client = gearbox.create_client("messages")
    client.add_message("Hello")
    await gearbox.http.post(f"{gearbox.url}/v1/messages?beta=true&api-version=1", json=client.body())
    assert provider.last_request.path == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize(
    ("base_path", "path", "expected"),
    [
        ("", "/responses", "/openai/v1/responses"),
        ("", "/openai/deployments/d/chat/completions", "/openai/deployments/d/chat/completions"),
        ("/openai", "/chat/completions", "/openai/deployments/m/chat/completions"),
        ("/openai/v1", "/chat/completions", "/openai/v1/chat/completions"),
        ("/openai/deployments/d", "/responses", "/openai/responses"),
        ("/openai/deployments/d", "/openai/deployments/x/embeddings", "/openai/deployments/d/embeddings"),
    ],
)
def test_azure_path_follows_base_url(base_path, path, expected):
    assert (
        Upstream(url=f"https://r.openai.azure.com{base_path}").build_url("chat", path, "", "m").path
        == expected
    )


async def copy_stream(reader, writer):
    while data := await reader.read(2**16):
        writer.write(data)
    writer.close()


async def test_socks_proxy_resolves_host(gearbox, provider, monkeypatch):
    handshakes = []

    async def serve_socks(reader, writer):
        await reader.read(512)
        writer.write(b"\5\2")
        handshakes.append(await reader.read(512))
        writer.write(b"\1\0")
        handshakes.append(await reader.read(512))
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", URL(provider.url).port)
        writer.write(b"\5\0\0\1" + bytes(6))
        await asyncio.gather(copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer))

    async with await asyncio.start_server(serve_socks, "127.0.0.1", 0) as server:
        monkeypatch.setenv("ALL_PROXY", f"socks5h://me:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await gearbox.start(upstream={"url": "http://provider.invalid/v1"})
        reply = await gearbox.create_client("chat").send_message("Hello")
        await gearbox.stop()
    assert reply.text == "Done."
    assert handshakes == [b"\1\2me\4p@ss", b"\5\1\0\3\x10provider.invalid\0\x50"]


@pytest.mark.parametrize(("scheme", "expected"), [("socks5", "SOCKS proxy failed"), ("ftp", "$ALL_PROXY")])
async def test_proxy_failure_hides_password(gearbox, second_provider, monkeypatch, scheme, expected):
    await second_provider.stop()
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter22@127.0.0.1:{URL(second_provider.url).port}")
    await gearbox.start(upstream={"url": "http://provider.invalid/v1"})
    reply = await gearbox.create_client("chat").send_message("Hello")
    assert expected in reply.error
    assert "hunter22" not in reply.error


COUNT_REQUESTS = {"messages/count_tokens": "messages", "responses/input_tokens": "input"}


async def count_tokens(gearbox, path, content="word " * 400):
    body = {"model": "m", COUNT_REQUESTS[path]: [{"role": "user", "content": content}]}
    async with gearbox.http.post(f"{gearbox.url}/v1/{path}", json=body) as response:
        return response.status, json.loads(await response.read()).get("input_tokens")


@pytest.mark.parametrize("path", COUNT_REQUESTS)
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda request: web.json_response({"input_tokens": 7}), (200, 7)),
        (make_error_reply(404, b"404 page not found"), (200, pytest.approx(500, rel=0.2))),
        (make_error_reply(404, "model: m"), (404, None)),
        (make_error_reply(401, "Invalid key"), (401, None)),
    ],
)
async def test_count_is_estimated_only_without_endpoint(gearbox, provider, path, step, expected):
    await gearbox.start()
    provider.default = step
    assert await count_tokens(gearbox, path) == expected


@pytest.mark.parametrize("path", COUNT_REQUESTS)
async def test_count_on_translated_route_is_local(gearbox, provider, path):
    await gearbox.start(upstream={"protocols": ["chat"]})
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 10**6}}
    assert await count_tokens(gearbox, path, [image]) == (200, pytest.approx(1600, rel=0.1))
    assert not provider.other_requests
