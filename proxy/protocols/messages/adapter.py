"""The adapter for Anthropic Messages."""

from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from msgspec import Raw

from proxy.messages.parts import ImageSource, ToolCall, ToolDefinition, ToolResult
from proxy.protocols.arguments import decode_arguments
from proxy.protocols.base import QUOTA_ERROR_CODE, ProtocolAdapter, drop_leading
from proxy.protocols.content import get_blocks, get_plain_text
from proxy.protocols.decisions import decode_stop_reason
from proxy.protocols.messages import billing_header, request, system_messages
from proxy.protocols.messages.reply import MessagesReplyDecoder, MessagesReplyEncoder
from proxy.protocols.messages.request import get_call_name
from proxy.protocols.messages.rounds import MessagesRoundMerger
from proxy.protocols.messages.usage import MessagesUsageAccumulator
from proxy.protocols.request import omit_none
from proxy.utils.exact_json import Json, encode_json


class MessagesAdapter(ProtocolAdapter):
    name = "messages"
    reply_id_prefix = "msg_"
    path = "/messages"
    system_field = "system"
    first_event_name = b"message_start"
    version_headers: ClassVar = {"anthropic-version": "2023-06-01"}
    base_url_suffix = ""
    is_claude_native = True
    has_error_flag = True
    has_hints = False
    call_id_fields = "id", "tool_use_id"
    has_files_api = True
    request_codec = request
    reply_decoder_type = MessagesReplyDecoder
    reply_encoder_type = MessagesReplyEncoder
    usage_accumulator_type = MessagesUsageAccumulator
    round_merger_type = MessagesRoundMerger
    needs_system_adaptation = staticmethod(system_messages.needs_system_adaptation)
    adapt_system_messages = staticmethod(system_messages.adapt_system_messages)
    load_deferred_tools = staticmethod(system_messages.load_deferred_tools)
    get_call_name = staticmethod(get_call_name)

    def build_auth_headers(self, api_key: str, provider_name: str) -> dict[str, str]:
        # Compatible servers often read only `authorization`, which Anthropic treats as an OAuth token.
        bearer = {} if provider_name == "anthropic" else super().build_auth_headers(api_key, provider_name)
        return {"x-api-key": api_key, **bearer}

    def find_billing_header(self, raw_fields: Mapping[str, Raw]) -> bytes | None:
        return billing_header.find_billing_header(raw_fields.get("system"))

    def remove_billing_header(self, fields: Json) -> Json:
        return fields | {"system": billing_header.remove_billing_header(fields["system"])}

    def get_call_ids(self, message: Json) -> list[str]:
        return [block["id"] for block in _filter_blocks(message, "tool_use")]

    def get_calls(self, message: Json) -> list[ToolCall]:
        call_blocks = _filter_blocks(message, "tool_use")
        return [
            ToolCall(
                block["id"], block.get("name", ""), decode_arguments(encode_json(block.get("input")).decode())
            )
            for block in call_blocks
        ]

    def get_results(self, message: Json) -> list[ToolResult]:
        return [
            ToolResult(
                block.get("tool_use_id", ""),
                get_plain_text(block.get("content")),
                bool(block.get("is_error")),
            )
            for block in _filter_blocks(message, "tool_result")
        ]

    def decode_tool(self, tool: Json) -> ToolDefinition:
        return ToolDefinition(
            tool.get("name", ""), tool.get("description", ""), tool.get("input_schema") or {}
        )

    def insert_text(self, message: Json, position: int, text: str) -> None:
        # Always insert a block, because clients convert a string to blocks to add a cache marker.
        message["content"] = get_blocks(message.get("content"))
        super().insert_text(message, position, text)

    def add_results(self, following: list[Json], results: Iterable[ToolResult]) -> list[Json]:
        if not following or following[0].get("role") != "user":
            following = [{"role": "user", "content": []}, *following]
        content = following[0]["content"] = get_blocks(following[0].get("content"))
        position = len(_filter_blocks(following[0], "tool_result"))
        content[position:position] = map(self.encode_result, results)
        return following

    def split_results(self, following: list[Json]) -> tuple[list[Json], list[Json]]:
        results, others = [], []
        for message in following:
            if blocks := _filter_blocks(message, "tool_result"):
                results += blocks
                content = [block for block in message["content"] if block.get("type") != "tool_result"]
                others += [message | {"content": content}] if content else []
            else:
                others.append(message)
        return results, others

    def join_results(self, results: list[Json], others: list[Json]) -> list[Json]:
        if results and others and others[0].get("role") == "user":
            return [others[0] | {"content": results + get_blocks(others[0].get("content"))}, *others[1:]]
        return [{"role": "user", "content": results}, *others] if results else others

    def encode_result(self, result: ToolResult) -> Json:
        block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
        return {**block, "is_error": True} if result.is_error else block

    def encode_image(self, source: ImageSource) -> Json:
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": source.media_type, "data": source.value},
        }

    def get_call_items(self, turn: list[Json]) -> list[Json]:
        content = turn[-1]["content"] = get_blocks(turn[-1].get("content"))
        return content

    def remove_earlier_rounds(self, turn: list[Json], earlier: list[Json]) -> list[Json]:
        earlier_blocks = [
            block for message in earlier for block in message["content"] if block["type"] != "tool_use"
        ]
        content = drop_leading(self.get_call_items(turn), earlier_blocks, _get_comparison_key)
        return [*turn[:-1], {**turn[-1], "content": content}] if content else turn[:-1]

    def remove_thinking(self, message: Json) -> Json | None:
        content = [
            block for block in get_blocks(message["content"]) if not block["type"].endswith("thinking")
        ]
        return {**message, "content": content} if content else None

    def add_reasoning(self, message: Json, field: str) -> bool:
        if not self.get_call_ids(message) or _filter_blocks(message, "thinking"):
            return False
        message["content"].insert(0, {"type": "thinking", "thinking": " ", "signature": ""})
        return True

    def get_event_body(self, event: Json) -> Json:
        body: Json = event["message"] if event.get("type") == "message_start" else event
        return body

    def get_turn(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}]

    def split_reply(self, reply: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            start, deltas = dict(block), []
            for field in ("text", "thinking", "signature"):
                if block.get(field):
                    start[field] = ""
                    deltas.append({"type": f"{field}_delta", field: block[field]})
            if "input" in block:
                start["input"] = {}
                deltas.append(
                    {"type": "input_json_delta", "partial_json": encode_json(block["input"]).decode()}
                )
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = {"stop_reason": reply.get("stop_reason"), "stop_sequence": reply.get("stop_sequence")}
        stop |= omit_none(stop_details=reply.get("stop_details"))
        yield {"type": "message_delta", "delta": stop, "usage": reply.get("usage") or {}}
        yield {"type": "message_stop"}

    def assemble_reply(self, events: list[Json]) -> Json:
        reply: Json = {}
        content: dict[int, Json] = {}
        fragments: dict[tuple[int, str], list[str]] = {}
        for event in events:
            match event["type"]:
                case "message_start":
                    reply = dict(event["message"])
                case "content_block_start":
                    content[event["index"]] = dict(event["content_block"])
                case "content_block_delta":
                    if citation := event["delta"].get("citation"):
                        block = content[event["index"]]
                        block["citations"] = [*(block.get("citations") or ()), citation]
                    for field, fragment in event["delta"].items():
                        if field != "type" and isinstance(fragment, str):
                            fragments.setdefault((event["index"], field), []).append(fragment)
                case "message_delta":
                    usage = {**(reply.get("usage") or {}), **(event.get("usage") or {})}
                    reply |= {**event["delta"], "usage": usage}
        for (index, field), texts in fragments.items():
            if field == "partial_json":
                content[index]["input"] = decode_arguments("".join(texts)) or {}
            else:
                content[index][field] = (content[index].get(field) or "") + "".join(texts)
        return {**reply, "content": list(content.values())}

    def is_final_event(self, event: Json) -> bool:
        return event.get("type") == "message_stop"

    def is_complete(self, event: Json) -> bool:
        return self.is_final_event(event) or bool(_get_stop_reason(event))

    def is_failure(self, event: Json) -> bool:
        return super().is_failure(event) or not decode_stop_reason("messages", _get_stop_reason(event))

    def build_error(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> Json:
        kind = super().build_error(status, message)["error"]["type"]
        kind = "billing_error" if code == QUOTA_ERROR_CODE or status == 402 else kind
        return {"type": "error", "error": omit_none(type=kind, message=message, code=code, param=param)}


def _get_stop_reason(event: Json) -> str:
    return (event.get("delta") or event).get("stop_reason") or ""


def _filter_blocks(message: Json, kind: str) -> list[Json]:
    content = message.get("content")
    return [block for block in content if block.get("type") == kind] if isinstance(content, list) else []


def _get_comparison_key(block: Json) -> str:
    # The key omits the type, because some clients replay unsigned thinking as text.
    return str(
        block.get("text") or block.get("thinking") or block.get("data") or block.get("id") or ""
    ).strip()
