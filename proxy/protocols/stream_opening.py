"""Recognises the events with which a stream opens before the model has produced any content."""

from proxy.utils.exact_json import Json

_OPENING_TYPES = frozenset(
    {"message_start", "ping", "keepalive", "response.created", "response.queued", "response.in_progress"}
)
_BLOCK_KEYS = {
    "content_block_start": "content_block",
    "response.output_item.added": "item",
    "response.content_part.added": "part",
    "response.reasoning_summary_part.added": "part",
}
_REASONING_BLOCKS = ("thinking", "reasoning", "summary_text", "reasoning_text")
_TEXT_BLOCKS = ("text", "message", "output_text", *_REASONING_BLOCKS)


def is_content_free(event: Json) -> bool:
    """Whether `event`, in any protocol, has no text, tool call or stop reason."""
    if "choices" in event:
        return not any(map(_has_chat_content, event["choices"] or ()))
    block = _get_started_block(event)
    if block.get("type") in _TEXT_BLOCKS:
        return not any(block.get(key) for key in ("text", "thinking", "content", "summary"))
    return event.get("type") in _OPENING_TYPES


def has_reply_content(body: Json) -> bool:
    """Whether an unstreamed `body`, in any protocol, has the field that holds a reply's content."""
    return any(body.get(name) is not None for name in ("choices", "content", "output"))


def starts_reasoning(event: Json) -> bool:
    """Whether `event` starts a reasoning block, after which a model may legitimately be silent."""
    return _get_started_block(event).get("type") in _REASONING_BLOCKS


def _get_started_block(event: Json) -> Json:
    key = _BLOCK_KEYS.get(event.get("type", ""))
    return (event.get(key) or {}) if key else {}


def _has_chat_content(choice: Json) -> bool:
    delta = choice.get("delta") or {}
    return bool(choice.get("finish_reason")) or any(value for key, value in delta.items() if key != "role")
