"""Renders the history for the upstream, and reuses the steps that were rendered for the previous request."""

from collections.abc import Iterable

from proxy.messages.edits import Edit, HideThinking, HideTurn, InsertToolTurns, list_edit_differences
from proxy.protocols.apply_edits import apply_edits, insert_tool_turns
from proxy.protocols.call_ids import CallIds
from proxy.protocols.change_report import Change, collect_changes
from proxy.protocols.content import append_text, get_text
from proxy.protocols.flattening.tool_map import FLATTENERS
from proxy.protocols.history_repair import repair_messages
from proxy.protocols.optional_fields import HISTORY_PREFIX, remove_history_fields
from proxy.protocols.translation import Translator
from proxy.utils.errors import report_malformed_request
from proxy.utils.exact_json import Json, encode_json
from proxy.wire.history_ends import OPENING_TEXT
from proxy.wire.index_entries import count_before
from proxy.wire.serializer_cache import RenderedHistory, RenderedSteps, RenderOptions, Segment
from proxy.wire.transcript import UNSTABLE_MESSAGE_COUNT, Transcript
from proxy.wire.view import View

_MAX_MERGED_BYTES = 128 * 2**10
_MAX_COPIED_BYTES = 16 * 2**10


class Renderer:
    def __init__(
        self,
        view: View,
        options: RenderOptions,
        edits: dict[int, tuple[Edit, ...]],
        translator: Translator | None,
    ):
        self._view = view
        self._transcript = view.transcript
        self._cache = view.transcript.serializer_cache
        self._protocol = view.protocol
        self._flattener = FLATTENERS[view.protocol.name]
        self._options = options
        self._edits = dict(edits)
        self._translator = translator
        self._changes: dict[Change, int] = {}
        self._step_index = 0
        self._call_ids = CallIds()
        quirks = options.quirks
        self._repairs_history = quirks.repairs_request and not translator and not view.has_server_history
        self._rewrites_steps = (
            bool(translator)
            or self._repairs_history
            or bool(options.tool_overflow)
            or any(path.startswith(HISTORY_PREFIX) for path in quirks.omitted_fields)
        )

    def render_history(self, boundary: int) -> tuple[list[Segment], list[Segment]]:
        """Return the segments before and from message `boundary`, which begins a step or ends the history."""
        transcript = self._transcript
        groups, merged_count = self._get_reusable_groups()
        # In a translation the leading system messages become top-level fields.
        start = groups[-1].end if groups else self._view.leading_system_count if self._translator else 0
        if groups and self._cache.history:
            self._changes = {
                key: index for key, index in self._cache.history.changes.items() if index < start
            }
            self._call_ids = self._cache.history.call_ids.copy_before(start)
        if self._translator:
            self._translator.call_ids = self._call_ids
        for index in self._list_changed_indexes(start):
            if index >= start:
                first, end = transcript.get_step_bounds(index)
                groups += [RenderedSteps(first, [slice(start, first)])] if first > start else []
                groups.append(RenderedSteps(end, self._render_step(max(first, start), end)))
                start = end
        if start < self._view.message_count:
            groups.append(RenderedSteps(self._view.message_count, [slice(start, self._view.message_count)]))
        groups, merged_count = _merge_groups(
            transcript, groups, merged_count, min(boundary, self._view.message_count - UNSTABLE_MESSAGE_COUNT)
        )
        self._cache.history = RenderedHistory(
            self._options, self._edits, groups, merged_count, self._changes, self._call_ids
        )
        # Later calls of `encode_messages` add messages that the next request does not repeat.
        self._step_index = self._view.message_count
        self._cache.valid_count = self._view.message_count
        before: list[Segment] = []
        after: list[Segment] = []
        for group in groups:
            if group.end <= boundary:
                before += group.segments
                continue
            for segment in group.segments:
                if isinstance(segment, slice) and segment.start < boundary < segment.stop and not after:
                    before.append(slice(segment.start, boundary))
                    segment = slice(boundary, segment.stop)
                after.append(segment)
        return _join_segments(before), after

    def get_leading_system_messages(self) -> list[Json]:
        return [
            message_json
            for index in range(self._view.leading_system_count)
            for message_json in self._edit_message(index)
        ]

    def _list_changed_indexes(self, start: int) -> Iterable[int]:
        """Return the indexes from `start` on of the messages that may differ from the client's bytes."""
        transcript, options = self._transcript, self._options
        if (
            self._rewrites_steps
            or options.tool_names
            or options.pad_reasoning
            or (transcript.has_lone_surrogates and not options.quirks.lone_surrogates)
        ):
            return range(start, self._view.message_count)
        specials = transcript.special_messages
        indexes = [special.message for special in specials[count_before(specials, start) :]]
        indexes += self._edits.keys() & range(start, self._view.message_count)
        indexes += range(start, options.foreign_thinking_end)
        if options.hides_unsigned_thinking:
            unsigned = transcript.unsigned_thinking
            indexes += (entry.message for entry in unsigned[count_before(unsigned, start) :])
        return sorted([index for index in indexes if start <= index < self._view.message_count])

    def _get_edits(self, index: int) -> tuple[Edit, ...]:
        """Return the declared edits of a message, and the removal of thinking that the options require."""
        edits, unsigned = self._edits.get(index, ()), self._transcript.unsigned_thinking
        if index < self._options.foreign_thinking_end:
            hides_thinking = self._transcript.messages[index].role == "assistant"
        else:
            hides_thinking = self._options.hides_unsigned_thinking and (
                count_before(unsigned, index + 1) > count_before(unsigned, index)
            )
        return (*edits, HideThinking()) if hides_thinking else edits

    def _get_reusable_groups(self) -> tuple[list[RenderedSteps], int]:
        previous, valid_count = self._cache.history, self._cache.valid_count
        if not previous or previous.options != self._options:
            return [], 0
        valid_count = min([valid_count, *list_edit_differences(previous.edits, self._edits)])
        if valid_count < self._view.message_count:
            valid_count = self._transcript.get_step_bounds(valid_count)[0]
        retained_count = len(previous.groups)
        while retained_count and previous.groups[retained_count - 1].end > valid_count:
            retained_count -= 1
        return previous.groups[:retained_count], min(previous.merged_count, retained_count)

    def _render_step(self, start: int, end: int) -> list[Segment]:
        messages, quirks = self._transcript.messages, self._options.quirks
        edits, self._step_index = self._edits.get(start, ()), start
        if any(isinstance(edit, HideTurn) for edit in edits):
            start = self._transcript.get_turn_end(start)
        insertion = next((edit for edit in edits if isinstance(edit, InsertToolTurns)), None)
        roles: list[str] = [message.role for message in messages[start:end]]
        adapts_system = not self._translator and self._protocol.needs_system_adaptation(roles, quirks)
        if adapts_system:
            self._record_change("system-messages", "adapted")
        if insertion or self._rewrites_steps or self._options.tool_names or adapts_system:
            step = [message_json for index in range(start, end) for message_json in self._edit_message(index)]
            step = step if self._translator else self._protocol.adapt_system_messages(step, quirks)
            is_first = self._step_index == self._view.leading_system_count
            if self._options.opens_with_user and is_first and roles[:1] == ["assistant"]:
                self._record_change("normalized", "first-message")
                opening = self.encode_messages([{"role": "user", "content": OPENING_TEXT}])
            else:
                opening = []
            return opening + self.encode_messages(
                insert_tool_turns(self._protocol, step, insertion) if insertion else step
            )
        segments: list[Segment] = []
        for index in range(start, end):
            message = messages[index]
            if self._get_edits(index) or (message.has_lone_surrogates and not quirks.lone_surrogates):
                segments += self.encode_messages(self._edit_message(index))
            elif self._may_change(message.role) and (message_json := self._adapt_message(index)):
                segments.append(encode_json(message_json))
            else:
                segments.append(slice(index, index + 1))
        return segments

    def encode_messages(self, messages: list[Json]) -> list[Segment]:
        self._call_ids.step_index = self._step_index
        with collect_changes() as changes, report_malformed_request("message"):
            if names := self._options.tool_names:
                messages = [
                    flat for item in messages for flat in self._flattener.flatten_message(item, names)
                ]
            if self._translator:
                messages = self._translator.translate_messages(messages) if messages else []
            elif self._repairs_history:
                messages = repair_messages(self._protocol, messages, self._call_ids, self._options.quirks)
            if overflow := self._options.tool_overflow:
                messages = [overflow.dispatch_calls(message) for message in messages]
            remove_history_fields(messages, self._options.quirks.omitted_fields)
        for key, value in changes:
            self._record_change(key, value)
        if self._options.pad_reasoning and not self._translator:
            for message in messages:
                self._pad_reasoning(message)
        return [encode_json(messages)[1:-1]] if messages else []

    def encode_closing_messages(self, messages: list[Json]) -> list[Segment]:
        self._record_change("normalized", "last-message")
        return self.encode_messages(messages)

    def _record_change(self, key: str, value: str) -> None:
        self._changes.setdefault((key, value), self._step_index)

    def _pad_reasoning(self, message: Json) -> bool:
        is_padded = self._protocol.add_reasoning(message, self._options.quirks.reasoning_field)
        if is_padded:
            self._record_change("reasoning", "padded")
        return is_padded

    def _may_change(self, role: str) -> bool:
        return role == "system" or (role == "assistant" and self._options.pad_reasoning)

    def _edit_message(self, index: int) -> list[Json]:
        is_flattened_head = self._options.tool_names and index < self._view.leading_system_count
        if is_flattened_head and self._flattener.is_tool_message(self._transcript.parse_message(index)):
            return []  # Its tools are in the `tools` field.
        if self._transcript.messages[index].has_lone_surrogates:
            self._record_change("surrogates", "replaced")
        message_json = (
            self._adapt_message(index) if self._transcript.messages[index].role == "system" else None
        )
        return apply_edits(
            self._protocol, message_json or self._transcript.parse_message(index), self._get_edits(index)
        )

    def _adapt_message(self, index: int) -> Json | None:
        """Apply the options to a system or assistant message. Return None if they change nothing."""
        options, message_json = self._options, self._transcript.parse_message(index)
        if message_json.get("role") == "assistant":
            return message_json if self._pad_reasoning(message_json) else None
        is_changed = False
        if options.system and self._is_system_prompt(index, get_text(message_json.get("content"))):
            message_json["content"] = append_text(
                message_json.get("content"), options.system, self._protocol.text_type
            )
            is_changed = True
        if (
            message_json.get("role") == "developer"
            and "content" in message_json
            and not options.quirks.developer_role
        ):
            message_json["role"], is_changed = "system", True
            self._record_change("role", "system")
        if is_changed and self._transcript.messages[index].has_lone_surrogates:
            self._record_change("surrogates", "replaced")
        return message_json if is_changed else None

    def _is_system_prompt(self, index: int, text: str) -> bool:
        if index < self._view.leading_system_count:
            return index == self._view.system_prompt_index and self._options.system_in_history
        return bool(text) and text.startswith(self._options.prompt_start)


def _merge_groups(
    transcript: Transcript, groups: list[RenderedSteps], merged_count: int, limit: int
) -> tuple[list[RenderedSteps], int]:
    """Merge the groups that end at or before index `limit`, so that a long history is a short list."""
    mergeable_count = merged_count
    while mergeable_count < len(groups) and groups[mergeable_count].end <= limit:
        mergeable_count += 1
    if mergeable_count == merged_count:
        return groups, merged_count
    segments = _join_segments([segment for group in groups[:mergeable_count] for segment in group.segments])
    segments = _join_segments(_copy_short_ranges(transcript, segments))
    return [RenderedSteps(groups[mergeable_count - 1].end, segments), *groups[mergeable_count:]], 1


def _copy_short_ranges(transcript: Transcript, segments: list[Segment]) -> list[Segment]:
    """Replace each short range between encoded segments with its bytes, so that all three can be joined.

    Otherwise a history with an edit in every step would have two segments for each step.
    """
    for index, segment in enumerate(segments[1:-1], 1):
        if isinstance(segment, slice):
            start, end = transcript.messages[segment.start].start, transcript.messages[segment.stop - 1].end
            if end - start <= _MAX_COPIED_BYTES and not any(
                message.has_lone_surrogates for message in transcript.messages[segment]
            ):
                segments[index] = transcript.body.read(start, end)
    return segments


def _join_segments(segments: list[Segment]) -> list[Segment]:
    joined: list[Segment] = []
    run: list[bytes] = []
    size = 0
    for segment in segments:
        if run and (isinstance(segment, slice) or size + len(segment) > _MAX_MERGED_BYTES):
            joined.append(b",".join(run))
            run, size = [], 0
        if isinstance(segment, bytes):
            run.append(segment)
            size += len(segment)
        elif joined and isinstance(last := joined[-1], slice) and last.stop == segment.start:
            joined[-1] = slice(last.start, segment.stop)
        else:
            joined.append(segment)
    return [*joined, b",".join(run)] if run else joined
