"""The neutral form of a request's settings, and helpers for every protocol's request codec."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Protocol

from msgspec import Struct

from proxy.messages.parts import (
    ContentPart,
    DocumentPart,
    ImagePart,
    Message,
    Part,
    TextPart,
    ThinkingPart,
    ToolCall,
    ToolDefinition,
    ToolResult,
)
from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.change_report import report_change
from proxy.protocols.decisions import get_decision
from proxy.protocols.replacement_text import create_placeholder, format_block
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import Json

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class RequestSettings(Struct):
    """The top-level fields that each protocol encodes differently."""

    passthrough_fields: Json
    """The remaining fields, which are sent upstream unchanged."""
    system: str = ""
    max_tokens: int | None = None
    stop: list[str] | None = None
    tool_choice: str | None = None
    """`auto`, `none` or `required`."""
    forced_tool: str | None = None
    parallel_calls: bool | None = None
    format: Json | None = None
    """The output format as Responses encodes it: `type`, and optionally `name`, `schema` and `strict`."""
    verbosity: str | None = None
    hints: Json = {}
    """The optional fields that OpenAI's two protocols share, such as `prompt_cache_key`."""
    uses_instructions: bool = False
    """As in `HeadOptions`."""


class HeadOptions(Struct, frozen=True):
    """The choices for a translation's top-level fields that depend on the session."""

    cache_key: str | None = None
    removes_billing_header: bool = False
    uses_instructions: bool = False
    """Responses gets the system prompt as `instructions`, not as a leading message."""


DEFAULT_HEAD_OPTIONS = HeadOptions()


class UntranslatableError(RequestError):
    def __init__(self, feature: str, reason: str = "") -> None:
        message = f"{feature} cannot be translated to the protocol that this route's provider speaks"
        super().__init__(f"{message}. {reason}" if reason else message)


def replace_block(protocol: ProtocolName, block: Json) -> TextPart:
    """Return and report the text for a history `block` that has no mapping. It is empty if it is dropped."""
    decision = get_decision(protocol, "content", block["type"])
    if decision.action == "refused":
        raise UntranslatableError(f"An item of type `{block['type']}`", decision.note)
    is_dropped = decision.action == "dropped"
    report_change("dropped" if is_dropped else "replaced", block["type"])
    return TextPart("" if is_dropped else format_block(block, decision))


def omit_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def normalize_content(content: str | list[Json] | None) -> list[Json]:
    """Return `content` as a list of blocks. Unlike `get_blocks`, this does not hide invalid content."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def join_text(parts: Iterable[Part], kind: type[TextPart | ThinkingPart] = TextPart) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, kind) and part.text)


def build_tool_result(call_id: str, content: list[ContentPart], is_error: bool = False) -> ToolResult:
    is_text_only = all(isinstance(part, TextPart) for part in content)
    return ToolResult(call_id, join_text(content) if is_text_only else None, is_error, tuple(content))


def format_result_text(result: ToolResult) -> str:
    """Return the text of `result` for a protocol that has no error flag."""
    text = result.text or join_text(result.content)
    return f"Error: {text}" if result.is_error and not text.startswith("Error") else text


def get_marker(parts: Iterable[Part]) -> Json | None:
    """Return the last cache marker in `parts`."""
    markers = [part.marker for part in parts if not isinstance(part, ThinkingPart) and part.marker]
    return markers[-1] if markers else None


def get_unsigned_thinking(parts: list[Part], quirks: Quirks) -> str:
    """Return the thinking text in `parts`, or an empty string if the provider requires signatures."""
    if quirks.signed_thinking:
        return ""
    # Some providers that require thinking with a call reject an empty string.
    padding = " " if quirks.reasoning_required and any(isinstance(part, ToolCall) for part in parts) else ""
    return join_text(parts, ThinkingPart) or padding


def make_portable_id(call_id: str) -> str:
    """Hash an ID that Messages or Responses rejects, such as a long one or Kimi's `functions.bash:0`."""
    if _PORTABLE_ID.fullmatch(call_id):
        return call_id
    return f"call_{sha256(call_id.encode()).hexdigest()[:24]}"


def order_history(messages: Iterable[Message], late_system: bool) -> list[Message]:
    """Order a history as all three protocols accept it.

    A model's turn becomes one message, and the results of its calls one message directly after it.
    """
    ordered_messages: list[Message] = []
    turn_end = 0
    results: list[Part] = []
    for message in messages:
        _replace_misplaced_parts(message)
        if message.role == "assistant":
            if ordered_messages and ordered_messages[-1].role == "assistant":
                ordered_messages[-1].parts += message.parts
            else:
                ordered_messages.append(message)
            turn_end, results = len(ordered_messages), []
            continue
        if message_results := [part for part in message.parts if isinstance(part, ToolResult)]:
            if not results:
                ordered_messages.insert(turn_end, Message("user", results))
            results += message_results
        other_parts: list[Part] = [part for part in message.parts if not isinstance(part, ToolResult)]
        if message.role == "user":
            if other_parts:
                ordered_messages.append(Message("user", other_parts))
        elif text := join_text(other_parts):
            text = text if late_system else f"<system>\n{text}\n</system>"
            ordered_messages.append(
                Message("system" if late_system else "user", [TextPart(text, marker=get_marker(other_parts))])
            )
    return ordered_messages


_ALLOWED_PARTS = {
    "system": (TextPart,),
    "user": (TextPart, ImagePart, DocumentPart, ToolResult),
    "assistant": (TextPart, ThinkingPart, ToolCall),
}


def _replace_misplaced_parts(message: Message) -> None:
    if message.role not in _ALLOWED_PARTS:
        report_change("replaced", f"role:{message.role}")
        message.role = "user"
    for index, part in enumerate(message.parts):
        if not isinstance(part, _ALLOWED_PARTS[message.role]):
            kind = type(part).__name__.removeprefix("Tool").removesuffix("Part")
            message.parts[index] = create_placeholder(kind.lower())


class RequestCodec(Protocol):
    """The functions of a protocol's `request` module, which convert to and from the neutral form."""

    def decode_settings(self, fields: Json) -> RequestSettings: ...
    def decode_tool(self, tool: Json) -> ToolDefinition: ...
    def decode_message(self, message: Json, /) -> Message: ...
    def encode_fields(self, settings: RequestSettings, quirks: Quirks) -> tuple[Json, list[Json]]: ...
    def encode_tool(self, tool: ToolDefinition) -> Json: ...
    def encode_message(self, message: Message, quirks: Quirks) -> list[Json]: ...
