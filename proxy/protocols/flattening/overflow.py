"""Replaces the functions beyond a Chat provider's limit on `tools` with one function that calls them.

It works on the upstream's side of a translation, so it serves clients of every protocol.
"""

from copy import deepcopy

from msgspec import Struct

from proxy.messages.quirks import ProtocolName
from proxy.protocols.arguments import encode_arguments
from proxy.protocols.change_report import report_change
from proxy.protocols.chat.tool_calls import get_function
from proxy.protocols.flattening.base import load_builtin_tools
from proxy.protocols.flattening.chat import ChatToolFlattener
from proxy.protocols.flattening.names import DISPATCHER, decode_dispatch, encode_dispatch
from proxy.utils.exact_json import Json

_DESCRIPTION = "Calls one of your further tools. The description of `name` has their definitions."


class ToolOverflow(Struct, frozen=True):
    dispatcher_name: str
    function_names: frozenset[str]
    """The functions that the model calls through `dispatcher_name`."""

    def dispatch_calls(self, message: Json) -> Json:
        calls = [self._dispatch_call(call) for call in message.get("tool_calls") or ()]
        return message | {"tool_calls": calls} if calls else message

    def _dispatch_call(self, call: Json) -> Json:
        function = get_function(call)
        if function.get("name") not in self.function_names:
            return call
        arguments = encode_dispatch(function["name"], encode_arguments(function.get("arguments")))
        return call | {"function": {"name": self.dispatcher_name, "arguments": arguments}}


class OverflowRestorer(ChatToolFlattener):
    """Restores the dispatched calls of one reply. The client answers an unknown name with an error."""

    def __init__(self, overflow: ToolOverflow) -> None:
        super().__init__({})
        self._dispatcher_name = overflow.dispatcher_name

    def _restore_call(self, call: Json) -> Json:
        function = get_function(call)
        if function.get("name") != self._dispatcher_name:
            return call
        name, arguments = decode_dispatch(encode_arguments(function.get("arguments")))
        return call | {"function": {"name": name, "arguments": arguments}} if name else call


def limit_tools(
    upstream: ProtocolName, tools: list[Json], choice: object, max_count: int
) -> tuple[list[Json], ToolOverflow] | None:
    """Return at most `max_count` tools, or None if `tools` is within the limit or `upstream` is not Chat."""
    if upstream != "chat" or len(tools) <= max_count:
        return None
    names = [(tool.get("function") or {}).get("name") for tool in tools]
    # A tool that `choice` names has to be listed, and the dispatcher cannot call a custom tool.
    required_names = {None, DISPATCHER.name, *_list_chosen_names(choice)}
    indexes = sorted(range(len(tools)), key=lambda index: names[index] not in required_names)
    unlisted = [tools[index]["function"] for index in indexes[max_count - 1 :]]
    dispatcher_name = "call_unlisted_tool"
    while dispatcher_name in names:
        dispatcher_name += "_"
    # Some providers limit the length of a function's description, but not that of a parameter's.
    parameters = deepcopy(load_builtin_tools()["dispatcher"]["parameters"])
    parameters["properties"]["name"]["description"] = "\n".join(
        ["The `name` of one of these tools:", *map(encode_arguments, unlisted)]
    )
    dispatcher = {"name": dispatcher_name, "description": _DESCRIPTION, "parameters": parameters}
    report_change("unlisted-tools", str(len(unlisted)))
    listed = [tools[index] for index in sorted(indexes[: max_count - 1])]
    overflow = ToolOverflow(dispatcher_name, frozenset(function["name"] for function in unlisted))
    return [*listed, ChatToolFlattener.encode_function(dispatcher)], overflow


def _list_chosen_names(choice: object) -> list[str]:
    decoded = ChatToolFlattener.decode_choice(choice) if isinstance(choice, dict) else None
    return [key.name for key in decoded[1]] if decoded else []
