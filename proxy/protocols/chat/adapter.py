"""The adapter for OpenAI Chat Completions."""

from collections.abc import Iterator

from proxy.messages.parts import ImageSource, ToolCall, ToolDefinition, ToolResult
from proxy.protocols.arguments import decode_arguments
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.chat import request
from proxy.protocols.chat.reply import ChatReplyDecoder, ChatReplyEncoder, is_final_event
from proxy.protocols.chat.rounds import ChatRoundMerger
from proxy.protocols.chat.tool_calls import ToolCallAccumulator, get_call_name, get_function
from proxy.protocols.chat.usage import ChatUsageAccumulator
from proxy.protocols.content import get_plain_text
from proxy.protocols.decisions import decode_stop_reason
from proxy.utils.exact_json import Json, encode_json

_STREAMED_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")


class ChatAdapter(ProtocolAdapter):
    name = "chat"
    reply_id_prefix = "chatcmpl-"
    path = "/chat/completions"
    stream_end = b"data: [DONE]\n\n"
    document_kinds = ("pdf",)
    restricts_effort_with_tools = True
    request_codec = request
    reply_decoder_type = ChatReplyDecoder
    reply_encoder_type = ChatReplyEncoder
    usage_accumulator_type = ChatUsageAccumulator
    round_merger_type = ChatRoundMerger
    get_call_name = staticmethod(get_call_name)
    is_final_event = staticmethod(is_final_event)

    def matches_path(self, path: str) -> bool:
        # DeepSeek has a second endpoint under /beta. The other protocols' suffixes occur in unrelated APIs.
        return path.endswith(self.path)

    def get_call_ids(self, message: Json) -> list[str]:
        return [call.get("id") or "" for call in message.get("tool_calls") or ()]

    def get_calls(self, message: Json) -> list[ToolCall]:
        return [
            ToolCall(
                call.get("id") or "",
                self.get_call_name(call) or "",
                decode_arguments(get_function(call).get("arguments")),
            )
            for call in message.get("tool_calls") or ()
        ]

    def get_results(self, message: Json) -> list[ToolResult]:
        if message.get("role") != "tool":
            return []
        return [ToolResult(message.get("tool_call_id", ""), get_plain_text(message.get("content")))]

    def decode_tool(self, tool: Json) -> ToolDefinition:
        function = get_function(tool)
        return ToolDefinition(
            function.get("name", ""), function.get("description", ""), function.get("parameters") or {}
        )

    def encode_result(self, result: ToolResult) -> Json:
        return {"role": "tool", "tool_call_id": result.call_id, "content": result.text}

    def encode_image(self, source: ImageSource) -> Json:
        return {"type": "image_url", "image_url": {"url": source.url}}

    def get_call_items(self, turn: list[Json]) -> list[Json]:
        return turn[-1].get("tool_calls") or []

    def remove_earlier_rounds(self, turn: list[Json], earlier: list[Json]) -> list[Json]:
        last = dict(turn[-1])
        for message in earlier:
            for field in _STREAMED_TEXT_FIELDS:
                if message.get(field) and (text := get_plain_text(last.get(field))):
                    last[field] = text.lstrip().removeprefix(message[field].strip()).lstrip()
            if details := [{**detail, "index": 0} for detail in message.get("reasoning_details") or ()]:
                client_details = last.get("reasoning_details") or ()
                last["reasoning_details"] = [
                    detail for detail in client_details if {**detail, "index": 0} not in details
                ]
        return [*turn[:-1], last]

    def remove_thinking(self, message: Json) -> Json | None:
        return {field: value for field, value in message.items() if not field.startswith("reasoning")}

    def add_reasoning(self, message: Json, field: str) -> bool:
        if not field or not message.get("tool_calls") or message.get(field) is not None:
            return False
        message[field] = " "
        return True

    def add_call_signature(self, message: Json) -> bool:
        # Gemini signs only the first of parallel calls.
        if not (calls := message.get("tool_calls")) or calls[0].get("extra_content"):
            return False
        calls[0]["extra_content"] = request.NO_SIGNATURE
        return True

    def is_failure(self, event: Json) -> bool:
        return super().is_failure(event) or any(
            choice.get("error") or not decode_stop_reason("chat", choice.get("finish_reason") or "")
            for choice in event.get("choices") or ()
        )

    def get_turn(self, reply: Json) -> list[Json]:
        return [reply["choices"][0]["message"]]

    def split_reply(self, reply: Json) -> Iterator[Json]:
        chunk = {key: value for key, value in reply.items() if key != "usage"} | {
            "object": "chat.completion.chunk"
        }
        choices = list(map(dict, reply["choices"]))
        for choice_index, choice in enumerate(choices):
            delta = dict(choice.pop("message"))
            if calls := delta.get("tool_calls"):
                delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
            yield {**chunk, "choices": [{"index": choice_index, "delta": delta, "finish_reason": None}]}
        yield {
            **chunk,
            "choices": [choice | {"delta": {}} for choice in choices],
            "usage": reply.get("usage"),
        }

    def assemble_reply(self, events: list[Json]) -> Json:
        reply: Json = {}
        parts_by_index: dict[int, list[Json]] = {}
        for event in events:
            reply |= {key: value for key, value in event.items() if value is not None}
            for part in event.get("choices") or ():
                parts_by_index.setdefault(part.get("index") or 0, []).append(part)
        # Some servers number the chunks of their only choice, so each choice must have its own finish reason.
        groups = [parts_by_index[index] for index in sorted(parts_by_index)]
        if not (groups and all(any(part.get("finish_reason") for part in group) for group in groups)):
            groups = [[part for event in events for part in (event.get("choices") or ())[:1]]]
        return {**reply, "object": "chat.completion", "choices": list(map(_assemble_choice, groups))}

    def encode_event(self, event: Json) -> bytes:
        return b"data: %b\n\n" % encode_json(event)


def _assemble_choice(parts: list[Json]) -> Json:
    choice: Json = {}
    message: Json = {"role": "assistant", "content": None}
    texts: dict[str, list[str]] = {}
    tool_calls = ToolCallAccumulator()
    for part in parts:
        choice |= {key: value for key, value in part.items() if value is not None and key != "delta"}
        for field, value in (part.get("delta") or {}).items():
            if field == "tool_calls":
                for delta in value or ():
                    tool_calls.add_fragment(delta)
            elif field in _STREAMED_TEXT_FIELDS and isinstance(value, str):
                texts.setdefault(field, []).append(value)
            elif isinstance(value, list):
                message.setdefault(field, []).extend(value)
            elif value is not None:
                message[field] = value
    message |= {field: "".join(fragments) for field, fragments in texts.items()}
    if tool_calls.calls:
        message["tool_calls"] = [call.encode_call() for call in tool_calls.calls]
    return {**choice, "message": message}
