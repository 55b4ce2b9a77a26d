"""Adds the cache marker plan of an exchange to its edits, and reports it."""

from proxy.messages.edits import Edits
from proxy.pipeline.exchange import Exchange
from proxy.wire.caching.history import find_marker_boundary
from proxy.wire.caching.plan import plan_marker_removal, plan_markers


def declare_markers(exchange: Exchange, edits: Edits) -> None:
    """Call this after all other edits are declared, because they may move a marker of the client's."""
    view, target = exchange.view, exchange.target
    if target.overrides.no_cache_markers:
        edits.markers = plan_marker_removal(view)
    elif target.quirks.cache_markers:
        edits.markers = plan_markers(view, target.protocol)
    if not edits.markers:
        return
    prefix = exchange.session.statistics.prefix
    messages = view.transcript.messages
    if (
        prefix
        and 0 < prefix.message_count <= view.message_count
        and prefix.position_hash in messages[prefix.message_count - 1].position_hashes
    ):
        edits.previous_length = prefix.message_count
    if (
        edits.markers.action != "kept"
        or find_marker_boundary(view, edits, target.protocol, False) is not None
    ):
        exchange.applied["cache-markers"] = edits.markers.action
