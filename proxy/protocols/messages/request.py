"""Decodes and encodes Anthropic Messages requests."""

from collections.abc import Iterable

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
from proxy.messages.quirks import Quirks
from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.protocols.change_report import report_change
from proxy.protocols.documents import decode_document, encode_messages_document
from proxy.protocols.field_decisions import select_forwarded_fields
from proxy.protocols.reasoning_state import decode_reasoning_state, decode_reasoning_states
from proxy.protocols.replacement_text import create_placeholder
from proxy.protocols.request import (
    RequestSettings,
    UntranslatableError,
    build_tool_result,
    get_marker,
    get_unsigned_thinking,
    join_text,
    make_portable_id,
    normalize_content,
    omit_none,
    replace_block,
)
from proxy.utils.exact_json import Json

DEFAULT_MAX_TOKENS = 32_000
_JSON_FORMATS = ("json_object", "json_schema")
# The base64 encodings of the file signatures.
_IMAGE_SIGNATURES = {
    "iVBORw0KGg": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
}
# Anthropic's output formats require a schema that lists every property.
_JSON_OBJECT_INSTRUCTION = "Reply with one valid JSON object and nothing else: no prose and no code fence."


def decode_settings(fields: Json) -> RequestSettings:
    choice = fields.get("tool_choice") or {}
    output = fields.get("output_config") or {}
    output_format = output.get("format") or fields.get("output_format")
    mode = choice.get("type")
    return RequestSettings(
        select_forwarded_fields("messages", fields),
        system=join_text(map(_decode_block, normalize_content(fields.get("system")))),
        max_tokens=fields.get("max_tokens"),
        stop=fields.get("stop_sequences") or None,
        tool_choice="required" if mode in ("any", "tool") else mode,
        forced_tool=choice["name"] if mode == "tool" else None,
        parallel_calls=False if choice.get("disable_parallel_tool_use") else None,
        format={"name": "output", "strict": True, **output_format} if output_format else None,
    )


def decode_tool(tool: Json) -> ToolDefinition:
    if tool.get("type") not in (None, "custom"):
        raise UntranslatableError(f"The server tool `{tool['type']}`")
    return ToolDefinition(tool["name"], tool.get("description"), tool["input_schema"], tool.get("strict"))


def decode_message(message: Json) -> Message:
    return Message(message["role"], [_decode_block(block) for block in normalize_content(message["content"])])


def _decode_block(block: Json) -> Part:
    match block["type"]:
        case "thinking":
            return ThinkingPart(block["thinking"], block.get("signature") or "")
        case "redacted_thinking":
            report_change("dropped", "redacted_thinking")
            return ThinkingPart("")
        case "tool_use":
            return ToolCall(block["id"], block["name"], None, encode_arguments(block["input"]))
        case "tool_result":
            content = [_decode_content(inner) for inner in normalize_content(block.get("content"))]
            return build_tool_result(block["tool_use_id"], content, bool(block.get("is_error")))
    return _decode_content(block)


def _decode_content(block: Json) -> ContentPart:
    match block["type"]:
        case "text":
            if block.get("citations"):
                report_change("dropped", "citations")
            return TextPart(block["text"])
        case "document":
            return decode_document(block)
        case "image":
            return _decode_image(block["source"])
        # Other protocols have no deferred tools. All tools are sent, and this text states which apply.
        case "tool_reference":
            return TextPart(f"The tool `{block['tool_name']}` is now available.")
        case "tool_addition":
            return TextPart(f"The tool `{block['tool']['name']}` is now available.")
        case "tool_removal":
            return TextPart(f"The tool `{block['tool']['name']}` is no longer available.")
    return replace_block("messages", block)


def _decode_image(source: Json) -> ContentPart:
    if source["type"] == "base64":
        return ImagePart(f"data:{source['media_type']};base64,{source['data']}")
    if source["type"] == "url":
        return ImagePart(source["url"])
    return create_placeholder("image")


def encode_fields(settings: RequestSettings, quirks: Quirks) -> tuple[Json, list[Json]]:
    output_format = settings.format
    if output_format and output_format["type"] in _JSON_FORMATS and not output_format.get("schema"):
        report_change("emulated", "json_object")
        settings.system = join_text([TextPart(settings.system), TextPart(_JSON_OBJECT_INSTRUCTION)])
        output_format = None
    if output_format and output_format["type"] != "json_schema":
        raise UntranslatableError(f"The reply format `{output_format['type']}`")
    fields = omit_none(
        max_tokens=settings.max_tokens or DEFAULT_MAX_TOKENS,
        system=settings.system or None,
        stop_sequences=settings.stop,
        tool_choice=_encode_choice(settings),
        output_config=output_format
        and {"format": {"type": "json_schema", "schema": output_format["schema"]}},
    )
    return settings.passthrough_fields | fields, []


def _encode_choice(settings: RequestSettings) -> Json | None:
    mode = "any" if settings.tool_choice == "required" else settings.tool_choice
    choice = omit_none(type="tool" if settings.forced_tool else mode, name=settings.forced_tool)
    if settings.parallel_calls is False and mode != "none":
        return {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return choice or None


def encode_tool(tool: ToolDefinition) -> Json:
    # OpenAI accepts `{}` for a tool without parameters, but Anthropic requires `type`.
    schema = tool.schema if "type" in tool.schema else {"type": "object", **tool.schema}
    return omit_none(
        name=tool.name, description=tool.description, input_schema=schema, strict=tool.strict or None
    )


def encode_message(message: Message, quirks: Quirks) -> list[Json]:
    blocks = _encode_blocks(message.parts)
    thinking = get_unsigned_thinking(message.parts, quirks)
    if blocks and thinking and not decode_reasoning_states("messages", message.parts):
        blocks.insert(0, {"type": "thinking", "thinking": thinking, "signature": ""})
    return [{"role": message.role, "content": blocks}] if blocks else []


def _encode_blocks(parts: Iterable[Part]) -> list[Json]:
    return [
        block | omit_none(cache_control=get_marker([part]))
        for part in parts
        if (block := _encode_block(part))
    ]


def _encode_block(part: Part) -> Json | None:
    match part:
        case TextPart(text):
            # Anthropic rejects a blank text block.
            return {"type": "text", "text": text} if text.strip() else None
        case ImagePart(url) if url.startswith("data:") and ";base64" not in url[: url.find(",")].lower():
            return _encode_block(create_placeholder("image"))
        case ImagePart(url):
            return {"type": "image", "source": _encode_source(url)}
        case DocumentPart(source):
            return encode_messages_document(source)
        case ThinkingPart():
            return decode_reasoning_state("messages", part)
        case ToolCall(call_id, name, raw_arguments=text):
            arguments = parse_arguments(text or "{}")
            # Invalid arguments stay in the history, so rejecting them would fail every later step.
            arguments = {"invalid_json": text} if arguments is None else arguments
            return {"type": "tool_use", "id": make_portable_id(call_id), "name": name, "input": arguments}
        case ToolResult(call_id, content=content):
            blocks = _encode_blocks(content) or ""
            return {"type": "tool_result", "tool_use_id": make_portable_id(call_id), "content": blocks}


def _encode_source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    media_type = header.removeprefix("data:").lower().partition(";")[0]
    # OpenAI ignores the declared type, but Anthropic rejects one that differs from the data.
    detected_type = next(
        (name for prefix, name in _IMAGE_SIGNATURES.items() if data.startswith(prefix)), None
    )
    if detected_type and detected_type != media_type:
        report_change("normalized", "media-type")
    return {"type": "base64", "media_type": detected_type or media_type, "data": data}


def get_call_name(item: Json) -> str | None:
    return item.get("name") if item.get("type") == "tool_use" else None
