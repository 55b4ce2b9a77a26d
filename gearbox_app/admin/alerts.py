"""Selects the conditions of a route that need the owner's attention."""

from collections.abc import Iterator

from gearbox_app.api_models import Alert, AlertKind, RouteHealth
from proxy.utils.reasons import Reason, get_reason_code, make_reason

_MODEL_LIMITATION_CODES = ("effort.unknown_model", "plans.signed_thinking")
"""With these reasons a stage is unavailable because of the model, and nothing has failed."""


def list_alerts(name: str, route: RouteHealth) -> Iterator[Alert]:
    if route.problem:
        yield Alert(name, "config", route.problem, route.problem_code)
    if route.upstream.state == "failing":
        if route.failover:
            reason = make_reason(
                "health.failover",
                "Route {route} is failing, and its fallback {fallback} serves the requests",
                route=name,
                fallback=route.failover,
            )
        else:
            reason = make_reason("health.outage", "Route {route} is failing", route=name)
        yield _build_alert(name, "failover" if route.failover else "outage", reason)
    else:
        if route.reader and route.reader.state == "failing":
            reason = make_reason("health.reader", "Route {route} is failing as an image reader", route=name)
            yield _build_alert(name, "reader", reason)
        for key in route.keys:
            if key.state in ("rejected", "exhausted") and key.health.state == "failing":
                reason = make_reason(
                    "health.key", "The provider refuses key {key} of route {route}", key=key.label, route=name
                )
                yield _build_alert(name, "key", reason)
    if route.budget and route.budget.is_exhausted:
        reason = make_reason("health.budget", "Route {route} has reached its daily budget", route=name)
        yield _build_alert(name, "budget", reason)
    if route.budget and route.budget.session_usd == 0:
        reason = make_reason("health.zero_budget", "Route {route} has a session budget of 0", route=name)
        yield _build_alert(name, "budget", reason)
    if route.budget and route.budget.unpriced_model:
        reason = make_reason(
            "health.no_price",
            "The budget of route {route} refuses model {model}, which has no price",
            route=name,
            model=route.budget.unpriced_model,
        )
        yield _build_alert(name, "budget", reason)
    for stage_key, stage in route.capabilities.items():
        code = stage.reason_code.code if stage.reason_code else None
        if stage.state == "unavailable" and code not in _MODEL_LIMITATION_CODES:
            reason = make_reason(
                "health.stage", "Stage {stage} is unavailable on route {route}", stage=stage_key, route=name
            )
            yield _build_alert(name, "stage", reason)


def _build_alert(route_name: str, kind: AlertKind, reason: Reason) -> Alert:
    return Alert(route_name, kind, reason.message, get_reason_code(reason))
