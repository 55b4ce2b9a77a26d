"""The interface of a protocol's tool flattener, and the conversions that the protocols share."""

import re
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.protocols.flattening.names import ToolKey, ToolNames
from proxy.utils.exact_json import Json

HOSTED = "hosted"
"""The `ToolKey.kind` of a tool that only the client's own provider can run."""


class ClientTool(NamedTuple):
    key: ToolKey
    definition: Json
    """The function's fields. For a hosted tool, the client's own definition."""
    namespace: str | None = None
    """The namespace as the client wrote it. `key` omits the default one."""


class ToolFlattener(ABC):
    """Input and output are both in the client's protocol, so a translation is optional.

    An instance restores one reply. `tools` has the tools whose calls change, by function name.
    """

    max_name_length: ClassVar[int] = 64
    search_tool_pattern: ClassVar[re.Pattern[bytes] | None] = None
    """Finds a search tool in the encoded `tools`, if the protocol defines tools in the history."""

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        self._tools = tools

    @staticmethod
    @abstractmethod
    def flatten_tool(tool: Json) -> Iterator[ClientTool]: ...

    @staticmethod
    def is_tool_message(message: Json) -> bool:
        """Whether `message` only defines tools, in its `tools` field."""
        return False

    @staticmethod
    def encode_function(definition: Json) -> Json:
        return definition

    @staticmethod
    def encode_web_search(tool_type: str, options: Json) -> Json | None:
        """Return the hosted search tool, or None if the protocol cannot express `options`."""
        return None

    @staticmethod
    @abstractmethod
    def decode_choice(choice: Json) -> tuple[str, list[ToolKey]] | None:
        """Return the mode and the permitted tools, or None if `choice` names no tool."""

    @staticmethod
    @abstractmethod
    def encode_choice(choice: Json, function_name: str) -> Json:
        """Return a `tool_choice` that forces `function_name` instead of the tool in `choice`."""

    @staticmethod
    @abstractmethod
    def flatten_message(message: Json, names: ToolNames) -> list[Json]: ...

    @abstractmethod
    def restore_body(self, body: Json) -> Json: ...

    @abstractmethod
    def restore_event(self, event: Json) -> list[Json]: ...

    def flush_calls(self) -> list[Json]:
        """Return the events for the calls that are still buffered at `[DONE]`."""
        return []


@cache
def load_builtin_tools() -> dict[str, Json]:
    return tomllib.loads(Path(__file__).with_name("builtin_tools.toml").read_text(encoding="utf-8"))


def flatten_custom_tool(tool: Json) -> Json:
    """Return a function with one string parameter. Its description states the grammar."""
    description = "The tool's raw input text."
    input_format = tool.get("format") or {}
    if input_format.get("type") == "grammar":
        grammar = input_format.get("grammar") or input_format
        description += f" It must match this {grammar['syntax']} grammar:\n{grammar['definition']}"
    properties = {"input": {"type": "string", "description": description}}
    return {
        "name": tool["name"],
        "description": f"{tool.get('description') or ''}\n\nPass the raw text as the string `input`.".strip(),
        "parameters": {"type": "object", "properties": properties, "required": ["input"]},
    }


def encode_custom_input(text: str) -> str:
    return encode_arguments({"input": text})


def decode_custom_input(arguments: str) -> str:
    """Tolerate another parameter name. Anything else reaches the tool unchanged, which reports it."""
    match parse_arguments(arguments):
        case {"input": str(text)}:
            return text
        case dict(fields) if len(fields) == 1 and isinstance(value := next(iter(fields.values())), str):
            return value
    return arguments
