"""Removes from a new branch the edits that its parent made after their histories diverged."""

from proxy.gateway.tool_history import HIDDEN_TOOL_TURNS
from proxy.pipeline.pins import PINS
from proxy.sessions.session import Session


def discard_unshared_edits(session: Session) -> None:
    """An edit's position hash matches even where the images or the tool output differ."""
    shared_count, session.shared_message_count = session.shared_message_count, None
    if shared_count is None:
        return
    pins = session.get_state(PINS)
    for route, route_pins in list(pins.items()):
        # A persistent instruction follows from the settings, which the branch inherits.
        pins[route] = [
            pin
            for pin in route_pins
            if pin.instruction.is_persistent or not pin.position or pin.position.message < shared_count
        ]
    hidden_turns = session.get_state(HIDDEN_TOOL_TURNS)
    for key, hidden in list(hidden_turns.items()):
        if min(hidden.start_indexes) > shared_count:
            del hidden_turns[key]
