"""Maps the tools of one request to the functions that the upstream gets."""

from collections.abc import Sequence

from proxy.messages.quirks import ProtocolName
from proxy.protocols.change_report import Change
from proxy.protocols.flattening.base import HOSTED, ClientTool, ToolFlattener, load_builtin_tools
from proxy.protocols.flattening.chat import ChatToolFlattener
from proxy.protocols.flattening.messages import MessagesToolFlattener
from proxy.protocols.flattening.names import DISPATCHER, ToolKey, ToolNames
from proxy.protocols.flattening.responses import ResponsesToolFlattener
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import Json

FLATTENERS: dict[ProtocolName, type[ToolFlattener]] = {
    "messages": MessagesToolFlattener,
    "chat": ChatToolFlattener,
    "responses": ResponsesToolFlattener,
}
_SEARCH_OPTIONS = ("allowed_domains", "blocked_domains", "user_location")


class ToolMap:
    """`leading_messages` and `later_messages` are the history's messages that may define tools."""

    def __init__(
        self,
        client: ProtocolName,
        upstream: ProtocolName,
        web_search_type: str,
        tools: list[Json],
        leading_messages: Sequence[Json] = (),
        later_messages: Sequence[Json] = (),
    ) -> None:
        self.flattener_type = flattener = FLATTENERS[client]
        self.changes: list[Change] = []
        self.hosted_tools: list[Json] = []
        """The provider's equivalents of the client's hosted tools, in the upstream's protocol."""
        leading_tools = [
            tool for item in filter(flattener.is_tool_message, leading_messages) for tool in item["tools"]
        ]
        later_tools = [
            tool for item in filter(flattener.is_tool_message, later_messages) for tool in item["tools"]
        ]
        declared, loaded = self._flatten_tools(tools + leading_tools), self._flatten_tools(later_tools)
        listed = {key: tool for key, tool in declared.items() if key.kind != HOSTED}
        hosted = [tool for key, tool in declared.items() if key.kind == HOSTED]
        for tool in hosted:
            self._map_hosted_tool(tool, FLATTENERS[upstream], web_search_type)
        if hosted and not (listed or self.hosted_tools):
            raise _build_hosted_tool_error(hosted[0].definition["type"])
        if leading_tools or later_tools or any(key.kind == "tool_search" for key in listed):
            definition = {"name": DISPATCHER.name, **load_builtin_tools()["dispatcher"], "strict": False}
            listed[DISPATCHER] = ClientTool(DISPATCHER, definition)
        callable_tools = listed | {
            key: tool for key, tool in loaded.items() if key.kind != HOSTED and key not in listed
        }
        max_length = FLATTENERS[upstream].max_name_length
        # A plain function keeps its name, and a loaded tool never renames a listed one.
        keys = sorted(callable_tools, key=lambda key: (key not in listed, key != ToolKey(key.name)))
        self.names = ToolNames(
            max_length,
            _find_collisions(keys, max_length),
            frozenset(listed) if DISPATCHER in listed else None,
        )
        self.functions = {
            key: flattener.encode_function(tool.definition | {"name": self.names.get_function_name(key)})
            for key, tool in listed.items()
        }
        self.restored_tools = {
            name: tool
            for key, tool in callable_tools.items()
            if ToolKey(name := self.names.get_function_name(key)) != key
            or tool.namespace
            or DISPATCHER in listed
        }
        """The tools whose calls may differ between the upstream and the client, by function name."""
        self.changes += [
            ("flattened", "namespace" if key.namespace else "name" if key.kind == "function" else key.kind)
            for key in listed
            if key not in (DISPATCHER, ToolKey(self.names.get_function_name(key)))
        ]
        self.changes += [("flattened", "additional_tools")] if leading_tools or later_tools else []

    def flatten_choice(self, choice: Json) -> tuple[Json | str, list[ToolKey] | None]:
        """Return the upstream's `tool_choice`, and the only tools to send if it permits a subset."""
        if not (decoded := self.flattener_type.decode_choice(choice)):
            return choice, None
        mode, keys = decoded
        known_keys = [*self.functions, *(tool.key for tool in self.restored_tools.values())]
        matches = [
            known_key
            for known_key in dict.fromkeys(known_keys)
            for key in keys
            # `tool_choice` may name a member without its namespace.
            if key == known_key or (key not in known_keys and key == known_key._replace(namespace=""))
        ]
        permitted = list(dict.fromkeys(key if key in self.functions else DISPATCHER for key in matches))
        if not permitted and self.hosted_tools and any(key.name.startswith("web_search") for key in keys):
            return ({"type": "any"} if choice.get("type") == "tool" else mode), []
        if mode == "required" and not permitted:
            raise _build_hosted_tool_error(keys[0].name if keys else "tool_choice")
        if mode == "required" and len(permitted) == 1:
            return self.flattener_type.encode_choice(choice, self.names.get_function_name(permitted[0])), None
        return mode, permitted

    def _flatten_tools(self, tools: list[Json]) -> dict[ToolKey, ClientTool]:
        return {member.key: member for tool in tools for member in self.flattener_type.flatten_tool(tool)}

    def _map_hosted_tool(self, tool: ClientTool, target: type[ToolFlattener], web_search_type: str) -> None:
        tool_type, fields = tool.definition["type"], tool.definition | (tool.definition.get("filters") or {})
        options = {name: fields[name] for name in _SEARCH_OPTIONS if fields.get(name)}
        # Another provider's search is live, which `external_web_access: false` forbids.
        is_live_search = tool_type.startswith("web_search") and fields.get("external_web_access") is not False
        equivalent = is_live_search and web_search_type and target.encode_web_search(web_search_type, options)
        if equivalent:
            self.hosted_tools = [equivalent]
        self.changes.append(("hosted-tools" if equivalent else "dropped", tool_type))


def _find_collisions(keys: list[ToolKey], max_length: int) -> frozenset[ToolKey]:
    """Return each key whose function name an earlier one of `keys` has."""
    names, owners = ToolNames(max_length), dict[str, ToolKey]()
    return frozenset(key for key in keys if owners.setdefault(names.get_function_name(key), key) != key)


def _build_hosted_tool_error(name: str) -> RequestError:
    return RequestError(
        f"The request depends on the tool `{name}`, which is not one of its client-executed tools "
        "and which this route's provider cannot run"
    )
