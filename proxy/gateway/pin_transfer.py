"""Keeps a conversation's pinned edits when a config edit changes only the name of its route."""

from proxy.gateway.context import RequestContext
from proxy.pipeline.target import get_target_key
from proxy.sessions.state_keys import PIN_KEYS


def transfer_pins(context: RequestContext) -> None:
    """After a rename or a `match` edit, point `context.pin_key` at the previous route's pins.

    That applies only while the upstream and the model are the same, since otherwise no cache is left to keep.
    """
    session, primary_route = context.session, context.primary_route
    statistics, home_name = session.statistics, context.selection.home_route.name
    previous_name, prefix = statistics.home_route or statistics.route, statistics.prefix
    if (
        not previous_name
        or previous_name == home_name
        or not prefix
        or not context.first_sight
        or context.view.opening
    ):
        return
    is_renamed = previous_name not in context.routes
    is_rematched = (
        context.client_request.route.name == "default" and prefix.client_model == context.view.model
    )
    if (is_renamed or is_rematched) and prefix.target == get_target_key(primary_route, context.view.model):
        pin_keys = session.get_state(PIN_KEYS)
        pin_keys[home_name] = pin_keys.get(previous_name, previous_name)
