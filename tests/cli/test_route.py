import asyncio

import pytest
from aiohttp import web
from typer.testing import CliRunner

from gearbox_app.cli import app, route_prompts
from proxy.gateway.live_config import LiveConfig
from tests.cli.commands import reserve_closed_port, run_cli

KEY = "sk-pasted-0123456789"


@pytest.fixture
def config(tmp_path):
    return tmp_path / "new" / "config.yaml"


async def add_route(config, *arguments, stdin):
    command = ["route", "add", *arguments, "--config", str(config)]
    return await asyncio.to_thread(CliRunner().invoke, app, command, stdin, catch_exceptions=False)


async def test_route_is_added_listed_tested_and_removed(config, provider):
    for name in ("default", "spare"):
        await add_route(config, name, "--url", provider.url, "--model", "m", "--api-key-stdin", stdin=KEY)
    listing = (await run_cli("route", "list", "--config", config)).stdout
    assert listing.count(provider.url) == 2
    assert KEY not in listing
    assert (await run_cli("route", "test", "spare", "--config", config)).status == 0
    assert [request.headers["Authorization"] for request in provider.requests] == [f"Bearer {KEY}"]
    await run_cli("route", "remove", "spare", "--config", config)
    assert list(LiveConfig(config).routes) == ["default"]


async def test_omitted_options_keep_their_values(config, provider):
    await add_route(
        config, "default", "--url", provider.url, "--protocol", "chat", "--api-key-stdin", stdin=KEY
    )
    await add_route(config, "default", "--model", "m", stdin="")
    upstream = LiveConfig(config).routes["default"].upstream
    assert (upstream.model, upstream.urls) == ("m", {"chat": provider.url})
    assert [key.value for key in upstream.list_keys()] == [KEY]


async def test_terminal_is_asked_for_missing_values(config, provider, monkeypatch):
    monkeypatch.setattr(route_prompts, "is_interactive", lambda: True)
    provider.enqueue_replies(lambda _: web.json_response({"data": [{"id": "listed"}]}))
    result = await add_route(config, "default", stdin=f"{provider.url}\n{KEY}\nlisted\ny\n")
    assert "  listed\n" in result.output
    assert KEY not in result.output
    assert provider.last_request.json["model"] == "listed"
    assert LiveConfig(config).routes["default"].upstream.model == "listed"


async def test_missing_upstream_is_an_error_without_a_terminal(config):
    assert "provider" in (await run_cli("route", "add", "a", "--config", config)).error_line
    assert not config.exists()


async def test_unreachable_upstream_fails_the_test(config):
    with reserve_closed_port() as port:
        await add_route(config, "default", "--url", f"http://127.0.0.1:{port}", "--model", "m", stdin="")
        assert str(port) in (await run_cli("route", "test", "default", "--config", config)).error_line
