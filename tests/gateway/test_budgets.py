import asyncio
import sqlite3
from contextlib import closing, suppress
from datetime import date

import pytest
from aiohttp import ClientPayloadError, web

from policies.vision.image_tool import IMAGE_TOOL
from proxy.storage.migrations import MIGRATIONS, apply_migrations
from tests.support.images import make_screenshot
from tests.support.provider import make_error_reply, send_stream
from tests.support.real_clients import ClaudeCode, Codex
from tests.support.recipes import read_recipe
from tests.support.replies import ScriptedReply, make_tool_call

# The default reply has 20 output tokens, so it costs $1.
MODELS = {"*": {"price": {"input": 0, "cached": 0, "output": 50_000}}}
LIMITS = ["session_usd", "daily_usd"]


async def send_messages(client, message_count):
    return [(await client.send_message("Hello")).status for _ in range(message_count)]


async def test_recipe_stops_a_session_and_then_the_day(gearbox, provider):
    await gearbox.start(read_recipe("budgets.md", "Budgets"))
    provider.default = ScriptedReply("Done.", usage=(2_500_000, 0, 0))
    for index in range(4):
        client = gearbox.create_client("chat", session=f"s{index}", model="my-model")
        assert await send_messages(client, 2) == [200, 402]
    reply = await gearbox.create_client("chat", session="last", model="my-model").send_message("Hello")
    assert "routes.default.budget.daily_usd" in reply.error


@pytest.mark.parametrize("limit", LIMITS)
async def test_limit_rejects_without_a_provider_call(gearbox, provider, protocol, streamed, limit):
    options = {"models": MODELS, "fallback": ["spare"]}
    await gearbox.start({"spare": {"models": MODELS}}, budget={limit: 2}, **options)
    client = gearbox.create_client(protocol, stream=streamed)
    assert await send_messages(client, 3) == [200, 200, 402]
    assert f"routes.default.budget.{limit}" in (await client.send()).error
    assert (await client.send_message("/gear fast")).status == 200
    assert len(provider.requests) == 2
    await gearbox.configure({"spare": {"models": MODELS}}, budget={limit: 3}, **options)
    assert await send_messages(client, 2) == [200, 402]


@pytest.mark.parametrize("limit", LIMITS)
async def test_charge_survives_a_kill(gearbox_process, streamed, limit):
    gearbox = await gearbox_process.start(models=MODELS, budget={limit: 1})
    client = gearbox.create_client("chat", stream=streamed)
    await client.send_message("Hello")
    await gearbox.restart()
    assert await send_messages(client, 1) == [402]


@pytest.mark.parametrize("limit", LIMITS)
async def test_journal_restores_unstored_charges_once(gearbox, protocol, limit):
    await gearbox.start(models=MODELS, budget={limit: 3})
    client = gearbox.create_client(protocol)
    await send_messages(client, 2)
    journal = b"".join(path.read_bytes() for path in gearbox.data_dir.glob("charges-*"))
    await gearbox.stop()
    assert not list(gearbox.data_dir.glob("charges-*"))
    with closing(sqlite3.connect(gearbox.data_dir / "gearbox.db")) as database:
        database.executescript("DELETE FROM sessions; DELETE FROM daily_charges")
    (gearbox.data_dir / "charges-1.jsonl").write_bytes(journal + b'\n{"session_id": "\xff' + journal)
    await gearbox.launch()
    assert await send_messages(client, 2) == [200, 402]


async def test_parallel_subagents_count_under_their_parent(gearbox):
    await gearbox.start(models=MODELS, budget={"session_usd": 4})
    headers = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1.0"}
    parent = gearbox.create_client("messages", session=None, headers=headers)
    subagents = [
        gearbox.create_client("messages", session=None, headers=headers | {"x-claude-code-agent-id": name})
        for name in "abc"
    ]
    await parent.send_message("Delegate")
    assert await asyncio.gather(*(send_messages(client, 1) for client in subagents)) == [[200]] * 3
    assert await send_messages(parent, 1) == [402]
    assert await send_messages(subagents[0], 1) == [402]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("move", ["fallback", "rule", "switch"])
async def test_another_route_does_not_reset_the_budget(gearbox, provider, second_provider, limit, move):
    options = {
        "fallback": {"fallback": ["spare"]},
        "rule": {"rules": [{"when": {"purpose": "main"}, "route": "spare"}]},
    }
    spare = {"spare": {"models": MODELS, "upstream": {"url": second_provider.url}}}
    await gearbox.start(spare, models=MODELS, budget={limit: 2}, **options.get(move, {}))
    provider.default, client = make_error_reply(503, "Overloaded"), gearbox.create_client("chat")
    if move == "switch":
        await client.send_message("/route spare")
    assert await send_messages(client, 3) == [200, 200, 402]
    assert len(second_provider.requests) == 2


async def test_exhausted_fallback_does_not_block_the_primary_route(gearbox, provider):
    spare = {"spare": {"models": MODELS, "budget": {"daily_usd": 1}}}
    await gearbox.start(spare, models=MODELS, fallback=["spare"])
    provider.enqueue_replies(make_error_reply(503, "Overloaded"))
    assert await send_messages(gearbox.create_client("chat"), 3) == [200, 200, 200]


async def test_daily_limit_resets_on_the_next_day(gearbox, monkeypatch):
    client = (await gearbox.start(models=MODELS, budget={"daily_usd": 1})).create_client("chat")
    await client.send_message("Hello")
    monkeypatch.setattr("proxy.records.daily_charges.get_local_day", lambda: "2999-01-01")
    assert await send_messages(client, 2) == [200, 402]


async def test_model_without_a_price_is_rejected(gearbox, provider, protocol):
    await gearbox.start(budget={"daily_usd": 1})
    reply = await gearbox.create_client(protocol, model="unlisted").send_message("Hello")
    assert reply.status == 402
    assert "routes.default.models.unlisted.price" in reply.error
    assert not provider.requests


async def test_first_request_waits_for_a_listed_price(gearbox, provider):
    await gearbox.start(upstream={"provider": "openrouter"}, budget={"daily_usd": 1})
    listing = {"data": [{"id": "a/b", "pricing": {"prompt": "0", "completion": "0.05"}}]}
    provider.enqueue_replies(lambda request: web.json_response(listing))
    assert await send_messages(gearbox.create_client("chat", model="a/b"), 2) == [200, 402]


async def test_call_without_usage_is_charged(gearbox, provider, protocol, streamed):
    await gearbox.start(models=MODELS, budget={"session_usd": 0.1})
    provider.default = ScriptedReply("Done.", usage=None)
    assert await send_messages(gearbox.create_client(protocol, stream=streamed), 2) == [200, 402]


async def test_cancelled_call_is_charged(gearbox, provider, protocol):
    await gearbox.start(models=MODELS, budget={"session_usd": 0.01})
    provider.enqueue_replies(
        lambda request: send_stream(
            request, [ScriptedReply("Done.").events(protocol, request.json)[0], asyncio.Event().wait()]
        )
    )
    client = gearbox.create_client(protocol)
    client.add_message("Hello")
    async with client.post() as response:
        await response.content.readany()
    await provider.last_request.closed.wait()
    assert (await client.send()).status == 402


async def test_relayed_call_is_charged_and_limited(gearbox):
    await gearbox.start(models=MODELS, budget={"daily_usd": 1})
    statuses = []
    for path in ("embeddings", "embeddings", "messages/count_tokens"):
        async with gearbox.http.post(
            f"{gearbox.url}/v1/{path}", json={"model": "m", "messages": []}
        ) as response:
            statuses.append(response.status)
            await response.read()
    assert statuses == [200, 402, 200]


async def test_reader_call_counts_against_the_session(gearbox, provider, second_provider):
    reader = {"upstream": {"url": second_provider.url}, "models": MODELS}
    models = {"*": MODELS["*"] | {"images": False}}
    await gearbox.start({"eyes": reader}, models=models, vision={"reader": "eyes"}, budget={"session_usd": 1})
    assert (await gearbox.create_client("chat").send_message("Look", b"\x89PNG")).status == 402
    assert len(second_provider.requests) == 1
    assert not provider.requests


async def test_internal_tool_round_is_limited(gearbox, provider, second_provider, protocol, streamed):
    second_provider.default = ScriptedReply("A cat.", usage=(1, 0, 0))
    reader = {"upstream": {"url": second_provider.url}, "models": MODELS}
    models = {"*": MODELS["*"] | {"images": False}}
    await gearbox.start({"eyes": reader}, models=models, vision={"reader": "eyes"}, budget={"session_usd": 1})
    provider.default = make_tool_call(IMAGE_TOOL.name, image="unknown", question="What is it?")
    client = gearbox.create_client(protocol, stream=streamed)
    client.add_message("Look", b"\x89PNG")
    body = b""
    async with client.post() as response:
        with suppress(ClientPayloadError):
            async for chunk in response.content.iter_any():
                body += chunk
    assert response.status == (200 if streamed else 402)
    assert b"budget.session_usd" in body
    assert len(provider.requests) == 1


async def test_daily_totals_outlast_retention(gearbox):
    gearbox.write_config(top={"retention": {"requests": 1}}, models=MODELS)
    await gearbox.launch()
    for _ in range(3):
        await gearbox.create_client("chat").send_message("Hello")
        assert len(await gearbox.get_records()) == 1
    query = "SELECT day, route, model, client, requests, output_tokens, cost FROM daily_totals"
    rows = await gearbox.services.store.read(lambda database: database.execute(query).fetchall())
    assert rows == [(date.today().isoformat(), "default", "deepseek-flash", "other", 3, 60, 3)]


def test_migration_backfills_daily_totals():
    with closing(sqlite3.connect(":memory:")) as database:
        apply_migrations(database, MIGRATIONS[:1])
        records = [(2, b'{"client":"dsh","outcome":"left"}'), (None, b'{"client":"dsh"}'), (1, b"damaged")]
        statement = "INSERT INTO requests (time, route, model_calls, cost, record) VALUES (1e9, 'a', 1, ?, ?)"
        database.executemany(statement, records)
        database.commit()
        apply_migrations(database)
        query = "SELECT client, requests, stopped, cost, unpriced_calls FROM daily_totals ORDER BY client"
        assert database.execute(query).fetchall() == [("", 1, 0, 1, 0), ("dsh", 2, 1, 2, 1)]
        assert database.execute("SELECT route, usd FROM daily_charges").fetchall() == [("a", 3)]


@pytest.mark.parametrize(
    ("client_type", "status"),
    [
        pytest.param(ClaudeCode, 402, marks=pytest.mark.claude),
        pytest.param(Codex, 400, marks=pytest.mark.codex),
    ],
)
async def test_real_client_shows_the_limit_and_stops(gearbox, tmp_path, client_type, status):
    await gearbox.start(models=MODELS, budget={"daily_usd": 0})
    result = await client_type(tmp_path, gearbox.url).run("Hello")
    assert "budget.daily_usd" in result.stdout + result.stderr
    assert [record["status"] for record in await gearbox.get_records() if record["purpose"] == "main"] == [
        status
    ]


@pytest.mark.codex
async def test_real_codex_shows_a_limit_within_a_stream(gearbox, provider, second_provider, tmp_path):
    second_provider.default = ScriptedReply("A cat.", usage=(1, 0, 0))
    reader = {"upstream": {"url": second_provider.url}, "models": MODELS}
    models = {"*": MODELS["*"] | {"images": False}}
    await gearbox.start({"eyes": reader}, models=models, vision={"reader": "eyes"}, budget={"session_usd": 1})
    provider.default = make_tool_call(IMAGE_TOOL.name, image="unknown", question="What is it?")
    (image_path := tmp_path / "screen.png").write_bytes(make_screenshot("Hello"))
    result = await Codex(tmp_path, gearbox.url).run("Look", "--image", str(image_path))
    assert "budget.session_usd" in result.stdout + result.stderr
    assert [record["status"] for record in await gearbox.get_records() if record["purpose"] == "main"] == [
        200
    ]


@pytest.mark.dsh
async def test_real_dsh_shows_the_limit_and_stops(gearbox, tmp_path):
    from tests.support.dsh import start_dsh

    await gearbox.start(models=MODELS, budget={"session_usd": 1})
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        await dsh.run("Hello")
        result = await dsh.run("Again")
    assert "budget.session_usd" in repr(result)
    statuses = [record["status"] for record in await gearbox.get_records() if record["purpose"] == "main"]
    assert statuses == [200, 402]
