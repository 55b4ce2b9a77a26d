"""Builds and caches a request's `ToolMap`, and writes its functions into the top-level fields."""

from functools import lru_cache

from msgspec import Raw

from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.change_report import report_change
from proxy.protocols.content import parse_message
from proxy.protocols.flattening.names import ToolKey
from proxy.protocols.flattening.tool_map import FLATTENERS, ToolMap
from proxy.utils.errors import RequestError, report_malformed_request
from proxy.utils.exact_json import Json, decode_json, encode_json
from proxy.wire.view import View


def find_tool_messages(view: View) -> list[int]:
    """Return the indexes of the messages that define tools."""
    specials = view.transcript.special_messages
    return [special.message for special in specials if special.kind in ("tools", "loaded_tools")]


def needs_flattening(view: View, quirks: Quirks) -> bool:
    """Whether an untranslated request has tools that the provider is known not to support."""
    if quirks.function_tools_only:
        return _has_flattened_tools(view, quirks)
    if quirks.tools_in_history or not (pattern := FLATTENERS[view.protocol.name].search_tool_pattern):
        return False
    return bool(find_tool_messages(view) or pattern.search(view.fields.raw.get("tools", b"")))


def is_flattening_untried(view: View, quirks: Quirks) -> bool:
    """Whether `function_tools_only` would change an untranslated request."""
    try:
        return not needs_flattening(view, quirks) and _has_flattened_tools(view, quirks)
    except RequestError:
        return False  # The client gets the provider's own error.


def _has_flattened_tools(view: View, quirks: Quirks) -> bool:
    """A compaction may have calls to flattened tools without any definitions."""
    if view.purpose == "compaction" and not view.fields.has_tools:
        return True
    return bool(load_tool_map(view, view.fields.raw.get("tools"), view.protocol.name, quirks).changes)


def load_tool_map(view: View, tools: Raw | None, upstream: ProtocolName, quirks: Quirks) -> ToolMap:
    transcript, indexes = view.transcript, find_tool_messages(view)
    messages = tuple(
        bytes(transcript.body.read(transcript.messages[index].start, transcript.messages[index].end))
        for index in indexes
    )
    leading_count = sum(index < view.leading_system_count for index in indexes)
    web_search_type = "" if upstream == view.protocol.name else quirks.web_search_tool
    return _build_tool_map(
        view.protocol.name, upstream, web_search_type, bytes(tools or b"[]"), messages, leading_count
    )


def write_functions(view: View, fields: Json, tool_map: ToolMap) -> list[Json]:
    """Replace `tools` and `tool_choice` in `fields`, and return the upstream's hosted tools."""
    permitted = None
    if isinstance(choice := view.fields.get_field("tool_choice"), dict) and (
        tool_map.functions or tool_map.hosted_tools
    ):
        with report_malformed_request("field"):
            flattened, permitted = tool_map.flatten_choice(choice)
        if flattened != choice:
            fields["tool_choice"] = flattened
    if "tools" in fields or tool_map.functions:
        fields["tools"] = _encode_functions(tool_map, None if permitted is None else frozenset(permitted))
    for change in tool_map.changes:
        report_change(*change)
    return [] if permitted else tool_map.hosted_tools


@lru_cache(maxsize=32)
def _build_tool_map(
    client: ProtocolName,
    upstream: ProtocolName,
    web_search_type: str,
    tools: bytes,
    messages: tuple[bytes, ...],
    leading_count: int,
) -> ToolMap:
    with report_malformed_request("tool"):
        parsed = [parse_message(message) for message in messages]
        leading, later = parsed[:leading_count], parsed[leading_count:]
        return ToolMap(client, upstream, web_search_type, decode_json(tools) or [], leading, later)


@lru_cache(maxsize=32)
def _encode_functions(tool_map: ToolMap, permitted: frozenset[ToolKey] | None) -> Raw:
    functions = tool_map.functions.items()
    return Raw(encode_json([tool for key, tool in functions if permitted is None or key in permitted]))
