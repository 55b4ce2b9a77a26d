"""The serializer's output for one request, which the next request of the conversation reuses."""

from typing import NamedTuple

from msgspec import Struct

from proxy.messages.edits import Edit
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.call_ids import CallIds
from proxy.protocols.change_report import Change
from proxy.protocols.flattening.names import ToolNames
from proxy.protocols.flattening.overflow import ToolOverflow
from proxy.protocols.flattening.tool_map import ToolMap

Segment = bytes | slice
"""Messages that Gearbox encoded, or a range of the client's messages that are sent unchanged."""


class RenderOptions(Struct, frozen=True):
    """Together with a step's own edits, these determine the step's upstream bytes."""

    upstream: ProtocolName
    quirks: Quirks
    system: str
    system_in_history: bool
    """Whether `system` is appended to a message instead of a top-level field."""
    pad_reasoning: bool
    prompt_start: str
    """The prefix of a later system message that is a complete new prompt."""
    hides_unsigned_thinking: bool
    foreign_thinking_end: int
    """Thinking is removed from every message before this index."""
    opens_with_user: bool
    """A history that begins with an assistant turn gets a user message before it."""
    tool_names: ToolNames | None = None
    """Set if the tools are flattened to functions."""
    tool_overflow: ToolOverflow | None = None
    """Set if the request has more tools than the provider accepts."""


class RenderedSteps(NamedTuple):
    """Complete steps, up to the message index `end`."""

    end: int
    segments: list[Segment]


class RenderedHistory(NamedTuple):
    options: RenderOptions
    edits: dict[int, tuple[Edit, ...]]
    groups: list[RenderedSteps]
    merged_count: int
    """How many leading `groups` are already merged."""
    changes: dict[Change, int]
    """Each change that `options` caused, with the index of the first step that has it."""
    call_ids: CallIds


class BodyTemplate(Struct):
    """The upstream's top-level fields, with placeholders for the values that differ in each step."""

    cache_key: object
    """Every input from which the template was built."""
    render_options: RenderOptions
    leading_segments: list[Segment]
    """Gearbox's own messages, which precede the client's."""
    parts: list[bytes]
    placeholders: list[str]
    """The field whose value follows each of `parts` but the last: the history or a private field."""
    is_changed: bool
    reported_changes: list[Change]
    """The changes that the translation of the fields and the tools reported."""
    tool_map: ToolMap | None = None
    field_changes: dict[str, str] | None = None
    """The differences from the client's fields, computed on first use."""


class SerializerCache(Struct):
    template: BodyTemplate | None = None
    history: RenderedHistory | None = None
    valid_count: int = 0
    """How many leading messages are byte for byte those from which `history` was rendered."""

    def copy_for_prefix(self, message_count: int) -> SerializerCache:
        """Return the cache for a request that repeats the first `message_count` messages."""
        return SerializerCache(self.template, self.history, min(message_count, self.valid_count))
