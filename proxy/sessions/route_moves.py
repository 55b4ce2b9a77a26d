"""The state of a session that a rule, a stage or the user has moved to another route."""

from msgspec import Struct

from proxy.sessions.state import StateKey

ROUTE_SETTING = "route"
"""The session setting that holds the user's selection. `default` is the route of the base URL and `match`."""
USER_REASON = "user"


class RouteMove(Struct, frozen=True):
    route: str
    reason: str
    """The record's `rule`: a rule's key in the config, `user`, or a stage's reason."""
    previous_routes: tuple[str, ...]
    """The routes that the session has left, oldest first. No rule moves it back to one."""
    session_id: str
    """The session that was moved. A subagent or a branch inherits the move with this ID."""


ROUTE_MOVES = StateKey("gearbox.route_moves", RouteMove)
"""The latest move, by the name of the session's home route."""
