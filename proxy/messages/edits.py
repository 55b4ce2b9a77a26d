"""The edits that can be declared on a request. `protocols.apply_edits` applies them."""

from itertools import compress
from operator import ne
from typing import Literal

from msgspec import Struct, field

from proxy.messages.effort import EffortLevel
from proxy.messages.parts import ImageSource, ToolDefinition, ToolResult
from proxy.utils.exact_json import Json

OMITTED_IMAGE_TEXT = "[An image was left out here, because this model takes only text.]"


class InsertText(Struct, frozen=True):
    """Inserts `text` after the block at index `block`."""

    block: int
    text: str


class HideLine(Struct, frozen=True):
    """Removes the first line of a text block, and the block if it has no other line."""

    block: int
    is_whole_block: bool = False
    """Removes every line."""


class HideTurn(Struct, frozen=True):
    """Removes the assistant turn that starts at this message."""


class HideThinking(Struct, frozen=True):
    """Removes the thinking from an assistant message."""


class CaptionImage(Struct, frozen=True):
    """Replaces an image with `text`, or appends `text` to it if `keep_image` is true."""

    digest: str
    text: str
    keep_image: bool = False


class CaptionDocument(Struct, frozen=True):
    """Replaces a document with `text` and the image blocks that the document contains."""

    digest: str
    text: str


class InlineImage(Struct, frozen=True):
    """Replaces an image's file ID with the image data."""

    digest: str
    source: ImageSource


class SetEffort(Struct, frozen=True):
    """Replaces the effort level that a message carries."""

    level: EffortLevel


class AddMarker(Struct, frozen=True):
    """Sets a cache marker at the end of the message."""

    marker: Json


class RemoveMarkers(Struct, frozen=True):
    """Removes the cache markers of the message."""


class InsertToolTurns(Struct, frozen=True):
    """Restores the internal tool calls and results of the assistant turn that starts at this message."""

    rounds: bytes
    """JSON: the messages and results of the rounds in which the model called only internal tools."""
    calls: bytes
    """JSON: the last round's internal calls, as pairs of (count of later client items, call)."""
    results: tuple[ToolResult, ...]


Edit = (
    InsertText
    | HideLine
    | HideTurn
    | HideThinking
    | CaptionImage
    | CaptionDocument
    | InlineImage
    | SetEffort
    | AddMarker
    | RemoveMarkers
    | InsertToolTurns
)


class MarkerPlan(Struct, frozen=True):
    action: Literal["added", "kept", "removed"]
    """`added`: Gearbox positions the markers. `kept`: the client's markers are carried through the edits."""
    marker: Json
    """The value of each marker that Gearbox writes."""


class Edits(Struct):
    system: str = ""
    """Text to append to the system prompt."""
    messages: dict[int, tuple[Edit, ...]] = field(default_factory=dict)
    tools: list[ToolDefinition] = field(default_factory=list)
    previous_response_id: str | None = None
    """The provider's ID of the reply that the request continues."""
    text_only: bool = False
    """Also removes images from the system prompt, where few providers accept them."""
    hides_unsigned_thinking: bool = False
    foreign_thinking_end: int = 0
    """Thinking is removed from every message before this index."""
    markers: MarkerPlan | None = None
    previous_length: int | None = None
    """The message count of the session's previous upstream request, if this request extends it."""

    def add(self, message: int, edit: Edit) -> None:
        self.messages[message] = (*self.messages.get(message, ()), edit)

    def extend(self, other: Edits) -> None:
        """Append the message edits of `other`."""
        shared = self.messages.keys() & other.messages.keys()
        joined = {index: self.messages[index] + other.messages[index] for index in shared}
        self.messages |= other.messages | joined


def list_edit_differences(
    previous: dict[int, tuple[Edit, ...]], current: dict[int, tuple[Edit, ...]]
) -> list[int]:
    """Return the indexes of the messages whose edits differ, without a Python call for each message."""
    if previous == current:
        return []
    changed = compress(current, map(ne, current.values(), map(previous.get, current), strict=True))
    return [*changed, *(previous.keys() - current.keys())]
