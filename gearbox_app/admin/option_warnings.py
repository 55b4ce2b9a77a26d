"""Finds the saved options of a route that have no effect, or not the one that their value suggests."""

from collections.abc import Iterator, Mapping
from typing import Any

from gearbox_app.config_editor.route_options import get_option_values
from gearbox_app.config_editor.yaml_text import KeyPath
from proxy.config.rules import RuleConditions
from proxy.messages.effort import EFFORT_LEVELS
from proxy.pipeline.route import Route
from proxy.providers.catalogue import Model
from proxy.providers.model_list import fill_unknown_fields
from proxy.providers.transport import is_loopback
from proxy.providers.upstream import matches_pattern
from proxy.records.cost import select_price
from proxy.utils.reasons import Reason, make_reason

type _Warnings = Iterator[tuple[KeyPath, Reason]]
type _Values = Mapping[KeyPath, Any]

_EFFORT_KEYS = (("effort", "default"), ("gear", "fast", "effort"), ("gear", "max", "effort"))


def find_warnings(route: Route, routes: Mapping[str, Route]) -> _Warnings:
    values = get_option_values(route.options)
    yield from _check_routing(route, routes)
    yield from _check_efforts(route, values)
    yield from _check_reader(route, routes, values)
    yield from _check_budget(route, routes)
    if values.get(("loops", "mode")) == "off":
        for name in ("note_after", "stop_after", "escalate_to"):
            yield ("loops", name), _explain_mode("loops.mode", "off")
    for section in values["sections",]:
        if not section.get("text", "file").strip():
            yield (
                ("sections",),
                make_reason("warning.empty", "No effect: {name} is empty.", name=section["name"]),
            )
    if model := route.upstream.model:
        for pattern in route.options.models:
            if not matches_pattern(model, pattern):
                reason = make_reason("warning.other_model", "No effect: the route uses {model}.", model=model)
                yield ("models", pattern), reason


def _get_model(route: Route) -> Model | None:
    """Returns None if the client selects the model."""
    upstream = route.upstream
    if not upstream.model:
        return None
    listed_model = upstream.listed_models.get(upstream.model, Model())
    return fill_unknown_fields(upstream.get_model(upstream.model), listed_model)


def _explain_mode(key: str, value: str) -> Reason:
    return make_reason("warning.mode", "No effect while {key} is {value}.", key=key, value=value)


def _check_routing(route: Route, routes: Mapping[str, Route]) -> _Warnings:
    options = route.options
    if route.name in options.fallback:
        yield (
            ("fallback",),
            make_reason("warning.own_fallback", "No effect: a route is not its own fallback."),
        )
    rule_targets = [rule.route for rule in options.rules]
    for key, names in (("fallback", options.fallback), ("rules", rule_targets)):
        for target in (routes[name] for name in dict.fromkeys(names) if name in routes):
            origin = target.upstream.origin
            if not (target.has_own_key or origin == route.upstream.origin or is_loopback(origin.host or "")):
                reason = make_reason(
                    "warning.no_key",
                    "The route {route} has no key, and a client's key is not sent to another host.",
                    route=target.name,
                )
                yield (key,), reason
    for index, rule in enumerate(options.rules):
        if any(_covers_conditions(earlier.when, rule.when) for earlier in options.rules[:index]):
            reason = make_reason(
                "warning.shadowed_rule",
                "Rule {number} has no effect: an earlier rule takes all of its requests.",
                number=str(index + 1),
            )
            yield ("rules",), reason


def _covers_conditions(earlier: RuleConditions, later: RuleConditions) -> bool:
    if earlier.selects_role != later.selects_role:
        return False
    if (earlier.min_input_tokens or 0) > (later.min_input_tokens or 0):
        return False
    conditions = earlier.model_dump(exclude_none=True, exclude={"min_input_tokens"})
    return all(getattr(later, name) == value for name, value in conditions.items())


def _check_efforts(route: Route, values: _Values) -> _Warnings:
    model, gear = _get_model(route), values["gear", "default"]
    lowest, highest = (EFFORT_LEVELS.index(values["effort", name]) for name in ("min", "max"))
    for key in _EFFORT_KEYS:
        if (level := values[key]) == "inherit":
            continue
        if model and not model.efforts:
            reason = make_reason(
                "warning.no_levels",
                "No effect: no effort levels are known for {model}.",
                model=route.upstream.model or "",
            )
            yield key, reason
        elif not lowest <= EFFORT_LEVELS.index(level) <= highest:
            yield key, make_reason("warning.clamped", "The minimum or maximum effort overrides this level.")
        elif key[0] == "effort" and values.get(("gear", gear, "effort"), "inherit") != "inherit":
            yield key, _explain_mode("gear.default", gear)
        elif model and level not in (model.efforts or ()):
            yield key, make_reason("warning.other_level", "The model lacks this level, so it gets another.")


def _check_reader(route: Route, routes: Mapping[str, Route], values: _Values) -> _Warnings:
    key, mode, model = ("vision", "reader"), values["vision", "mode"], _get_model(route)
    if values[key] == "ocr" or not (reader := routes.get(values[key])):
        return
    if mode in ("off", "multimodal"):
        yield key, _explain_mode("vision.mode", mode)
    elif mode == "auto" and model and model.images:
        yield key, make_reason("warning.reader_unused", "No effect on images: the model accepts them itself.")
    elif (reader_model := _get_model(reader)) and reader_model.images is False:
        yield key, make_reason("warning.text_reader", "No effect: the reader's model accepts no images.")


def _check_budget(route: Route, routes: Mapping[str, Route]) -> _Warnings:
    """A budget also applies to the calls that its route sends to other routes."""
    options = route.options
    limit_keys = [("budget", name) for name, limit in options.budget if limit is not None]
    if not limit_keys:
        return
    names = [route.name, *options.fallback, *(rule.route for rule in options.rules)]
    names += (name for stage in options.stages for name in stage.routes_used())
    for target in (routes[name] for name in dict.fromkeys(names) if name in routes):
        if reason := _explain_missing_price(target):
            yield limit_keys[0], reason


def _explain_missing_price(route: Route) -> Reason | None:
    upstream = route.upstream
    if upstream.model:
        if select_price(upstream, upstream.model, None):
            return None
        return make_reason(
            "warning.no_price",
            "No price is known for {model}, so its calls are refused. "
            "Enter one under Model capabilities of the route {route}.",
            model=upstream.model,
            route=route.name,
        )
    entries = *upstream.provider.models.values(), *upstream.listed_models.values()
    if any(entry.price for entry in entries) or any(entry.price for entry in route.options.models.values()):
        return None
    return make_reason(
        "warning.no_prices",
        "No price is known for any model of the route {route}, so its calls are refused unless the "
        "provider lists prices. Enter them under Model capabilities of that route.",
        route=route.name,
    )
