"""Finds the tools of a request that the provider runs."""

from contextlib import suppress

from proxy.messages.quirks import ProtocolName
from proxy.protocols.flattening.base import HOSTED
from proxy.protocols.flattening.tool_map import FLATTENERS
from proxy.utils.errors import MALFORMED_JSON_ERRORS, RequestError
from proxy.utils.exact_json import Json


def list_server_tools(protocol: ProtocolName, fields: Json) -> tuple[str, ...]:
    """Returns the type of each hosted tool in `fields`. Chat has a field for its search, not a tool."""
    tool_types = ["web_search"] if fields.get("web_search_options") is not None else []
    for definition in fields["tools"] if isinstance(fields.get("tools"), list) else ():
        with suppress(RequestError, *MALFORMED_JSON_ERRORS):
            tools = FLATTENERS[protocol].flatten_tool(definition)
            tool_types += (str(tool.definition["type"]) for tool in tools if tool.key.kind == HOSTED)
    return tuple(tool_types)
