"""Adapts the system messages in an untranslated Messages history to what a Claude model accepts."""

from itertools import dropwhile

from msgspec import Raw

from proxy.messages.quirks import Quirks
from proxy.protocols.cache_markers import add_marker, get_last_marker
from proxy.protocols.content import get_blocks
from proxy.protocols.messages import request as messages_request
from proxy.protocols.request import order_history
from proxy.utils.exact_json import Json, decode_json, encode_json


def needs_system_adaptation(roles: list[str], quirks: Quirks) -> bool:
    """Whether the model rejects a step whose messages have `roles`."""
    if quirks.system_messages == "any" or "system" not in roles:
        return False
    return quirks.system_messages == "none" or not _are_after_user(roles)


def adapt_system_messages(step: list[Json], quirks: Quirks) -> list[Json]:
    """Move the system messages to the end of `step`, or convert them to user messages if that is invalid."""
    if not needs_system_adaptation([message.get("role", "") for message in step], quirks):
        return step
    ordered = sorted(step, key=lambda message: message.get("role") == "system")
    if not needs_system_adaptation([message.get("role", "") for message in ordered], quirks):
        return ordered
    # Tool results must directly follow their calls. Otherwise the client's order is kept.
    after_system = dropwhile(lambda message: message.get("role") != "system", step)
    step = ordered if any(map(_has_tool_results, after_system)) else step
    return [converted for message in step for converted in _convert_to_user(message, quirks)]


def load_deferred_tools(tools: Raw) -> Raw:
    """Remove `defer_loading`, because a `tool_addition` block that became text no longer loads its tool."""
    if b'"defer_loading"' not in bytes(tools):
        return tools
    loaded = [
        {key: value for key, value in tool.items() if key != "defer_loading"} for tool in decode_json(tools)
    ]
    return Raw(encode_json(loaded))


def _has_tool_results(message: Json) -> bool:
    return any(block.get("type") == "tool_result" for block in get_blocks(message.get("content")))


def _are_after_user(roles: list[str]) -> bool:
    first = roles.index("system")
    return roles[first - 1 : first] == ["user"] and set(roles[first:]) == {"system"}


def _convert_to_user(message: Json, quirks: Quirks) -> list[Json]:
    if message.get("role") != "system":
        return [message]
    source = messages_request.decode_message(
        {"role": "system", "content": get_blocks(message.get("content"))}
    )
    ordered_messages = order_history([source], late_system=False)
    converted = [
        item for neutral in ordered_messages for item in messages_request.encode_message(neutral, quirks)
    ]
    if converted and (marker := get_last_marker(message)):
        add_marker(converted[-1], marker)
    return converted
