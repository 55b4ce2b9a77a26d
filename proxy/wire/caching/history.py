"""Writes cache markers on the newest messages. Only those added since the previous request are parsed."""

from collections.abc import Iterator

import msgspec

from proxy.messages.edits import Edits, MarkerPlan
from proxy.messages.quirks import ProtocolName
from proxy.protocols.cache_markers import MARKER_FIELD, add_marker, find_marked, get_last_marker
from proxy.protocols.content import get_blocks, parse_message
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.exact_json import Json, decode_json, encode_json
from proxy.wire.caching.plan import list_client_markers
from proxy.wire.serializer_cache import Segment
from proxy.wire.view import View

MAX_MARKERS = 4
# The provider searches 20 blocks back from a marker. The margin is for blocks that a gateway adds.
_LOOKBACK_BLOCKS = 16

_MESSAGE_LIST = msgspec.json.Decoder(list[msgspec.Raw])


def find_marker_boundary(view: View, edits: Edits, upstream: ProtocolName, is_tool_round: bool) -> int | None:
    """Return the index of the first message that may get a marker, or None if the history needs no change."""
    plan = edits.markers
    if (
        not plan
        or plan.action == "removed"
        or not PROTOCOLS[upstream].has_block_markers
        or not view.message_count
    ):
        return None
    boundary = view.newest_step
    # Steps that Gearbox answered itself lie between the previous upstream request and the newest step.
    if edits.previous_length and edits.previous_length < boundary and not is_tool_round:
        boundary = view.transcript.get_step_bounds(edits.previous_length)[0]
    if plan.action == "added" or upstream != view.protocol.name or is_tool_round:
        return boundary
    is_edited = any(index in edits.messages for index in range(boundary, view.message_count))
    return boundary if is_edited or boundary < view.newest_step else None


class HistoryMarker:
    """Marks the end of the prompt, and the end of the previous prompt if the look-back cannot reach it."""

    def __init__(
        self, view: View, plan: MarkerPlan, old_segments: list[Segment], new_segments: list[Segment]
    ):
        """`old_segments` were part of the previous request, and `new_segments` follow them."""
        self._view = view
        self._plan = plan
        self._old_segments = old_segments
        self._segments = [single for segment in new_segments for single in _split_segment(segment)]
        self._messages = list(map(self._parse_segment, self._segments))

    def write_markers(self, is_single_step: bool) -> list[Segment]:
        """Return all segments. If `is_single_step`, the last assistant turn follows the previous prompt."""
        previous_end = self._find_last_turn() if is_single_step else 0
        marker_count = self._mark_end()
        marker = self._get_distant_marker(previous_end) if marker_count < MAX_MARKERS else None
        if marker and not self._mark_before(previous_end, marker):
            self._mark_old_segment(marker)
        return [*self._old_segments, *self._segments]

    def _mark_end(self) -> int:
        """Return an upper bound for the number of markers in the request."""
        if self._plan.action == "added":
            if not self._mark_before(len(self._messages), self._plan.marker):
                self._mark_old_segment(self._plan.marker)
            return MAX_MARKERS - 1
        markers = self._view.transcript.markers
        if markers and markers[-1].is_final and markers[-1].message == self._view.message_count - 1:
            self._move_last_marker(markers[-1].marker)
        return len(list_client_markers(self._view))

    def _move_last_marker(self, marker: Json) -> None:
        """The client marked the end of its prompt, so the marker also covers what Gearbox appended."""
        for index in reversed(range(len(self._messages))):
            if marked := find_marked(self._messages[index]):
                del marked[-1][MARKER_FIELD]
                self._segments[index] = encode_json(self._messages[index])
                break
        self._mark_before(len(self._messages), marker)

    def _find_last_turn(self) -> int:
        roles = [message.get("role") for message in self._messages]
        turns = [
            index
            for index, role in enumerate(roles)
            if role == "assistant" and (not index or roles[index - 1] != role)
        ]
        return turns[-1] if turns else 0

    def _get_distant_marker(self, start: int) -> Json | None:
        """Return the first marker from message `start` on, if its look-back does not reach `start`."""
        block_count, marker = 0, self._view.fields.get_field(MARKER_FIELD)
        for message in self._messages[start:]:
            block_count += _count_blocks(message)
            if message_marker := get_last_marker(message):
                marker = message_marker
                break
        return marker if block_count > _LOOKBACK_BLOCKS else None

    def _mark_before(self, end: int, marker: Json) -> bool:
        for index in reversed(range(end)):
            if add_marker(self._messages[index], marker):
                self._segments[index] = encode_json(self._messages[index])
                return True
        return False

    def _mark_old_segment(self, marker: Json) -> None:
        if not self._old_segments:
            return
        segment = self._old_segments[-1]
        if isinstance(segment, slice):
            before: list[Segment] = [slice(segment.start, segment.stop - 1)] * (
                segment.stop - segment.start > 1
            )
            last: Segment = slice(segment.stop - 1, segment.stop)
        else:
            *before, last = _split_segment(segment)
        if add_marker(message := self._parse_segment(last), marker):
            self._old_segments[-1:] = *before, encode_json(message)

    def _parse_segment(self, segment: Segment) -> Json:
        return (
            self._view.transcript.parse_message(segment.start)
            if isinstance(segment, slice)
            else parse_message(segment)
        )


def _split_segment(segment: Segment) -> Iterator[Segment]:
    if isinstance(segment, slice):
        return (slice(index, index + 1) for index in range(segment.start, segment.stop))
    return map(bytes, decode_json(b"[%b]" % segment, _MESSAGE_LIST))


def _count_blocks(message: Json) -> int:
    """Include the fields of a Chat message that a gateway converts to blocks."""
    converted = (message.get(name) for name in ("tool_calls", "reasoning_details"))
    return max(len(get_blocks(message.get("content"))), 1) + sum(
        len(get_blocks(value)) for value in converted
    )
