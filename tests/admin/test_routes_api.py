import json
import os
import stat

import pytest
from aiohttp import web

from gearbox_app.serve import build_app
from proxy.server.access import AccessControl
from tests.support.provider import FakeProvider, make_error_reply

TOKEN = "token-0123456789"
KEY = "sk-pasted-0123456789"
CONFIG = """\
# Header
routes:
  default:
    upstream:
      url: {url}  # Local
"""


@pytest.fixture
async def other_provider():
    provider = await FakeProvider().start()
    yield provider
    await provider.stop()


@pytest.fixture
async def send_request(gearbox, provider, monkeypatch):
    """Starts a server that has a token and exempts its owner, as on loopback."""
    monkeypatch.setattr(
        "tests.support.gearbox.build_app",
        lambda gateway, _: build_app(gateway, AccessControl(gateway.config, TOKEN, exempts_owner=True)),
    )
    gearbox.config_file.write_text(CONFIG.format(url=provider.url))
    await gearbox.launch()

    async def send_request(method, path, token=TOKEN, **body):
        url, headers = f"{gearbox.url}/gearbox/api/routes/{path}", {"x-gearbox-token": token}
        async with gearbox.http.request(method, url, json=body, headers=headers) as response:
            text = await response.text()
        assert KEY not in text
        return response.status, json.loads(text)

    return send_request


def list_key_files(gearbox):
    return sorted(path.name for path in gearbox.config_file.with_name("keys").glob("*"))


@pytest.mark.parametrize("token", ["", "incorrect"])
@pytest.mark.parametrize(
    ("method", "path"), [("PUT", "a"), ("DELETE", "a"), ("POST", "a/models"), ("POST", "a/test")]
)
async def test_owner_needs_the_token(send_request, provider, method, path, token):
    status, _ = await send_request(method, path, token, upstream={"url": provider.url, "model": "m"})
    assert status == 401
    assert not provider.requests + provider.other_requests


async def test_saved_route_sends_its_key(send_request, gearbox, provider, protocol):
    original_text = gearbox.config_file.read_text()
    await send_request("PUT", "a", upstream={"url": provider.url, "model": "m"}, api_key=f" {KEY}\n")
    await gearbox.create_client(protocol, base="/r/a").send_message("Hello")
    assert KEY in str(provider.last_request.headers)
    assert gearbox.config_file.read_text().startswith(original_text)
    assert KEY not in gearbox.config_file.read_text()
    if os.name == "posix":
        assert stat.S_IMODE((gearbox.config_file.parent / "keys/a").stat().st_mode) == 0o600


@pytest.mark.parametrize(("method", "path"), [("PUT", ""), ("POST", "/models"), ("POST", "/test")])
async def test_another_origin_gets_no_saved_secret(
    send_request, gearbox, provider, other_provider, monkeypatch, method, path
):
    monkeypatch.setenv("SECRET", KEY)
    extras = (
        '      headers: {x-a: "${SECRET}"}\n      query:\n        b: "${SECRET}"\n      api_key_env: SECRET\n'
    )
    gearbox.config_file.write_text(CONFIG.format(url=provider.url) + extras)
    await send_request(method, f"default{path}", upstream={"url": other_provider.url, "model": "m"})
    await gearbox.create_client("chat").send_message("Hello")
    (request,) = other_provider.requests + other_provider.other_requests
    assert KEY not in f"{request.headers}{request.path}"
    assert "# Local" in gearbox.config_file.read_text()


async def test_key_file_follows_the_origin(send_request, gearbox, provider, other_provider):
    await send_request("PUT", "a", upstream={"url": provider.url}, api_key="sk-first-0123456789")
    await send_request("PUT", "a", upstream={"url": provider.url}, api_key=KEY)
    await send_request("PUT", "a", upstream={"url": provider.url, "model": "m"})
    await gearbox.create_client("chat", base="/r/a").send_message("Hello")
    assert provider.last_request.headers["Authorization"] == f"Bearer {KEY}"
    assert list_key_files(gearbox) == ["a"]
    await send_request("PUT", "a", upstream={"url": other_provider.url})
    assert list_key_files(gearbox) == []


async def test_url_edited_by_hand_does_not_get_the_saved_key(send_request, gearbox, provider, other_provider):
    await send_request("PUT", "default", upstream={"url": provider.url}, api_key=KEY)
    gearbox.config_file.write_text(gearbox.config_file.read_text().replace(provider.url, other_provider.url))
    await gearbox.services.config.reload()
    assert "another origin" in (await gearbox.create_client("chat").send_message("Hello")).error
    assert not other_provider.requests


@pytest.mark.parametrize(
    ("name", "upstream", "fields", "expected_status"),
    [
        ("a", {"api_key_env": "HOME"}, {}, 400),
        ("a", {"api_key_file": "token"}, {}, 400),
        ("a", {"headers": {"a": "${HOME}"}}, {}, 400),
        ("a", {"provider": "openai"}, {"key_mode": "environment"}, 400),
        ("a", {"provider": "unknown"}, {"api_key": KEY}, 400),
        ("a", {"url": "ftp://127.0.0.1"}, {}, 400),
        ("a", {"url": None}, {}, 400),
        ("a", {}, {"api_key": f"Bearer {KEY}"}, 400),
        ("a", {}, {"api_key": ""}, 400),
        ("..%2Fa", {}, {"api_key": KEY}, 400),
        ("default", {}, {"was": None}, 409),
        ("default", {}, {"was": {"provider": "zai"}}, 409),
    ],
)
async def test_invalid_draft_writes_nothing(
    send_request, gearbox, provider, name, upstream, fields, expected_status
):
    original_text = gearbox.config_file.read_text()
    status, _ = await send_request("PUT", name, upstream={"url": provider.url} | upstream, **fields)
    assert status == expected_status
    assert gearbox.config_file.read_text() == original_text
    assert list_key_files(gearbox) == []


async def test_read_only_config_leaves_no_key_file(send_request, gearbox, provider):
    gearbox.config_file.chmod(0o444)
    status, _ = await send_request("PUT", "a", upstream={"url": provider.url}, api_key=KEY)
    assert status == 409
    assert list_key_files(gearbox) == []


async def test_probes_use_the_unsaved_draft(send_request, gearbox, provider, protocol):
    draft = {"upstream": {"url": provider.url, "protocols": [protocol]}, "api_key": KEY}
    provider.enqueue_replies(lambda _: web.json_response({"data": [{"id": "first"}, {"id": "second"}]}))
    _, result = await send_request("POST", "a/test", **draft)
    assert result == {"error_message": None, "status": 200, "models": ["first"]}
    assert [request.protocol for request in provider.requests] == [protocol]
    assert KEY in str(provider.last_request.headers)
    assert list_key_files(gearbox) == []


@pytest.mark.parametrize("action", ["models", "test"])
@pytest.mark.parametrize(
    ("reply", "expected_text"),
    [
        (make_error_reply(401, f"Bad key {KEY}"), "401: Bad key ***"),
        (make_error_reply(200, b"<html>"), "not"),
    ],
)
async def test_failed_probe_names_the_cause(send_request, provider, action, reply, expected_text):
    provider.default = reply
    _, result = await send_request(
        "POST", f"a/{action}", upstream={"url": provider.url, "model": "m"}, api_key=KEY
    )
    assert expected_text in result["error_message"]


async def test_only_an_unused_route_is_removed(send_request, gearbox, provider):
    original_text = gearbox.config_file.read_text()
    await send_request("PUT", "a", upstream={"url": provider.url}, api_key=KEY)
    text = gearbox.config_file.read_text()
    gearbox.config_file.write_text(text.replace("  default:\n", "  default:\n    fallback: [a]\n"))
    assert "default.fallback" in (await send_request("DELETE", "a"))[1]["error"]["message"]
    gearbox.config_file.write_text(text)
    assert (await send_request("DELETE", "default"))[0] == 409
    assert (await send_request("DELETE", "a"))[0] == 200
    assert gearbox.config_file.read_text() == original_text
    assert list_key_files(gearbox) == []
