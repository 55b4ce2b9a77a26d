import random
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.admin.traffic import add_record
from tests.cli.commands import run_cli

RETENTION = {"retention": {"days": 36500}}


async def test_any_period_counts_exactly_its_requests(gearbox):
    await gearbox.start(top=RETENTION)
    rng, start = random.Random(0), 1_750_000_000
    times = [start + rng.randrange(4 * 86400) for _ in range(300)]
    for timestamp in times:
        add_record(gearbox, timestamp)
    for _ in range(40):
        since = rng.choice(times) + rng.choice((-1, 0, 1))
        until = rng.choice([since + rng.randrange(90), max(since, rng.choice(times))])
        since_text, until_text = (datetime.fromtimestamp(t).astimezone().isoformat() for t in (since, until))
        stats = await gearbox.get(f"stats?since={since_text}&until={until_text}")
        expected_count = sum(since <= timestamp < until for timestamp in times)
        assert stats["total"]["requests"] == expected_count
        assert sum(bucket["requests"] for bucket in stats["series"]) == expected_count


async def test_days_follow_the_time_zone_across_daylight_saving(gearbox):
    await gearbox.start(top=RETENTION)
    zone = ZoneInfo("America/New_York")
    for day in (8, 9, 10):
        add_record(gearbox, datetime(2025, 3, day, 23, 30, tzinfo=zone).timestamp())
    stats = await gearbox.get(f"stats?since=2025-03-01&until=2025-03-10&time_zone={zone.key}")
    midnights = [datetime(2025, 3, day, tzinfo=zone).timestamp() for day in (8, 9)]
    assert [bucket["time"] for bucket in stats["series"]] == midnights


async def test_stop_by_the_user_is_not_a_failure(gearbox):
    await gearbox.start()
    for outcome, client in (("left", "dsh"), ("left", "dsh"), ("cut", "codex")):
        add_record(gearbox, time.time(), outcome=outcome, client=client)
    clients = (await gearbox.get("stats?since=today"))["clients"]
    assert [(row["client"], row["failed"], row["stopped"]) for row in clients] == [
        ("dsh", 0, 2),
        ("codex", 1, 0),
    ]


async def test_lower_retention_prunes_in_batches_and_keeps_totals(gearbox):
    await gearbox.start()
    for _ in range(1000):
        add_record(gearbox, time.time())
    await gearbox.services.flush()
    await gearbox.configure(top={"retention": {"requests": 1}})
    assert [len(await gearbox.get_records()) for _ in range(5)] == [800, 600, 400, 200, 1]
    assert (await gearbox.get("stats?since=today"))["total"]["cost"] == 1000


@pytest.mark.parametrize(
    "query", ["since=soon", "until=2020-01-01&since=2021-01-01", "time_zone=Moon", "hours=1&since=today"]
)
async def test_invalid_parameter_is_named(gearbox, query):
    await gearbox.start()
    async with gearbox.http.get(f"{gearbox.url}/gearbox/api/stats?{query}") as response:
        assert (await response.json())["error"]["message"].startswith(f"`{query.partition('=')[0]}`")


async def test_cli_selects_the_period(gearbox):
    await gearbox.start()
    for age_days in (0, 2):
        add_record(gearbox, time.time() - age_days * 86400)
    for since, expected_count in (("today", 1), ("0001-01-01", 2), ("9999-01-01", 0)):
        result = await run_cli("stats", "--since", since, "--json", "--port", gearbox.port)
        assert result.json["total"]["requests"] == expected_count
