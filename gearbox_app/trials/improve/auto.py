"""Implements `learned.auto`, which starts a run when a route has enough usage and is idle.

Usage is read from the request records. They contain no trial requests, because trials use a private instance.
"""

import asyncio
import sqlite3
import time
from contextlib import suppress
from typing import NamedTuple

import structlog

from gearbox_app.trials import TrialError
from gearbox_app.trials.arms import DSH_EFFORTS
from gearbox_app.trials.improve.service import FailedStart, ImprovementService, load_history
from policies.learned.active_runs import ActiveRunCache
from policies.learned.options import get_learned_options
from proxy.gateway.gateway import Gateway
from proxy.pipeline.route import Route
from proxy.utils.errors import StoreError

log = structlog.get_logger()

MIN_TURN_COUNT = 20
MIN_IDLE_SECONDS = 600
MIN_RUN_INTERVAL_SECONDS = 24 * 3600
CHECK_INTERVAL_SECONDS = 60
RETRY_DELAY_SECONDS = 3600
"""The delay after a run fails to start. A change to the config ends the delay."""

_USAGE_QUERY = """
    SELECT count(DISTINCT session || ' ' || json_extract(CAST(record AS TEXT), '$.turn')), session, max(time),
           json_extract(CAST(record AS TEXT), '$.effort') AS effort
    FROM requests WHERE time > ? AND route = ? AND model_calls AND NOT failed
    GROUP BY model, effort ORDER BY 1 DESC
"""


class _ModelUsage(NamedTuple):
    """The usage of one model at one effort level."""

    turn_count: int
    latest_session: str
    latest_time: float
    effort: str


async def run_scheduler(gateway: Gateway) -> None:
    while True:
        for route in list(gateway.config.routes.values()):
            with suppress(StoreError):
                await start_run_if_due(gateway, route, time.time())
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)


async def start_run_if_due(gateway: Gateway, route: Route, now: float) -> None:
    service, options = gateway.shared(ImprovementService), get_learned_options(route)
    start_errors, failure = (
        gateway.shared(ActiveRunCache).start_errors,
        service.failed_starts.get(route.name),
    )
    if failure and failure.route is route and now - failure.time < RETRY_DELAY_SECONDS:
        return
    try:
        history = await load_history(gateway, route.name)
        last_start_time = history.runs[-1].started if history.runs else 0
        is_enabled = options.auto and options.mode == "on" and route.options.upstream.key_source
        if (
            is_enabled
            and now - last_start_time >= MIN_RUN_INTERVAL_SECONDS
            and (run_options := await _get_due_run_options(gateway, route.name, last_start_time, now))
        ):
            await service.start_run(gateway, route.name, "auto", run_options)
            log.info("an improvement run has started", route=route.name, budget=options.budget)
    except (TrialError, OSError) as error:
        log.warning("an improvement run could not start", route=route.name, error=str(error))
        service.failed_starts[route.name] = FailedStart(route, now)
        start_errors[route.name] = str(error)
    else:
        start_errors.pop(route.name, None)


async def _get_due_run_options(gateway: Gateway, route: str, since: float, now: float) -> list[str] | None:
    """Returns the command-line options of a run for the most used model and effort.

    Returns None if no run is due.
    """

    def query_usage(database: sqlite3.Connection) -> list[_ModelUsage]:
        activity_query = "SELECT 1 FROM requests WHERE time > ? AND route = ?"
        if database.execute(activity_query, (now - MIN_IDLE_SECONDS, route)).fetchone():
            return []
        return [_ModelUsage(*row) for row in database.execute(_USAGE_QUERY, (since, route))]

    # An instruction that is learned at an unused effort level would never be sent.
    usages = [usage for usage in await gateway.store.query(query_usage) if usage.effort in DSH_EFFORTS]
    if not usages or sum(usage.turn_count for usage in usages) < MIN_TURN_COUNT:
        return None
    prefix = (await gateway.sessions.get_session(usages[0].latest_session)).statistics.prefix
    return [f"--model={prefix.client_model}", f"--effort={usages[0].effort}"] if prefix else None
