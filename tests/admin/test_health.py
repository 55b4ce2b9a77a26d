"""Tests the health of upstreams, keys, readers and sessions."""

import asyncio
import json
import sys

import pytest

from gearbox_app.diagnostics.checks import run_checks
from tests.support.gearbox import GearboxProcess
from tests.support.provider import make_error_reply, send_stream

ROUTE_KEY = "route-key-without-a-known-format"
PRICE = {"price": {"input": 1000, "cached": 1000, "output": 1000}}


async def get_route(gearbox, name="default"):
    return (await gearbox.get("health"))["routes"][name]


async def list_alert_kinds(gearbox):
    return [alert["kind"] for alert in (await gearbox.get("health"))["alerts"]]


async def get_session_failure(gearbox):
    return (await gearbox.get("health"))["failing_sessions"].get("s1")


async def test_upstream_without_calls_is_unknown(gearbox):
    upstream = (await get_route(await gearbox.start()))["upstream"]
    assert upstream["state"] == "unknown"
    assert upstream["error_rate"] is None


async def test_outage_is_reported_until_a_call_succeeds(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(make_error_reply(503, "The model is overloaded"))
    await client.send_message("Hello")
    assert await list_alert_kinds(gearbox) == ["outage"]
    assert (await get_session_failure(gearbox))["message"] == "The model is overloaded"

    await client.send_message("Hello again")
    upstream = (await get_route(gearbox))["upstream"]
    assert await list_alert_kinds(gearbox) == []
    assert await get_session_failure(gearbox) is None
    assert upstream["error_rate"] == 0.5
    assert upstream["last_failure"]["status"] == 503
    assert upstream["first_byte_ms"] > 0


async def test_unreachable_upstream_is_cleared_by_a_new_url(gearbox, unused_tcp_port):
    await gearbox.start(upstream={"url": f"http://127.0.0.1:{unused_tcp_port}"})
    await gearbox.create_client("chat").send_message("Hello")
    await gearbox.configure(upstream={"url": f"http://127.0.0.1:{unused_tcp_port}"}, gear={"default": "fast"})
    assert (await get_route(gearbox))["upstream"]["last_failure"]["cause"] == "unreachable"
    assert await list_alert_kinds(gearbox) == ["outage"]
    await gearbox.configure()
    assert await list_alert_kinds(gearbox) == []


@pytest.mark.parametrize("status", [400, 401, 404])
async def test_client_error_fails_only_its_session(gearbox, provider, status):
    provider.default = make_error_reply(status, "No")
    await (await gearbox.start()).create_client("chat").send_message("Hello")
    assert await list_alert_kinds(gearbox) == []
    assert (await get_session_failure(gearbox))["status"] == status


async def test_unlisted_model_is_no_alert(gearbox):
    await gearbox.start(upstream={"provider": "openai", "model": "unlisted"})
    assert (await get_route(gearbox))["capabilities"]["effort"]["state"] == "unavailable"
    assert await list_alert_kinds(gearbox) == []


async def test_failover_names_the_fallback(gearbox, provider):
    await gearbox.start({"spare": {}}, fallback=["spare"])
    provider.enqueue_replies(make_error_reply(500, "down"))
    await gearbox.create_client("chat").send_message("Hello")
    assert await list_alert_kinds(gearbox) == ["failover"]
    assert (await get_route(gearbox))["failover"] == "spare"
    assert await get_session_failure(gearbox) is None


async def test_failure_of_every_route_describes_one_route(gearbox, unused_tcp_port_factory):
    url, spare_url = (f"http://127.0.0.1:{unused_tcp_port_factory()}" for _ in range(2))
    spare = {"upstream": {"url": spare_url, "model": "second"}}
    await gearbox.start({"spare": spare}, upstream={"url": url, "model": "first"}, fallback=["spare"])
    await gearbox.create_client("chat").send_message("Hello")
    failure = await get_session_failure(gearbox)
    assert failure["route"] == "default"
    assert url in failure["message"]
    assert [(record["route"], record["model"]) for record in await gearbox.get("requests")] == [
        ("default", "first")
    ]


async def test_each_key_has_its_own_health(gearbox, provider, monkeypatch):
    monkeypatch.setenv("KEY_A", f"{ROUTE_KEY}-a")
    monkeypatch.setenv("KEY_B", f"{ROUTE_KEY}-b")
    await gearbox.start(upstream={"api_key_env": ["KEY_A", "KEY_B"]})
    provider.enqueue_replies(make_error_reply(401, "Revoked"))
    await gearbox.create_client("chat").send_message("Hello")
    states = {key["label"]: key["health"]["state"] for key in (await get_route(gearbox))["keys"]}
    assert states == {"KEY_A": "failing", "KEY_B": "ok"}
    assert await list_alert_kinds(gearbox) == ["key"]


@pytest.mark.parametrize("status", [None, 503, 401, 402, 403, 429])
async def test_key_fails_only_for_a_key_error(gearbox, provider, monkeypatch, unused_tcp_port, status):
    monkeypatch.setenv("KEY_A", ROUTE_KEY)
    url = provider.url if status else f"http://127.0.0.1:{unused_tcp_port}"
    await gearbox.start(upstream={"url": url, "api_key_env": "KEY_A"})
    provider.default = make_error_reply(status or 500, "No")
    await gearbox.create_client("chat").send_message("Hello")
    route = await get_route(gearbox)
    assert route["upstream"]["state"] == "failing"
    assert route["keys"][0]["health"]["state"] == ("unknown" if status in (None, 503) else "failing")


@pytest.mark.parametrize(
    "options",
    [
        {"upstream": {"model": "unlisted"}},
        {"upstream": {"model": "unlisted"}, "budget": {"daily_usd": 5}, "models": {"unlisted": PRICE}},
        {"upstream": {"model": "deepseek-flash"}, "budget": {"daily_usd": 5}},
    ],
)
async def test_unpriced_model_is_an_alert_until_the_config_changes(gearbox, options):
    await gearbox.start(upstream={"model": "unlisted"}, budget={"daily_usd": 5})
    await gearbox.create_client("chat").send_message("Hello")
    assert await list_alert_kinds(gearbox) == ["budget"]
    await gearbox.configure(**options)
    assert await list_alert_kinds(gearbox) == []


async def test_zero_session_budget_is_an_alert(gearbox):
    assert await list_alert_kinds(await gearbox.start(budget={"session_usd": 0})) == ["budget"]


async def test_error_inside_a_stream_is_reported_with_its_text(gearbox, provider):
    event = b'data: {"error": {"message": "The engine crashed"}}\n\n'
    provider.default = lambda request: send_stream(request, [event])
    await gearbox.start()
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    url, headers = f"{gearbox.url}/v1/chat/completions", {"x-gearbox-session": "s1"}
    async with gearbox.http.post(url, json=body, headers=headers) as response:
        await response.read()
    assert (await get_session_failure(gearbox))["message"] == "The engine crashed"


async def test_error_text_is_masked_and_not_stored(gearbox, provider, monkeypatch):
    monkeypatch.setenv("KEY_A", ROUTE_KEY)
    await gearbox.start(upstream={"api_key_env": "KEY_A"})
    provider.default = make_error_reply(500, f"quoted-prompt \ud83d {ROUTE_KEY} sk-abc123def456ghi789jkl012")
    await gearbox.create_client("chat").send_message("Hello")
    health = json.dumps(await gearbox.get("health"))
    assert ROUTE_KEY not in health
    assert "sk-abc" not in health

    provider.default = make_error_reply(500, "quoted-prompt")
    await gearbox.create_client("chat").send_message("Hello")
    assert (await get_session_failure(gearbox))["message"] == "quoted-prompt"
    await gearbox.restart()
    assert (await get_route(gearbox))["upstream"]["last_failure"]["status"] == 500
    assert (await get_session_failure(gearbox))["status"] == 500
    files = [file for file in gearbox.data_dir.iterdir() if file.is_file()]
    assert not [file for file in files if b"quoted-prompt" in file.read_bytes()]


async def test_reader_fails_although_its_upstream_is_available(gearbox, second_provider):
    reader = {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}
    await gearbox.start({"reader": reader}, vision={"reader": "reader", "mode": "text-only"})
    second_provider.default = make_error_reply(403, "Not allowed")
    image = {"type": "image_url", "image_url": {"url": f"{second_provider.url}/picture.png"}}
    client = gearbox.create_client("chat")
    await client.send_message(image)
    assert await list_alert_kinds(gearbox) == ["reader"]
    second_provider.default = "A cat"
    await gearbox.create_client("chat", session="s2").send_message(image)
    assert (await get_route(gearbox, "reader"))["reader"]["state"] == "ok"


@pytest.mark.slow
async def test_route_list_shows_the_running_servers_health(provider, tmp_path):
    provider.default = make_error_reply(503, "The model is overloaded")
    server = GearboxProcess(tmp_path, provider)
    try:
        await (await server.start()).create_client("chat").send_message("Hello")
        command = "-m", "gearbox_app", "route", "list", "--data-dir", server.data_dir
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, stdout=asyncio.subprocess.PIPE
        )
        output = (await process.communicate())[0].decode()
    finally:
        await server.close()
    assert "default: failing" in output


async def test_budget_alert_clears_when_the_limit_is_raised(gearbox):
    await gearbox.start(budget={"daily_usd": 0.5}, models={"*": PRICE})
    await gearbox.create_client("chat").send_message("Hello")
    assert (await get_route(gearbox))["budget"]["charged_today_usd"] == pytest.approx(1.02)
    assert await list_alert_kinds(gearbox) == ["budget"]
    await gearbox.configure(budget={"daily_usd": 5}, models={"*": PRICE})
    assert await list_alert_kinds(gearbox) == []


async def test_doctor_reports_a_reachable_but_failing_upstream(gearbox, provider):
    provider.default = make_error_reply(503, "The model is overloaded")
    await (await gearbox.start()).create_client("chat").send_message("Hello")
    findings = await run_checks(gearbox.config_file, True, gearbox.data_dir, gearbox.url, None)
    (finding,) = [finding for finding in findings if finding.check == "calls"]
    assert finding.status == "failed"
    assert "HTTP 503, The model is overloaded" in finding.detail
