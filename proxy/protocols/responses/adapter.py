"""The adapter for OpenAI Responses."""

from collections.abc import Iterator
from typing import ClassVar

from proxy.messages.parts import ImageSource, LocalReply, Role, ToolCall, ToolDefinition, ToolResult
from proxy.protocols.arguments import decode_arguments
from proxy.protocols.base import ROLES, ProtocolAdapter, drop_leading
from proxy.protocols.content import get_plain_text, get_text
from proxy.protocols.responses import request
from proxy.protocols.responses.reply import (
    FAILED_STATUSES,
    ResponsesLocalReplyEncoder,
    ResponsesReplyDecoder,
    ResponsesReplyEncoder,
    is_final_event,
)
from proxy.protocols.responses.request import get_call_name
from proxy.protocols.responses.rounds import ResponsesRoundMerger
from proxy.protocols.responses.usage import ResponsesUsageAccumulator
from proxy.protocols.stream_errors import format_stream_error
from proxy.utils.exact_json import Json


class ResponsesAdapter(ProtocolAdapter):
    name = "responses"
    reply_id_prefix = "resp_"
    path = "/responses"
    history_field = "input"
    system_field = "instructions"
    text_type = "input_text"
    visible_thinking_fields: ClassVar = {"reasoning": {"summary": "auto"}}
    # Gateways that serve Claude over Responses document only the top-level form.
    has_block_markers = False
    has_server_history = True
    min_output_tokens = 16
    call_id_fields = "call_id", "call_id"
    accepts_string_history = True
    writes_developer_role = True
    request_codec = request
    reply_decoder_type = ResponsesReplyDecoder
    reply_encoder_type = ResponsesReplyEncoder
    usage_accumulator_type = ResponsesUsageAccumulator
    round_merger_type = ResponsesRoundMerger
    get_call_name = staticmethod(get_call_name)
    is_final_event = staticmethod(is_final_event)

    def get_role(self, message: Json) -> Role:
        if "role" in message:
            return ROLES.get(message["role"], "user")
        kind = message.get("type", "")
        if kind.endswith(("_output", "_response")):
            return "tool"
        return "system" if kind == "configuration_update" else "assistant"

    def get_call_ids(self, message: Json) -> list[str]:
        return [message["call_id"]] if "call_id" in message and message["type"].endswith("_call") else []

    def get_calls(self, message: Json) -> list[ToolCall]:
        ids = self.get_call_ids(message)
        return [
            ToolCall(call_id, request.get_qualified_name(message), decode_arguments(message.get("arguments")))
            for call_id in ids
        ]

    def get_results(self, message: Json) -> list[ToolResult]:
        if self.get_role(message) != "tool":
            return []
        output = message.get("output")
        return [
            ToolResult(
                message.get("call_id", ""), get_plain_text(output) if isinstance(output, str | list) else None
            )
        ]

    def decode_tool(self, tool: Json) -> ToolDefinition:
        return ToolDefinition(tool.get("name", ""), tool.get("description", ""), tool.get("parameters") or {})

    def encode_result(self, result: ToolResult) -> Json:
        return {"type": "function_call_output", "call_id": result.call_id, "output": result.text}

    def encode_result_for(self, call: Json, result: ToolResult) -> Json:
        if call["type"] == "tool_search_call":
            return {
                "type": "tool_search_output",
                "call_id": result.call_id,
                "execution": "client",
                "tools": [],
            }
        return self.encode_result(result) | {"type": f"{call['type']}_output"}

    def encode_image(self, source: ImageSource) -> Json:
        return {"type": "input_image", "image_url": source.url, "detail": "auto"}

    def get_call_items(self, turn: list[Json]) -> list[Json]:
        return turn

    def remove_earlier_rounds(self, turn: list[Json], earlier: list[Json]) -> list[Json]:
        return drop_leading(turn, earlier, _get_comparison_key)

    def remove_thinking(self, message: Json) -> Json | None:
        # An item's `id` links it to the preceding reasoning item.
        without_id = {field: value for field, value in message.items() if field != "id"}
        return None if message.get("type") == "reasoning" else without_id

    def encode_local_reply(self, reply: LocalReply) -> Json:
        return ResponsesLocalReplyEncoder({}).encode_local_reply(reply, self.reply_id_prefix)

    def get_event_body(self, event: Json) -> Json:
        return event.get("response") or event

    def is_failure(self, event: Json) -> bool:
        body = self.get_event_body(event)
        has_failed = event.get("type") == "response.failed" or body.get("status") in FAILED_STATUSES
        return has_failed or super().is_failure(body)

    def is_complete_before_done(self, event: Json) -> bool:
        return event.get("type") == "response.output_item.done"

    def encode_error_event(self, status: int, message: str, code: str | None = None) -> bytes:
        encoder = ResponsesReplyEncoder({})
        message = format_stream_error(status, message)
        encoder.encode_failure(message, code or self.build_error(status, message)["error"]["type"])
        return b"".join(map(self.encode_event, encoder.events))

    def get_turn(self, reply: Json) -> list[Json]:
        return list(reply["output"])

    def split_reply(self, reply: Json) -> Iterator[Json]:
        events: list[Json] = [
            {
                "type": "response.created",
                "response": {**reply, "status": "in_progress", "output": [], "usage": None},
            }
        ]
        for index, item in enumerate(reply["output"]):
            events += ({**event, "output_index": index} for event in _split_item(item))
        events.append({"type": f"response.{reply.get('status', 'completed')}", "response": reply})
        return ({**event, "sequence_number": number} for number, event in enumerate(events))

    def assemble_reply(self, events: list[Json]) -> Json:
        reply: Json = [event["response"] for event in events if "response" in event][-1]
        # Only `done` events have the complete encrypted reasoning, and some servers leave `output` empty.
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        return {**reply, "output": done or reply.get("output") or []}


def _split_item(item: Json) -> Iterator[Json]:
    item_fields = {"item_id": item.get("id") or item.get("call_id")}
    empty: Json = (
        {"content": []} if item["type"] == "message" else {"arguments": ""} if "arguments" in item else {}
    )
    yield {"type": "response.output_item.added", "item": {**item, **empty}}
    if item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **item_fields, "delta": item["arguments"]}
        yield {"type": "response.function_call_arguments.done", **item_fields, "arguments": item["arguments"]}
    elif item["type"] == "message":
        for index, part in enumerate(item["content"]):
            part_fields, text = {**item_fields, "content_index": index}, part.get("text", "")
            yield {"type": "response.content_part.added", **part_fields, "part": {**part, "text": ""}}
            yield {"type": "response.output_text.delta", **part_fields, "delta": text, "logprobs": []}
            yield {"type": "response.output_text.done", **part_fields, "text": text, "logprobs": []}
            yield {"type": "response.content_part.done", **part_fields, "part": part}
    yield {"type": "response.output_item.done", "item": item}


def _get_comparison_key(item: Json) -> str:
    return item.get("call_id") or get_text(item.get("content")).strip() or item.get("id") or ""
