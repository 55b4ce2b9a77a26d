"""Measures the API and the CLI with 100,000 recorded requests, and the intent classifier."""

import asyncio
import random
import subprocess
import sys
import time
import timeit
from statistics import median

import structlog

from benchmarks.speed.report import ResultRow
from benchmarks.speed.workload import load_source_text
from policies.intent.classifier import classify
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.messages.parts import Usage
from proxy.records.record import Attempt, Record

API_PATHS = "health", "sessions", "sessions/s7", "requests?session=s7", "stats?hours=24", "stats"


async def populate_store(directory):
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    gateway, rng = Gateway(LiveConfig(directory / "none.yaml"), directory), random.Random(0)
    for index in range(100_000):
        timestamp, name = time.time() - (100_000 - index) * 20, f"s{index // 50}"
        record = Record(
            time=timestamp, session=name, route="default", model=rng.choice("abc"), protocol="messages"
        )
        attempt = Attempt(route="default", model=record.model, billable=True, start_ms=0, duration_ms=1)
        attempt.set_usage(Usage(100, 9000, 0, 50), None)
        record.set_attempts([attempt])
        gateway.record_writer.add(record)
        if index % 50 == 0:
            session = await gateway.sessions.get_session(name)
            session.statistics.updated = timestamp
            gateway.sessions.mark_dirty(session)
    await gateway.close()


def measure_interfaces(harness, rounds):
    directory = harness.directory / "recorded"
    directory.mkdir()
    asyncio.run(populate_store(directory))
    client = harness.start_gearbox(data_dir=directory).create_client()
    for path in ("/", "/metrics", *(f"/gearbox/api/{api_path}" for api_path in API_PATHS)):
        durations = [client.send_request("GET", path).total_ms for _ in range(3 * rounds)]
        yield ResultRow(f"GET {path}", {"gearbox": median(durations)}, "ms")
    for command, target in (("--help", 0.3), ("stats", None), ("sessions", None)):
        command_line = [
            sys.executable,
            "-m",
            "proxy",
            command,
            *(() if target else ("--data-dir", directory)),
        ]
        durations = timeit.repeat(
            lambda command_line=command_line: subprocess.run(command_line, check=True, capture_output=True),
            number=1,
        )
        yield ResultRow(f"gearbox {command}", {"gearbox": median(durations)}, "s", None, target)


def measure_intent_classifier(harness, rounds):
    texts = [load_source_text()[start:][:size] for start in range(0, 10**6, 10**4) for size in (80, 10**6)]
    texts += ["x" * 10**7, "修复" * 10**6, "fix not add " * 10**6]
    max_seconds = max(min(timeit.repeat(lambda text=text: classify(text), number=1)) for text in texts)
    yield ResultRow(
        "Classifying a task, slowest of 203 up to 12 MB", {"gearbox": max_seconds * 1000}, "ms", None, 5
    )
