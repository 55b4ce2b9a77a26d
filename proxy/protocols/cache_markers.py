"""Reads, sets and removes `cache_control` markers in the JSON of a message, a content block or a tool."""

from proxy.protocols.content import TEXT_TYPES, get_blocks
from proxy.utils.exact_json import Json

MARKER_FIELD = "cache_control"
THINKING_TYPES = ("thinking", "redacted_thinking")

_CHILD_FIELDS = ("content", "output", "tool_calls")


def find_marked(value: object) -> list[Json]:
    """Return each object in `value` that has a marker, in prompt order. Tool arguments are not searched."""
    marked: list[Json] = []
    for item in value if isinstance(value, list) else (value,):
        if isinstance(item, dict):
            for name in _CHILD_FIELDS:
                if type(children := item.get(name)) is list:
                    marked += find_marked(children)
            if item.get(MARKER_FIELD):
                marked.append(item)
        elif isinstance(item, list):
            marked += find_marked(item)
    return marked


def get_last_marker(value: object) -> Json | None:
    marked = find_marked(value)
    return marked[-1][MARKER_FIELD] if marked else None


def remove_markers(value: object) -> None:
    for holder in find_marked(value):
        del holder[MARKER_FIELD]


def has_final_marker(message: Json) -> bool:
    """Whether a marker in `message` covers all of its content."""
    return bool(message.get(MARKER_FIELD) or get_last_marker(get_blocks(message.get("content"))[-1:]))


def add_marker(message: Json, marker: Json) -> bool:
    """Set `marker` on the last block of `message` that accepts one. Return False if no block does."""
    # The model stops seeing such a message, so a prefix that ends in it is never read again.
    if message.get("clear_at") == "next_user_message":
        return False
    content = get_blocks(message.get("content"))
    for block in reversed(content):
        if _accepts_marker(block):
            if not get_last_marker(block):
                block[MARKER_FIELD] = marker
            message["content"] = content
            return True
    return False


def _accepts_marker(block: object) -> bool:
    if not isinstance(block, dict) or block.get("type") in THINKING_TYPES:
        return False
    return block.get("type") not in TEXT_TYPES or bool(str(block.get("text") or "").strip())
