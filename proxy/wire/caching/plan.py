"""Selects what happens to the cache markers of one request."""

from proxy.messages.edits import AddMarker, Edit, MarkerPlan, RemoveMarkers
from proxy.messages.quirks import ProtocolName
from proxy.protocols.cache_markers import MARKER_FIELD
from proxy.utils.exact_json import Json
from proxy.wire.view import View

DEFAULT_MARKER: Json = {"type": "ephemeral"}


def plan_markers(view: View, upstream: ProtocolName) -> MarkerPlan | None:
    """Return the plan for a model that caches only on request, or None if the request gets no markers."""
    automatic_marker = view.fields.get_field(MARKER_FIELD)
    markers = list_client_markers(view)
    if markers == [automatic_marker] and upstream != view.protocol.name:
        # Gateways differ in whether they accept the top-level form, but all accept markers on blocks.
        return MarkerPlan("added", automatic_marker)
    if markers:
        return MarkerPlan("kept", markers[-1])
    has_history = view.has_tools or bool(view.transcript.step_starts)
    if has_history and view.replays_edits:
        return MarkerPlan("added", DEFAULT_MARKER)
    return None


def plan_marker_removal(view: View) -> MarkerPlan | None:
    """Return the plan for an upstream that rejects markers, or None if the request has none."""
    return MarkerPlan("removed", {}) if list_client_markers(view) else None


def list_client_markers(view: View) -> list[Json]:
    """Return the client's markers in prompt order. The top-level one applies to the last block."""
    automatic_marker = view.fields.get_field(MARKER_FIELD)
    in_history = (entry.marker for entry in view.transcript.markers)
    return [*view.fields.block_markers, *in_history, *([automatic_marker] if automatic_marker else [])]


def add_marker_edits(
    view: View, edits: dict[int, tuple[Edit, ...]], plan: MarkerPlan | None, upstream: ProtocolName
) -> dict[int, tuple[Edit, ...]]:
    """Return `edits` plus the marker edits of untranslated messages, which the renderer can cache."""
    if not plan or upstream != view.protocol.name:
        return edits
    added: dict[int, Edit] = {}
    if plan.action == "removed":
        added = {marker.message: RemoveMarkers() for marker in view.transcript.markers}
    elif plan.action == "added" and not view.protocol.system_field and view.leading_system_count:
        added = {view.leading_system_count - 1: AddMarker(plan.marker)}
    return edits | {index: (*edits.get(index, ()), edit) for index, edit in added.items()}
