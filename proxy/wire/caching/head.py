"""Writes cache markers on the tools and the system prompt. Runs only when the top-level fields change."""

from typing import Any

from msgspec import Raw

from proxy.messages.edits import MarkerPlan
from proxy.messages.quirks import ProtocolName
from proxy.protocols.cache_markers import (
    MARKER_FIELD,
    add_marker,
    get_last_marker,
    remove_markers,
)
from proxy.protocols.content import get_blocks, get_text
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.exact_json import Json, decode_json
from proxy.wire.view import View


def write_head_markers(
    view: View,
    fields: Json,
    leading_messages: list[Json],
    plan: MarkerPlan,
    upstream: ProtocolName,
    suffix: str,
) -> None:
    """Modify the upstream's `fields` and `leading_messages`. `suffix` is Gearbox's own system text."""
    if not PROTOCOLS[upstream].has_block_markers and plan.action != "removed":
        if plan.action == "added" or view.protocol.name != upstream:
            fields[MARKER_FIELD] = plan.marker
        return
    if plan.action == "kept" and view.protocol.name == upstream:
        return
    tools = _get_decoded(fields, "tools")
    prompt = leading_messages[-1] if leading_messages else {"content": _get_decoded(fields, "system")}
    if plan.action == "kept":
        _copy_tool_markers(view, tools or [])
        _copy_system_markers(view, prompt, suffix)
        if automatic_marker := view.fields.get_field(MARKER_FIELD):
            fields[MARKER_FIELD] = automatic_marker
    else:
        fields.pop(MARKER_FIELD, None)
        if plan.action == "removed":
            remove_markers([tools, prompt])
        else:
            _mark_last_tool(tools, plan.marker)
            add_marker(prompt, plan.marker)
    if tools:
        fields["tools"] = tools
    if not leading_messages and prompt["content"]:
        fields["system"] = prompt["content"]


def _get_decoded(fields: Json, name: str) -> Any:
    value = fields.get(name)
    return decode_json(value) if isinstance(value, Raw) else value


def _mark_last_tool(tools: object, marker: Json) -> None:
    for tool in reversed(tools if isinstance(tools, list) else []):
        # A deferred tool is not part of the prefix, and Anthropic rejects a marker on one.
        if isinstance(tool, dict) and not tool.get("defer_loading"):
            tool[MARKER_FIELD] = marker
            return


def _copy_tool_markers(view: View, tools: list[Json]) -> None:
    client_tools = view.fields.get_field("tools") if view.fields.has_tools else []
    markers = {_get_tool_name(tool): get_last_marker(tool) for tool in client_tools}
    for tool in tools:
        if marker := markers.get(_get_tool_name(tool)):
            tool[MARKER_FIELD] = marker


def _get_tool_name(tool: Json) -> object:
    return tool.get("function", tool).get("name")


def _copy_system_markers(view: View, prompt: Json, suffix: str) -> None:
    """Translation joins the system blocks into one text. Split that text after each marked block."""
    remainder, content = get_text(prompt["content"]), list[Json]()
    search_start = 0
    for text, marker in _list_system_blocks(view):
        if not text.strip() or (index := remainder.find(text, search_start)) < 0:
            continue
        search_start = index + len(text)
        if marker:
            end = len(remainder) if remainder[search_start:].strip() == suffix.strip() else search_start
            content.append({"type": "text", "text": remainder[:end], MARKER_FIELD: marker})
            remainder, search_start = remainder[end:].removeprefix("\n\n"), 0
    if content:
        prompt["content"] = content + (get_blocks(remainder) if remainder.strip() else [])


def _list_system_blocks(view: View) -> list[tuple[str, Json | None]]:
    top_level = {"content": view.fields.get_field(view.protocol.system_field or "")}
    system_blocks = []
    for message in (top_level, *map(view.transcript.parse_message, range(view.leading_system_count))):
        content = get_blocks(message.get("content"))
        for block in content:
            message_marker = message.get(MARKER_FIELD) if block is content[-1] else None
            system_blocks.append((block.get("text") or "", block.get(MARKER_FIELD) or message_marker))
    return system_blocks
