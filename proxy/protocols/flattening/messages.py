"""Flattens Anthropic's client-executed tools. Their calls are ordinary `tool_use` blocks."""

from collections.abc import Iterator

from proxy.protocols.flattening.base import HOSTED, ClientTool, ToolFlattener, load_builtin_tools
from proxy.protocols.flattening.names import ToolKey, ToolNames
from proxy.protocols.request import omit_none
from proxy.utils.exact_json import Json

_CLIENT_TOOL_FAMILIES = ("bash", "text_editor", "memory", "computer")


class MessagesToolFlattener(ToolFlattener):
    max_name_length = 128

    @staticmethod
    def flatten_tool(tool: Json) -> Iterator[ClientTool]:
        tool_type = tool.get("type") or "custom"
        if tool_type == "custom":
            yield ClientTool(ToolKey(tool["name"]), tool)
        elif (family := tool_type.rpartition("_")[0]) in _CLIENT_TOOL_FAMILIES:
            builtin = load_builtin_tools()[family]
            description = builtin["description"]
            if width := tool.get("display_width_px"):
                description += f" The display has {width}x{tool['display_height_px']} pixels."
            definition = omit_none(
                name=tool["name"],
                description=description,
                input_schema=builtin["parameters"],
                cache_control=tool.get("cache_control"),
            )
            yield ClientTool(ToolKey(tool["name"]), definition)
        else:
            yield ClientTool(ToolKey(tool.get("name") or tool_type, kind=HOSTED), tool)

    @staticmethod
    def encode_web_search(tool_type: str, options: Json) -> Json | None:
        return {"type": tool_type, "name": "web_search", **options}

    @staticmethod
    def decode_choice(choice: Json) -> tuple[str, list[ToolKey]] | None:
        return ("required", [ToolKey(choice["name"])]) if choice.get("type") == "tool" else None

    @staticmethod
    def encode_choice(choice: Json, function_name: str) -> Json:
        return choice | {"name": function_name}

    @staticmethod
    def flatten_message(message: Json, names: ToolNames) -> list[Json]:
        if message.get("role") != "assistant" or not isinstance(message.get("content"), list):
            return [message]
        content = [
            block | {"name": names.get_function_name(ToolKey(block["name"]))}
            if block["type"] == "tool_use"
            else block
            for block in message["content"]
        ]
        return [message | {"content": content}]

    def restore_body(self, body: Json) -> Json:
        return body | {"content": [self._restore_block(block) for block in body["content"]]}

    def restore_event(self, event: Json) -> list[Json]:
        block = event.get("content_block")
        return [event | {"content_block": self._restore_block(block)} if block else event]

    def _restore_block(self, block: Json) -> Json:
        tool = self._tools.get(block["name"]) if block["type"] == "tool_use" else None
        return block | {"name": tool.key.name} if tool else block
