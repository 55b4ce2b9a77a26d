"""Measures queries and retention on a large store, and the latency of model calls during them."""

import json
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median, quantiles

import msgspec

from benchmarks.speed.load import build_bodies
from benchmarks.speed.report import ResultRow
from proxy.records.record import Record
from proxy.sessions.statistics import SessionStatistics, TurnTotals, WorkTotals
from proxy.storage.daily_totals import build_totals_statements
from proxy.storage.store import FILE_NAME, Store

SESSION_COUNT, RECORD_COUNT, PERIOD_SECONDS = 10_000, 1_000_000, 29 * 86400
TARGET_MS = 200
MODELS = "deepseek-flash", "deepseek-v4-pro", "local"
SESSION_PATHS = (
    "sessions",
    "sessions?q=task+9999",
    "sessions?q=absent&top_level=true",
    "sessions?sort=cost&offset=9900",
)
STATS_PATHS = (
    "stats",
    "stats?since=today",
    "stats?hours=99",
    "stats?hours=600",
    "stats?time_zone=Australia/Darwin",
)


def populate_store(directory):
    Store(directory).close()
    rng, now = random.Random(0), time.time()

    def build_session_row(index):
        statistics = SessionStatistics(
            updated=now - index * 60,
            title=f"Fix the parser, task {index}",
            route="default",
            model=rng.choice(MODELS),
            total=WorkTotals(cost=rng.random()),
            recent_turns=[TurnTotals(started=now)] * 10,
        )
        return f"s{index}", statistics.updated, msgspec.json.encode(statistics)

    records = {
        model: msgspec.json.encode(Record(route="default", model=model, client="dsh", protocol="chat"))
        for model in MODELS
    }
    request_rows = (
        (now - PERIOD_SECONDS * (1 - index / RECORD_COUNT), f"s{index // 100}", model, records[model])
        for index, model in enumerate(rng.choices(MODELS, k=RECORD_COUNT))
    )
    with closing(sqlite3.connect(directory / FILE_NAME)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        database.executemany(
            "INSERT INTO sessions VALUES (?, ?, ?)", map(build_session_row, range(SESSION_COUNT))
        )
        database.executemany(
            """INSERT INTO requests
            (time, session, model, record, route, model_calls, failed, fresh, cached, output, cost)
            VALUES (?, ?, ?, ?, 'default', 1, 0, 100, 9000, 50, 0.001)""",
            request_rows,
        )
        for statement in build_totals_statements(0):
            database.execute(statement)
        database.commit()


def measure_model_calls(proxy, label, workload):
    """Sends model calls until `workload` returns. Each starts a session, so it waits for a commit."""
    client, durations = proxy.create_client(), []
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(workload)
        while not job.done() or len(durations) < 2:
            headers, (body,) = build_bodies(0, size=0)
            durations.append(client.post_body("messages", body, headers).first_byte_ms)
            time.sleep(0.02)
        job.result()
    statistics = {
        "median": median(durations),
        "p99": quantiles(durations, n=100, method="inclusive")[-1],
        "maximum": max(durations),
    }
    return [
        ResultRow(f"Model call {label}, {name}", {"gearbox": value}, "ms")
        for name, value in statistics.items()
    ]


def measure_large_store(harness, rounds):
    directory = harness.directory / "large"
    directory.mkdir()
    populate_store(directory)
    proxy = harness.start_gearbox(data_dir=directory, retention={"requests": 2 * RECORD_COUNT})
    client, paths = proxy.create_client(), (*SESSION_PATHS, *STATS_PATHS)

    def measure_query(path):
        return median(client.send_request("GET", f"/gearbox/api/{path}").total_ms for _ in range(3 * rounds))

    def lower_retention():
        config_file = harness.directory / f"{proxy.port}.yaml"
        config = json.loads(config_file.read_text()) | {"retention": {"requests": RECORD_COUNT * 4 // 5}}
        config_file.write_text(json.dumps(config))
        while (
            client.send_request("GET", f"/gearbox/api/requests?limit=1&before={RECORD_COUNT // 5}").body
            != b"[]"
        ):
            time.sleep(0.5)

    for path in paths:
        size = f"{SESSION_COUNT:,} sessions" if path in SESSION_PATHS else f"{RECORD_COUNT:,} records"
        yield ResultRow(f"GET {path}, {size}", {"gearbox": measure_query(path)}, "ms", target=TARGET_MS)
    measure_model_calls(proxy, "during warm-up", lambda: None)
    yield from measure_model_calls(proxy, "without queries", lambda: time.sleep(rounds))
    yield from measure_model_calls(proxy, "during these queries", lambda: list(map(measure_query, paths)))
    yield from measure_model_calls(proxy, "after retention is lowered", lower_retention)
