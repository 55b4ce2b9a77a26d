"""Infers a request's protocol from its body, for a request that has no path."""

from collections.abc import Iterator, Mapping

from proxy.messages.quirks import ProtocolName
from proxy.utils.errors import RequestError

# The fields, keys, roles and types that occur in only one of the two protocols that use `messages`.
_UNIQUE_FEATURES: dict[ProtocolName, set[str]] = {
    "messages": {"system", "output_config", "stop_sequences", "input_schema"}
    | {f"type={kind}" for kind in ("tool_use", "tool_result", "image", "document", "thinking")},
    "chat": {"reasoning_effort", "max_completion_tokens", "stream_options", "response_format", "stop", "n"}
    | {"tool_calls", "reasoning_content", "type=function", "type=image_url", "role=developer", "role=tool"},
}


def infer_body_protocol(body: Mapping[str, object]) -> tuple[ProtocolName, bool]:
    """Return the most likely protocol, and whether the result is certain."""
    if "messages" not in body:
        if body.keys() & {"input", "previous_response_id"}:
            return "responses", True
        raise RequestError(
            "it has neither `messages` nor `input`, so it is not the body of a call to a model"
        )
    features = {*body, *_iter_features(body.get("tools")), *_iter_features(body["messages"])}
    messages_score, chat_score = (
        len(features & unique_features) for unique_features in _UNIQUE_FEATURES.values()
    )
    match body["messages"]:
        case [{"role": "system"}, *_]:  # Messages has system messages too, but not first.
            chat_score += 1
        case _ if not messages_score and "max_tokens" not in body:  # Messages requires it.
            chat_score += 1
    return "chat" if chat_score > messages_score else "messages", bool(chat_score) != bool(messages_score)


def _iter_features(items: object, with_blocks: bool = True) -> Iterator[str]:
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict):
            yield from item
            yield from (f"{key}={item[key]}" for key in ("role", "type") if key in item)
            if with_blocks:
                yield from _iter_features(item.get("content"), with_blocks=False)
