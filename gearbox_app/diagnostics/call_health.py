"""Formats the health of a route's calls for the terminal."""

import time

from gearbox_app.api_models import RouteBudget
from proxy.records.health import CallHealth, Failure


def format_call_health(health: CallHealth) -> str:
    parts: list[str] = ["not called recently" if health.state == "unknown" else health.state]
    if health.last_success:
        parts.append(f"last success at {_format_time(health.last_success)}")
    if health.error_rate is not None:
        parts.append(f"{health.error_rate:.0%} of {health.calls} recent calls failed")
    if health.first_byte_ms is not None:
        parts.append(f"first byte after {health.first_byte_ms:.0f} ms")
    if failure := health.last_failure:
        parts.append(f"last failure at {_format_time(failure.time)}: {format_failure(failure)}")
    return "; ".join(parts)


def format_failure(failure: Failure) -> str:
    cause = f"HTTP {failure.status}" if failure.status and failure.status >= 300 else failure.cause
    return ", ".join(filter(None, (cause, failure.message)))


def format_budget(budget: RouteBudget) -> str:
    limit = "" if budget.daily_usd is None else f" of ${budget.daily_usd:g}"
    return f"${budget.charged_today_usd:.4f}{limit} charged today"


def _format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
