"""Makes every routing decision, for model requests and relayed requests."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxy.gateway.rules import RuleInput, apply_rules
from proxy.pipeline.route import Route
from proxy.sessions.route_moves import ROUTE_MOVES, ROUTE_SETTING, USER_REASON, RouteMove
from proxy.sessions.session import Session
from proxy.sessions.state_keys import DIVERSIONS, STICKY_ROUTES

COOLDOWN_SECONDS = 30


class RouteSelection(NamedTuple):
    route: Route
    home_route: Route
    """The route that the base URL, `match` and a diversion select. It identifies the session's pins."""
    move: RouteMove | None = None
    """Why `route` is not `home_route`."""

    def list_route_names(self, base_route: Route) -> tuple[str, ...]:
        """Every route that a request passes through, beginning with that of its base URL."""
        previous_routes = self.move.previous_routes if self.move else ()
        return base_route.name, self.home_route.name, *previous_routes, self.route.name


class Router:
    def __init__(self) -> None:
        self._cooldown_until: dict[str, float] = {}
        """By route name: the monotonic time until which new sessions avoid a route that failed."""

    def select_route(
        self,
        routes: Mapping[str, Route],
        base_route: Route,
        model_names: Sequence[str],
        session: Session,
        request: RuleInput,
    ) -> RouteSelection:
        """Selects the primary route, and stores the move if `request` moves the session.

        The base URL names `base_route`. `match` applies first, to each of `model_names` in order,
        then the session's diversion, then its move or the user's selection, then the rules.
        """
        matched_route = base_route
        if base_route.name == "default":
            matches = (other for name in model_names for other in routes.values() if other.matches(name))
            matched_route = next(matches, base_route)
        home_route = routes.get(session.get_state(DIVERSIONS).get(matched_route.name, ""), matched_route)
        move = stored_move = session.get_state(ROUTE_MOVES).get(home_route.name)
        if not move or move.route not in routes:
            move = None
            # An auxiliary request for a model that `match` assigns elsewhere is not the user's to move.
            if matched_route is base_route or request.purpose.replays_edits:
                move = _get_user_move(routes, matched_route, home_route, session)
        if move or home_route.options.rules:
            move = apply_rules(routes, home_route, move, session.id, request)
        if move and move is not stored_move and request.moves_session:
            session.get_state(ROUTE_MOVES)[home_route.name] = move
        return RouteSelection(routes[move.route] if move else home_route, home_route, move)

    def order_candidates(
        self, routes: Mapping[str, Route], primary_route: Route, session: Session
    ) -> list[Route]:
        """The route that has the session's cache comes first, and routes in cooldown come last."""
        if not primary_route.options.fallback:
            return [primary_route]
        sticky_name = session.get_state(STICKY_ROUTES).get(primary_route.name)
        if not sticky_name and session.statistics.prefix:
            sticky_name = primary_route.name
        names = dict.fromkeys((primary_route.name, *primary_route.options.fallback))
        ordered_names = sorted(names, key=lambda name: (name != sticky_name, self.is_in_cooldown(name)))
        return [routes[name] for name in ordered_names]

    def is_in_cooldown(self, route_name: str) -> bool:
        return self._cooldown_until.get(route_name, 0) > time.monotonic()

    def start_cooldown(self, route: Route, retry_after: float | None = None) -> None:
        seconds = COOLDOWN_SECONDS if retry_after is None else retry_after
        self._cooldown_until[route.name] = time.monotonic() + seconds

    def save_sticky_route(self, session: Session, primary_route: Route, serving_route: Route) -> None:
        """Keeps `session` on `serving_route`, whose provider now has its cache."""
        self._cooldown_until.pop(serving_route.name, None)
        session.get_state(STICKY_ROUTES)[primary_route.name] = serving_route.name


def _get_user_move(
    routes: Mapping[str, Route], matched_route: Route, home_route: Route, session: Session
) -> RouteMove | None:
    settings = session.settings
    name = settings.values.get(ROUTE_SETTING, "")
    route = matched_route if name == "default" else routes.get(name)
    if not route or route is home_route:
        return None
    # At revision 0 every setting is inherited.
    return RouteMove(route.name, USER_REASON, (home_route.name,), session.id if settings.revision else "")
