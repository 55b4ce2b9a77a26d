"""Copies the client's cache markers to the neutral form of a message, in the same way for every protocol."""

from msgspec.structs import replace

from proxy.messages.parts import (
    Message,
    ThinkingPart,
)
from proxy.protocols.cache_markers import MARKER_FIELD, THINKING_TYPES, get_last_marker
from proxy.protocols.content import get_blocks
from proxy.utils.exact_json import Json


def copy_markers(source: Json, message: Message) -> Message:
    """Set `marker` on each part of `message` whose block in `source` has one, and return `message`."""
    parts = message.parts
    indexes = [index for index, part in enumerate(parts) if not isinstance(part, ThinkingPart)]
    if not indexes or not (last_marker := get_last_marker(source)):
        return message
    items = [
        *get_blocks(source.get("content") or source.get("output") or None),
        *(source.get("tool_calls") or ()),
    ]
    for index, item in enumerate(item for item in items if item.get("type") not in THINKING_TYPES):
        if marker := get_last_marker(item):
            # All the blocks of an OpenAI tool message become one part.
            part_index = indexes[min(index, len(indexes) - 1)]
            parts[part_index] = replace(parts[part_index], marker=marker)
    if source.get(MARKER_FIELD):
        parts[indexes[-1]] = replace(parts[indexes[-1]], marker=last_marker)
    return message
