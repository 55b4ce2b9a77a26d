"""Decodes and encodes OpenAI Chat Completions requests."""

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
from proxy.protocols.cache_markers import MARKER_FIELD, add_marker
from proxy.protocols.change_report import report_change
from proxy.protocols.documents import decode_document, encode_chat_document
from proxy.protocols.field_decisions import select_forwarded_fields
from proxy.protocols.reasoning_state import decode_reasoning_states
from proxy.protocols.request import (
    RequestSettings,
    build_tool_result,
    format_result_text,
    get_marker,
    get_unsigned_thinking,
    join_text,
    normalize_content,
    omit_none,
    replace_block,
)
from proxy.utils.exact_json import Json

# Google's documented placeholder for a call that Gemini did not make.
NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}

decode_tool = openai_request.decode_tool


def decode_settings(fields: Json) -> RequestSettings:
    stop = fields.get("stop")
    mode, forced_tool = openai_request.decode_tool_choice(fields.get("tool_choice"))
    return RequestSettings(
        select_forwarded_fields("chat", fields),
        max_tokens=fields.get("max_completion_tokens") or fields.get("max_tokens"),
        stop=([stop] if isinstance(stop, str) else stop) if stop else None,
        tool_choice=mode,
        forced_tool=forced_tool,
        parallel_calls=fields.get("parallel_tool_calls"),
        format=openai_request.decode_format(fields.get("response_format")),
        verbosity=fields.get("verbosity"),
        hints=openai_request.decode_hints(fields),
    )


def decode_message(message: Json) -> Message:
    if message.get("name"):
        report_change("dropped", "message.name")
    content = [
        _decode_content(block)
        for block in normalize_content(message.get("content") or message.get("refusal"))
    ]
    if message["role"] == "tool":
        return Message("user", [build_tool_result(message["tool_call_id"], content)])
    parts: list[Part] = []
    if thinking := message.get("reasoning_content") or message.get("reasoning"):
        parts.append(ThinkingPart(thinking))
    parts += [ThinkingPart("", detail.get("data") or "") for detail in message.get("reasoning_details") or ()]
    parts += content
    parts += [
        replace_block("chat", {**message[name], "type": f"message.{name}"})
        for name in ("audio", "function_call")
        if message.get(name)
    ]
    for call in message.get("tool_calls") or ():
        function = openai_request.decode_function(call)
        parts.append(
            ToolCall(call["id"], function["name"], None, encode_arguments(function.get("arguments")))
        )
    return Message(openai_request.decode_role(message), parts)


def _decode_content(block: Json) -> ContentPart:
    match block["type"]:
        case "text" | "refusal" as kind:
            return TextPart(block[kind])
        case "file":
            return decode_document(block)
        case "image_url":
            image = block["image_url"]
            return (
                ImagePart(image) if isinstance(image, str) else ImagePart(image["url"], image.get("detail"))
            )
    return replace_block("chat", block)


def encode_fields(settings: RequestSettings, quirks: Quirks) -> tuple[Json, list[Json]]:
    forced_tool = settings.forced_tool and {"type": "function", "function": {"name": settings.forced_tool}}
    fields = omit_none(
        **{quirks.max_tokens_field: settings.max_tokens},
        stop=settings.stop,
        tool_choice=forced_tool or settings.tool_choice,
        parallel_tool_calls=settings.parallel_calls,
        response_format=settings.format and _encode_format(settings.format),
        verbosity=settings.verbosity,
        stream_options={"include_usage": True}
        if settings.passthrough_fields.get("stream") and quirks.stream_options
        else None,
        **openai_request.select_accepted_hints(settings.hints, quirks),
    )
    leading_messages = [{"role": "system", "content": settings.system}] if settings.system else []
    return settings.passthrough_fields | fields, leading_messages


def _encode_format(output_format: Json) -> Json:
    schema = {name: value for name, value in output_format.items() if name != "type"}
    return omit_none(type=output_format["type"], json_schema=schema or None)


def encode_tool(tool: ToolDefinition) -> Json:
    function = omit_none(
        name=tool.name, description=tool.description, parameters=tool.schema, strict=tool.strict or None
    )
    return {"type": "function", "function": function}


def encode_message(message: Message, quirks: Quirks) -> list[Json]:
    if message.role == "assistant":
        return _encode_turn(message.parts, quirks)
    if results := [part for part in message.parts if isinstance(part, ToolResult)]:
        return _encode_results(results)
    return [{"role": message.role, "content": _encode_content(message.parts, quirks.cache_markers)}]


def _encode_content(parts: list[Part], accepts_markers: bool = False) -> str | list[Json]:
    # A cached prefix ends at a block, so joining texts would move the end of a marked one.
    keeps_blocks = accepts_markers and bool(join_text(parts)) and (len(parts) > 1 or get_marker(parts))
    # Many servers and chat templates take only a string, so a list is kept for images and documents.
    if not keeps_blocks and not any(isinstance(part, ImagePart | DocumentPart) for part in parts):
        return join_text(parts)
    content: list[Json] = []
    for part in parts:
        if isinstance(part, ImagePart):
            content.append({"type": "image_url", "image_url": omit_none(url=part.url, detail=part.detail)})
        elif isinstance(part, DocumentPart):
            content += encode_chat_document(part.source)
        elif isinstance(part, TextPart) and part.text:
            content.append({"type": "text", "text": part.text})
        if content and (marker := get_marker([part])):
            content[-1][MARKER_FIELD] = marker
    return content


def _encode_marker(message: Json, parts: Iterable[Part]) -> Json:
    """Gateways read a marker from the message itself if it has no text."""
    if (marker := get_marker(parts)) and not add_marker(message, marker):
        message[MARKER_FIELD] = marker
    return message


def _encode_results(results: list[ToolResult]) -> list[Json]:
    """Put attachments after the last tool message, because those are text-only and must be consecutive."""
    messages: list[Json] = []
    attachment_parts: list[Part] = []
    for result in results:
        text = format_result_text(result)
        if attachments := [part for part in result.content if not isinstance(part, TextPart)]:
            noun = "image" if all(isinstance(part, ImagePart) for part in attachments) else "file"
            attachment_parts += [TextPart(f"{noun.title()} from tool call {result.call_id}:"), *attachments]
            text = text or f"The {noun} follows in the next user message."
        messages.append(
            _encode_marker({"role": "tool", "tool_call_id": result.call_id, "content": text}, [result])
        )
    if attachment_parts:
        messages.append({"role": "user", "content": _encode_content(attachment_parts)})
    return messages


def _encode_turn(parts: list[Part], quirks: Quirks) -> list[Json]:
    states = decode_reasoning_states("chat", parts)
    calls = _encode_calls([part for part in parts if isinstance(part, ToolCall)], states, quirks)
    message: Json = {"role": "assistant", "content": join_text(parts)}
    if quirks.reasoning_field and (thinking := get_unsigned_thinking(parts, quirks)):
        message[quirks.reasoning_field] = thinking
    if details := join_details(detail for state in states for detail in state.get("reasoning_details", ())):
        message["reasoning_details"] = details
    for state in states:
        if "message_extra_content" in state:
            message["extra_content"] = state["message_extra_content"]
    if calls:
        message["tool_calls"] = calls
    return [_encode_marker(message, parts)] if calls or message["content"] else []


def join_details(fragments: Iterable[Json]) -> list[Json]:
    """Join the fragments of each reasoning detail. OpenRouter requires complete details in the history."""
    details: list[Json] = []
    for fragment in fragments:
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(fragment.get("type", ""))
        last = details[-1] if details else {}
        is_same_detail = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if field and is_same_detail and not last.get("signature"):
            text = (last.get(field) or "") + (fragment.get(field) or "")
            last |= {name: value for name, value in fragment.items() if value} | {field: text}
        else:
            details.append(dict(fragment))
    return details


def _encode_calls(calls: list[ToolCall], states: list[Json], quirks: Quirks) -> list[Json]:
    extra_contents = {state["call"]: state["extra_content"] for state in states if "call" in state}
    # Gemini signs only the first of parallel calls.
    if calls and quirks.call_signatures:
        extra_contents.setdefault(calls[0].id, NO_SIGNATURE)
    return [
        omit_none(
            id=call.id,
            type="function",
            function={"name": call.name, "arguments": call.raw_arguments or "{}"},
            extra_content=extra_contents.get(call.id),
        )
        for call in calls
    ]
