"""Flattens the namespaces, custom tools, built-in tools and client-side tool search of Responses."""

import re
from collections.abc import Iterator, Mapping

from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.protocols.change_report import report_change
from proxy.protocols.flattening.base import (
    HOSTED,
    ClientTool,
    ToolFlattener,
    decode_custom_input,
    encode_custom_input,
    flatten_custom_tool,
    load_builtin_tools,
)
from proxy.protocols.flattening.names import DISPATCHER, ToolKey, ToolNames, decode_dispatch, encode_dispatch
from proxy.protocols.request import omit_none
from proxy.protocols.responses.request import DEFAULT_NAMESPACE
from proxy.utils.exact_json import Json, encode_json

_PAYLOAD_FIELDS = {
    "local_shell": "action",
    "shell": "action",
    "apply_patch": "operation",
    "tool_search": "arguments",
}
"""For each built-in tool, the field of its call item that has the arguments."""
_CALL_TYPES = {"function": "function_call", "custom": "custom_tool_call"} | {
    kind: f"{kind}_call" for kind in _PAYLOAD_FIELDS
}
_CALL_KINDS = {call_type: kind for kind, call_type in _CALL_TYPES.items()}
_OUTPUT_TYPES = {f"{call_type}_output" for call_type in _CALL_KINDS}
_FUNCTION_FIELDS = ("name", "description", "parameters", "strict")


class ResponsesToolFlattener(ToolFlattener):
    search_tool_pattern = re.compile(rb'"type":\s*"tool_search"')

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        super().__init__(tools)
        self._buffered_indexes: set[int] = set()
        self._sequence = -1

    @staticmethod
    def flatten_tool(tool: Json) -> Iterator[ClientTool]:
        if tool.get("type") != "namespace":
            yield _flatten_member(tool, None)
            return
        for member in tool["tools"]:
            flattened = _flatten_member(member, tool["name"])
            descriptions = tool.get("description"), flattened.definition.get("description")
            flattened.definition["description"] = "\n\n".join(filter(None, descriptions))
            yield flattened

    @staticmethod
    def is_tool_message(message: Json) -> bool:
        return message.get("type") in ("additional_tools", "tool_search_output")

    @staticmethod
    def encode_function(definition: Json) -> Json:
        return {"type": "function", **definition}

    @staticmethod
    def encode_web_search(tool_type: str, options: Json) -> Json | None:
        if "blocked_domains" in options:
            return None
        filters = omit_none(allowed_domains=options.get("allowed_domains"))
        return omit_none(type=tool_type, filters=filters or None, user_location=options.get("user_location"))

    @staticmethod
    def decode_choice(choice: Json) -> tuple[str, list[ToolKey]] | None:
        if choice.get("type") == "allowed_tools":
            return choice["mode"], [_get_key(tool, tool.get("namespace")) for tool in choice["tools"]]
        return "required", [_get_key(choice, choice.get("namespace"))]

    @staticmethod
    def encode_choice(choice: Json, function_name: str) -> Json:
        return {"type": "function", "name": function_name}

    @staticmethod
    def flatten_message(message: Json, names: ToolNames) -> list[Json]:
        item_type = message.get("type") or "message"
        if item_type.startswith("tool_search_") and (
            message.get("execution") == "server" or not message.get("call_id")
        ):
            # Every deferred tool is listed, so the provider's own search has no effect.
            report_change("dropped", item_type)
            return []
        if item_type in _CALL_KINDS:
            return [_flatten_call(message, _CALL_KINDS[item_type], names)]
        if item_type == "additional_tools":
            return [{"type": "message", "role": "user", "content": _format_tools(message["tools"], names)}]
        if item_type == "tool_search_output":
            output = _format_tools(message["tools"], names)
        elif item_type in _OUTPUT_TYPES and item_type != "function_call_output":
            output = message.get("output") or ""
            if item_type == "shell_call_output":
                output = encode_json(output).decode()
            elif item_type == "apply_patch_call_output":
                output = f"Status: {message['status']}\n{output}".strip()
        else:
            return [message]
        call_id = message.get("call_id") or message["id"]
        return [{"type": "function_call_output", "call_id": call_id, "output": output}]

    def restore_body(self, body: Json) -> Json:
        output = body.get("output")
        return body | {"output": [self._restore_item(item) for item in output]} if output else body

    def restore_event(self, event: Json) -> list[Json]:
        events = self._convert_event(event)
        for converted in events:
            converted["sequence_number"] = self._sequence = self._sequence + 1
        return events

    def _convert_event(self, event: Json) -> list[Json]:
        """A call that does not stay a function call is buffered, because its arguments have to be parsed."""
        index, item = event.get("output_index", 0), event.get("item")
        if event.get("response"):
            return [event | {"response": self.restore_body(event["response"])}]
        if not item:
            is_arguments = event.get("type", "").startswith("response.function_call_arguments")
            return [] if is_arguments and index in self._buffered_indexes else [event]
        tool = self._get_tool(item)
        if not tool or tool.key.kind == "function":
            return [event | {"item": self._restore_item(item)}]
        if event["type"] != "response.output_item.done":
            self._buffered_indexes.add(index)
            return []
        self._buffered_indexes.discard(index)
        item = self._restore_item(item)
        return [part | {"output_index": index} for part in _split_call(item)]

    def _get_tool(self, item: Json) -> ClientTool | None:
        return self._tools.get(item["name"]) if item.get("type") == "function_call" else None

    def _restore_item(self, item: Json) -> Json:
        """A call that cannot be restored stays a function call, which the client answers with an error."""
        if not (tool := self._get_tool(item)):
            return item
        arguments = encode_arguments(item.get("arguments"))
        if tool.key == DISPATCHER:
            function_name, arguments = decode_dispatch(arguments)
            if not (tool := self._tools.get(function_name)) or tool.key == DISPATCHER:
                return item
        kind = tool.key.kind
        call = {name: value for name, value in item.items() if name not in ("name", "arguments")}
        call["type"] = _CALL_TYPES[kind]
        identity = omit_none(name=tool.key.name, namespace=tool.namespace)
        if kind == "function":
            return call | identity | {"arguments": arguments}
        if kind == "custom":
            return call | identity | {"input": decode_custom_input(arguments)}
        payload = parse_arguments(arguments)
        required = tool.definition["parameters"].get("required", ())
        if payload is None or (kind != "tool_search" and not all(name in payload for name in required)):
            return item
        if kind == "local_shell":
            payload = {"type": "exec", "env": {}} | payload
        elif kind == "tool_search":
            call["execution"] = "client"
        return call | {_PAYLOAD_FIELDS[kind]: payload}


def _get_key(item: Json, namespace: str | None, kind: str | None = None) -> ToolKey:
    """`item` is a tool or a `tool_choice`, or a call if `kind` is given."""
    kind = kind or item.get("type") or "function"
    if kind in ("function", "custom"):
        name = item.get("function", item)["name"]
        return ToolKey(name, "" if namespace == DEFAULT_NAMESPACE else namespace or "", kind)
    return ToolKey(kind, kind=kind if kind in _PAYLOAD_FIELDS else HOSTED)


def _flatten_member(tool: Json, namespace: str | None) -> ClientTool:
    key = _get_key(tool, namespace)
    is_hosted_search = key.kind == "tool_search" and tool.get("execution") != "client"
    is_hosted_shell = (tool.get("environment") or {}).get("type", "local") != "local"
    if key.kind == HOSTED or is_hosted_search or is_hosted_shell:
        return ClientTool(key._replace(kind=HOSTED), tool)
    if key.kind == "custom":
        return ClientTool(key, flatten_custom_tool(tool) | {"strict": False}, namespace)
    source = tool.get("function", tool)
    definition = {name: source[name] for name in _FUNCTION_FIELDS if source.get(name) is not None}
    if key.kind != "function":
        definition = {"name": key.name, **load_builtin_tools()[key.kind], **definition, "strict": False}
    return ClientTool(key, definition, namespace)


def _flatten_call(item: Json, kind: str, names: ToolNames) -> Json:
    key = _get_key(item, item.get("namespace"), kind)
    function_name = names.get_function_name(key)
    if kind == "custom":
        arguments = encode_custom_input(item["input"])
    else:
        arguments = encode_arguments(item[_PAYLOAD_FIELDS.get(kind, "arguments")])
    dispatcher_name = names.get_function_name(DISPATCHER)
    if names.is_dispatched(key) and function_name != dispatcher_name:
        function_name, arguments = dispatcher_name, encode_dispatch(function_name, arguments)
    call = {
        "type": "function_call",
        "call_id": item["call_id"],
        "name": function_name,
        "arguments": arguments,
    }
    return item if kind == "function" and function_name == item["name"] and "namespace" not in item else call


def _format_tools(tools: list[Json], names: ToolNames) -> str:
    definitions = [
        encode_arguments(member.definition | {"name": names.get_function_name(member.key)})
        for tool in tools
        for member in ResponsesToolFlattener.flatten_tool(tool)
        if member.key.kind != HOSTED
    ]
    if not definitions:
        return "No tools were loaded."
    heading = f"These tools are now available through `{names.get_function_name(DISPATCHER)}`:"
    return "\n".join([heading, *definitions])


def _split_call(item: Json) -> Iterator[Json]:
    field, prefix = {
        "function_call": ("arguments", "response.function_call_arguments"),
        "custom_tool_call": ("input", "response.custom_tool_call_input"),
    }.get(item["type"], ("", ""))
    initial_item = item | {"status": "in_progress"} | ({field: ""} if field else {})
    yield {"type": "response.output_item.added", "item": initial_item}
    if field:
        yield {"type": f"{prefix}.delta", "item_id": item.get("id"), "delta": item[field]}
        yield {"type": f"{prefix}.done", "item_id": item.get("id"), field: item[field]}
    yield {"type": "response.output_item.done", "item": item}
