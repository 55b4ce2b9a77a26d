"""Decodes and encodes OpenAI Responses requests."""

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
from proxy.protocols import openai_request
from proxy.protocols.arguments import encode_arguments
from proxy.protocols.change_report import report_change
from proxy.protocols.documents import decode_document, encode_responses_document
from proxy.protocols.field_decisions import select_forwarded_fields
from proxy.protocols.reasoning_state import decode_reasoning_state, decode_reasoning_states
from proxy.protocols.replacement_text import create_placeholder
from proxy.protocols.request import (
    RequestSettings,
    build_tool_result,
    format_result_text,
    get_unsigned_thinking,
    make_portable_id,
    normalize_content,
    omit_none,
    replace_block,
)
from proxy.utils.exact_json import Json

DEFAULT_NAMESPACE = "functions"

decode_tool = openai_request.decode_tool


def decode_settings(fields: Json) -> RequestSettings:
    text = fields.get("text") or {}
    mode, forced_tool = openai_request.decode_tool_choice(fields.get("tool_choice"))
    return RequestSettings(
        select_forwarded_fields("responses", fields),
        system=fields.get("instructions") or "",
        max_tokens=fields.get("max_output_tokens"),
        tool_choice=mode,
        forced_tool=forced_tool,
        parallel_calls=fields.get("parallel_tool_calls"),
        format=openai_request.decode_format(text.get("format")),
        verbosity=text.get("verbosity"),
        hints=openai_request.decode_hints(fields),
    )


def decode_message(item: Json) -> Message:
    # An item reference is the only item that has neither `type` nor `role`.
    match kind := item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message"):
        case "message":
            if item.get("phase"):
                report_change("dropped", "phase")
            return Message(openai_request.decode_role(item), [*_decode_content(item["content"])])
        case "reasoning":
            text = "\n\n".join(part["text"] for part in item.get("content") or item.get("summary") or ())
            return Message("assistant", [ThinkingPart(text, item.get("encrypted_content") or "")])
        case "function_call":
            return Message(
                "assistant",
                [ToolCall(item["call_id"], item["name"], None, encode_arguments(item["arguments"]))],
            )
        case "function_call_output":
            return Message("user", [build_tool_result(item["call_id"], _decode_content(item["output"]))])
        case "configuration_update":
            # It carries only a change of effort.
            return Message("system", [])
    is_model_output = kind.endswith(("_call", "_request")) or kind == "program"
    replacement = replace_block("responses", item | {"type": kind})
    return Message("assistant" if is_model_output else "user", [replacement] if replacement.text else [])


def _decode_content(content: str | list[Json]) -> list[ContentPart]:
    return [_decode_block(block) for block in normalize_content(content)]


def _decode_block(block: Json) -> ContentPart:
    match block["type"]:
        case "text" | "input_text" | "output_text":
            return TextPart(block["text"])
        case "refusal":
            return TextPart(block["refusal"])
        case "input_file":
            return decode_document(block)
        case "input_image":
            if not block.get("image_url"):
                return create_placeholder("input_image")
            return ImagePart(block["image_url"], block.get("detail"))
    return replace_block("responses", block)


def encode_fields(settings: RequestSettings, quirks: Quirks) -> tuple[Json, list[Json]]:
    forced_tool = settings.forced_tool and {"type": "function", "name": settings.forced_tool}
    fields = omit_none(
        instructions=(settings.system or None) if settings.uses_instructions else None,
        max_output_tokens=settings.max_tokens,
        tool_choice=forced_tool or settings.tool_choice,
        parallel_tool_calls=settings.parallel_calls,
        text=omit_none(format=settings.format, verbosity=settings.verbosity) or None,
        store=False,
        include=["reasoning.encrypted_content"],
        **openai_request.select_accepted_hints(settings.hints, quirks),
    )
    if settings.uses_instructions or not settings.system:
        return settings.passthrough_fields | fields, []
    # Some OpenAI models do not cache `instructions`.
    role = "developer" if quirks.developer_role else "system"
    prompt = {"type": "message", "role": role, "content": _encode_content([TextPart(settings.system)])}
    return settings.passthrough_fields | fields, [prompt]


def encode_tool(tool: ToolDefinition) -> Json:
    # Here an absent `strict` means true, which makes every optional parameter required.
    return omit_none(
        type="function",
        name=tool.name,
        description=tool.description,
        parameters=tool.schema,
        strict=bool(tool.strict),
    )


def encode_message(message: Message, quirks: Quirks) -> list[Json]:
    if message.role == "assistant":
        return _encode_turn(message.parts, quirks)
    if results := [part for part in message.parts if isinstance(part, ToolResult)]:
        return [_encode_result(result) for result in results]
    return [{"type": "message", "role": message.role, "content": _encode_content(message.parts)}]


def _encode_content(parts: Iterable[Part]) -> list[Json]:
    content: list[Json] = []
    for part in parts:
        if isinstance(part, ImagePart):
            content.append({"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"})
        elif isinstance(part, DocumentPart):
            content += encode_responses_document(part.source)
        elif isinstance(part, TextPart):
            content.append({"type": "input_text", "text": part.text})
    return content


def _encode_result(result: ToolResult) -> Json:
    text = format_result_text(result)
    files = [part for part in result.content if not isinstance(part, TextPart)]
    output = _encode_content([TextPart(text), *files] if text else files) if files else text
    return {"type": "function_call_output", "call_id": make_portable_id(result.call_id), "output": output}


def _encode_turn(parts: list[Part], quirks: Quirks) -> list[Json]:
    items: list[Json] = []
    phase: Json = {}
    # OpenAI rejects plain-text reasoning, so only a provider that requires reasoning gets it.
    thinking = quirks.reasoning_required and get_unsigned_thinking(parts, quirks)
    if thinking and all("phase" in state for state in decode_reasoning_states("responses", parts)):
        content = [{"type": "reasoning_text", "text": thinking}]
        items.append({"type": "reasoning", "summary": [], "content": content})
    for part in parts:
        if isinstance(part, ToolCall):
            call = {
                "call_id": make_portable_id(part.id),
                "name": part.name,
                "arguments": part.raw_arguments or "{}",
            }
            items.append({"type": "function_call", **call})
        elif isinstance(part, TextPart) and part.text:
            items.append({"type": "message", "role": "assistant", "content": part.text, **phase})
            phase = {}
        elif state := decode_reasoning_state("responses", part):
            if "phase" in state:
                phase = state
            else:
                items.append(state)
    # A truncated turn can end in reasoning, which providers reject without a following item.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items


def get_call_name(item: Json) -> str | None:
    return get_qualified_name(item) if item.get("type") == "function_call" else None


def get_qualified_name(call: Json) -> str:
    """A namespace's member must not be taken for an internal or top-level tool of the same name."""
    name, namespace = call.get("name", ""), call.get("namespace") or DEFAULT_NAMESPACE
    return str(name) if namespace == DEFAULT_NAMESPACE else f"{namespace}.{name}"
