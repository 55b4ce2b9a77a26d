"""Evaluates a route's `rules` for one request."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from proxy.config.rules import RuleConditions
from proxy.messages.purpose import Purpose
from proxy.pipeline.route import Route
from proxy.sessions.route_moves import RouteMove


class RuleInput(Struct, dict=True):
    """The properties of a request that rules test."""

    purpose: Purpose
    client: str
    is_subagent: bool = False
    model_name: str = ""
    has_server_history: bool = False
    moves_session: bool = False
    """Whether this is a step of the conversation, so that a rule that fires moves the session."""
    list_server_tools: Callable[[], tuple[str, ...]] = tuple
    estimate_tokens: Callable[[bool], int] = lambda allows_bound: 0
    """`InputTokenEstimator.estimate_tokens`. Like `list_server_tools`, it runs only if a rule needs it."""

    @cached_property
    def server_tools(self) -> tuple[str, ...]:
        return self.list_server_tools()

    def reaches_tokens(self, token_count: int) -> bool:
        return self._token_bound >= token_count and self._token_estimate >= token_count

    @cached_property
    def _token_bound(self) -> int:
        return self.estimate_tokens(True)

    @cached_property
    def _token_estimate(self) -> int:
        return self.estimate_tokens(False)


class RuleMatch(NamedTuple):
    name: str
    """The rule's key below `routes`, such as `default.rules.0`."""
    conditions: RuleConditions
    destination: Route


def apply_rules(
    routes: Mapping[str, Route],
    home_route: Route,
    move: RouteMove | None,
    session_id: str,
    request: RuleInput,
) -> RouteMove | None:
    """Returns the session's `move` after the rules of each route that `request` reaches."""
    route, previous_routes = (routes[move.route], move.previous_routes) if move else (home_route, ())
    match = _find_next_rule(routes, route, previous_routes, request)
    if move and not match:
        match = _find_earlier_rule(routes, move, session_id, request)
    while match:
        previous_routes += (route.name,)
        route = match.destination
        move = RouteMove(route.name, match.name, previous_routes, session_id)
        match = _find_next_rule(routes, route, previous_routes, request)
    return move


def _find_next_rule(
    routes: Mapping[str, Route], route: Route, previous_routes: tuple[str, ...], request: RuleInput
) -> RuleMatch | None:
    """Only an auxiliary request may go to a route that its session has left."""
    for match in _iter_matches(routes, route, request):
        if match.destination.name not in previous_routes or _is_role_match(match, request):
            return match
    return None


def _find_earlier_rule(
    routes: Mapping[str, Route], move: RouteMove, session_id: str, request: RuleInput
) -> RuleMatch | None:
    """The routes that a session has left still route its auxiliary requests and its new subagents."""
    is_new_subagent = request.is_subagent and move.session_id != session_id
    if request.moves_session and not is_new_subagent:
        return None
    for name in reversed(move.previous_routes):
        match = next(_iter_matches(routes, routes[name], request), None) if name in routes else None
        if match and (_is_role_match(match, request) or (is_new_subagent and match.conditions.subagent)):
            return match
    return None


def _is_role_match(match: RuleMatch, request: RuleInput) -> bool:
    return match.conditions.selects_role and not request.moves_session


def _iter_matches(routes: Mapping[str, Route], route: Route, request: RuleInput) -> Iterator[RuleMatch]:
    """Yields each rule of `route` whose conditions hold and whose route can serve `request`."""
    for index, rule in route.list_rules(request.purpose, request.client, request.is_subagent):
        when = rule.when
        if (
            (not when.server_tool or (request.server_tools and _has_server_tool(request, when.server_tool)))
            and (not when.min_input_tokens or request.reaches_tokens(when.min_input_tokens))
            and _can_serve(routes[rule.route], route, request)
        ):
            yield RuleMatch(f"{route.name}.rules.{index}", when, routes[rule.route])


def _has_server_tool(request: RuleInput, name: str) -> bool:
    """A type may have a suffix, as in `web_search_20250305` and `web_search_preview`."""
    return any(f"{tool_type}_".startswith(f"{name}_") for tool_type in request.server_tools)


def _can_serve(destination: Route, source: Route, request: RuleInput) -> bool:
    upstream = destination.upstream
    if request.has_server_history and upstream.origin != source.upstream.origin:
        return False
    # A client cannot recover from an overflow of the request that shortens its history.
    window = request.purpose == "compaction" and (
        upstream.get_model(upstream.model or request.model_name).context_window
    )
    return not window or not request.reaches_tokens(window)
