"""A total that excludes model calls counts them, in every output."""

import json
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from proxy.storage.migrations import MIGRATIONS, apply_migrations
from proxy.storage.store import FILE_NAME
from tests.cli.commands import run_cli
from tests.support.replies import ScriptedReply


@pytest.fixture
async def agent(gearbox):
    """Has made one priced call and ten unpriced calls in one turn."""
    agent = (await gearbox.start()).create_client("chat")
    agent.add_message("Hello")
    await agent.send(keep=False)
    agent.fields["model"] = "unlisted"
    for _ in range(10):
        await agent.send(keep=False)
    return agent


async def test_api_counts_unpriced_calls_after_restart(gearbox, agent):
    await gearbox.restart()
    session, stats = await gearbox.get("sessions/s1"), await gearbox.get("stats")
    assert session["metrics"]["unpriced_calls"] == 10
    assert [turn["unpriced_calls"] for turn in session["turns"]] == [10]
    assert stats["total"]["unpriced_calls"] == 10
    assert [row["unpriced_calls"] for row in stats["models"]] == [10, 0]
    assert sum(bucket["unpriced_calls"] for bucket in stats["series"]) == 10


async def test_metrics_count_unpriced_calls(gearbox, agent):
    async with gearbox.http.get(f"{gearbox.url}/metrics") as response:
        assert 'gearbox_unpriced_calls_total{route="default"} 10.0' in await response.text()


@pytest.mark.parametrize("command", ["sessions", "stats"])
async def test_cli_marks_cost_as_partial(gearbox, agent, command):
    assert (
        "(partial: 10 unpriced calls)"
        in (await run_cli(command, "--port", gearbox.port)).stdout.splitlines()[-1]
    )


async def test_status_command_marks_cost_as_partial(agent):
    assert "(partial: 10 unpriced calls)" in (await agent.send_message("/gearbox")).text


async def test_cli_marks_token_totals_as_partial(gearbox, provider):
    agent = (await gearbox.start()).create_client("chat")
    provider.enqueue_replies("One.", ScriptedReply("Two.", usage=None))
    await agent.send_message("Hello")
    await agent.send_message("Again")
    output = " ".join((await run_cli("stats", "--port", gearbox.port)).stdout.split())
    assert "100 (partial) 900 (partial) 20 (partial)" in output


async def test_call_without_cached_token_count_is_counted(gearbox, provider):
    agent = (await gearbox.start()).create_client("chat", stream=False)
    usage = {"prompt_tokens": 5000, "completion_tokens": 1}
    provider.enqueue_replies(
        "One.",
        lambda request: web.json_response(
            ScriptedReply("Two.").body("chat", request.json) | {"usage": usage}
        ),
    )
    await agent.send_message("Hello")
    await agent.send_message("Again")
    for totals in ((await gearbox.get("sessions/s1"))["metrics"], (await gearbox.get("stats"))["total"]):
        assert (totals["calls_without_usage"], totals["calls_without_cached_tokens"]) == (0, 1)


def write_format_1_store(data_directory, turn_costs, deleted_indexes):
    """`turn_costs` has the cost of each call of each turn. The session's id is `s1`."""

    def build_totals(costs):
        known_costs = [cost for cost in costs if cost is not None]
        cost = sum(known_costs) if known_costs else None
        return {"model_calls": len(costs), "cost": cost, "cached_tokens": 0, "calls_without_usage": 0}

    calls = [(turn, cost) for turn, costs in enumerate(turn_costs, start=1) for cost in costs]
    statistics = {
        "turns": len(turn_costs),
        "total": build_totals([cost for _, cost in calls]),
        "recent_turns": [build_totals(costs) | {"started": 0} for costs in turn_costs[1:]],
    }
    data_directory.mkdir()
    with closing(sqlite3.connect(data_directory / FILE_NAME)) as database:
        apply_migrations(database, MIGRATIONS[:1])
        insert_session = "INSERT INTO sessions VALUES (?, strftime('%s'), ?)"
        database.execute(insert_session, ("s1", json.dumps(statistics).encode()))
        database.execute(insert_session, ("damaged", b"\xff{"))
        database.executemany(
            "INSERT INTO requests VALUES "
            "(NULL, strftime('%s') - 1, 's1', 'default', 'm', 1, 0, 0, 0, 1, 0, 1, ?, ?)",
            [
                (cost, json.dumps({"turn": turn, "cost": cost}).encode())
                for index, (turn, cost) in enumerate(calls)
                if index not in deleted_indexes
            ],
        )
        database.commit()


@pytest.mark.parametrize("deleted_indexes", [(), (0,), (0, 1)])
async def test_format_1_session_totals_count_unpriced_calls(gearbox, deleted_indexes):
    write_format_1_store(gearbox.data_dir, [[None], [None, 0.25, None], [0.5], [None]], deleted_indexes)
    session = await (await gearbox.start()).get("sessions/s1")
    assert session["metrics"]["unpriced_calls"] == 4
    assert [turn["unpriced_calls"] for turn in session["turns"]] == [2, 0, 1]


async def test_format_1_records_and_stats_count_unpriced_calls(gearbox):
    write_format_1_store(gearbox.data_dir, [[0.25, None, None]], ())
    records = await (await gearbox.start()).get_records()
    assert [record["unpriced_calls"] for record in records] == [0, 1, 1]
    assert [record["attempts"] for record in records] == [None] * 3
    assert (await gearbox.get("stats"))["total"]["unpriced_calls"] == 2
