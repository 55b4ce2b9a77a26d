"""Flattens the custom tools of Chat Completions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from proxy.protocols.arguments import encode_arguments
from proxy.protocols.chat.tool_calls import ToolCallAccumulator, get_function
from proxy.protocols.flattening.base import (
    HOSTED,
    ClientTool,
    ToolFlattener,
    decode_custom_input,
    encode_custom_input,
    flatten_custom_tool,
)
from proxy.protocols.flattening.names import ToolKey, ToolNames
from proxy.utils.exact_json import Json


class ChatToolFlattener(ToolFlattener):
    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        super().__init__(tools)
        self._accumulators: dict[int, ToolCallAccumulator] = defaultdict(ToolCallAccumulator)
        self._last_event: Json = {}

    @staticmethod
    def flatten_tool(tool: Json) -> Iterator[ClientTool]:
        key = _get_key(tool)
        if key.kind == "custom":
            yield ClientTool(key, flatten_custom_tool(tool["custom"]))
        else:
            yield ClientTool(key, tool if key.kind == HOSTED else tool.get("function", tool))

    @staticmethod
    def encode_function(definition: Json) -> Json:
        return {"type": "function", "function": definition}

    @staticmethod
    def decode_choice(choice: Json) -> tuple[str, list[ToolKey]] | None:
        if allowed := choice.get("allowed_tools"):
            return allowed["mode"], [_get_key(tool) for tool in allowed["tools"]]
        return "required", [_get_key(choice)]

    @staticmethod
    def encode_choice(choice: Json, function_name: str) -> Json:
        return {"type": "function", "function": {"name": function_name}}

    @staticmethod
    def flatten_message(message: Json, names: ToolNames) -> list[Json]:
        calls = [_flatten_call(call, names) for call in message.get("tool_calls") or ()]
        return [message | {"tool_calls": calls} if calls else message]

    def restore_body(self, body: Json) -> Json:
        for choice in body["choices"]:
            if calls := choice["message"].get("tool_calls"):
                choice["message"]["tool_calls"] = [self._restore_call(call) for call in calls]
        return body

    def restore_event(self, event: Json) -> list[Json]:
        """Buffer calls until the finish reason, because a custom tool's input is inside the arguments."""
        events, self._last_event = [], event
        for choice in event.get("choices") or ():
            index = choice.get("index", 0)
            for fragment in (choice.get("delta") or {}).pop("tool_calls", None) or ():
                self._accumulators[index].add_fragment(fragment)
            if choice.get("finish_reason") and index in self._accumulators:
                events.append(self._pop_calls(index))
        return [*events, event]

    def flush_calls(self) -> list[Json]:
        return [self._pop_calls(index) for index in list(self._accumulators)]

    def _pop_calls(self, choice_index: int) -> Json:
        calls = self._accumulators.pop(choice_index).calls
        restored = [self._restore_call(call.encode_call()) | {"index": call.position} for call in calls]
        choice = {"index": choice_index, "delta": {"tool_calls": restored}, "finish_reason": None}
        fields = {name: value for name, value in self._last_event.items() if name != "usage"}
        return fields | {"choices": [choice]}

    def _restore_call(self, call: Json) -> Json:
        function = get_function(call)
        if not (tool := self._tools.get(function.get("name", ""))):
            return call
        if tool.key.kind == "function":
            return call | {"function": function | {"name": tool.key.name}}
        text = decode_custom_input(encode_arguments(function.get("arguments")))
        fields = {name: value for name, value in call.items() if name != "function"}
        return fields | {"type": "custom", "custom": {"name": tool.key.name, "input": text}}


def _get_key(item: Json) -> ToolKey:
    """`item` is a tool, a call or a `tool_choice`."""
    kind = item.get("type") or "function"
    if kind not in ("function", "custom"):
        return ToolKey(kind, kind=HOSTED)
    return ToolKey(item.get(kind, item)["name"], kind=kind)


def _flatten_call(call: Json, names: ToolNames) -> Json:
    key = _get_key(call)
    function_name = names.get_function_name(key)
    if key.kind != "custom":
        return call | {"function": call.get("function", call) | {"name": function_name}}
    function = {"name": function_name, "arguments": encode_custom_input(call["custom"]["input"])}
    fields = {name: value for name, value in call.items() if name != "custom"}
    return fields | {"type": "function", "function": function}
