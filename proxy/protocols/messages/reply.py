"""Decodes and encodes Anthropic Messages replies."""

import msgspec

from proxy.messages.parts import Usage
from proxy.protocols import reasoning_state
from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.protocols.citations import format_source_list
from proxy.protocols.decisions import StopReason, decode_stop_reason, get_decision
from proxy.protocols.messages.usage import MessagesUsageAccumulator
from proxy.protocols.replacement_text import format_output_block
from proxy.protocols.reply import ReplyBlock, ReplyDecoder, ReplyEncoder
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json, decode_json

# DSH fails on `refusal`, so only `stop_details` reports a filtered reply.
_ENCODED_STOP_REASONS = {"end": "end_turn", "calls": "tool_use", "length": "max_tokens", "filter": "end_turn"}
_DELTA_FIELDS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
# The type decides whether a client retries.
_ERROR_TYPES = {
    "400": "invalid_request_error",
    "invalid_request_error": "invalid_request_error",
    "invalid_prompt": "invalid_request_error",
    "context_length_exceeded": "invalid_request_error",
    "401": "authentication_error",
    "402": "billing_error",
    "insufficient_quota": "billing_error",
    "403": "permission_error",
    "429": "rate_limit_error",
    "rate_limit_exceeded": "rate_limit_error",
    "503": "overloaded_error",
}


class _MessagesDelta(msgspec.Struct):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    citation: Json | None = None
    content: str | None = None


class _MessagesEvent(msgspec.Struct):
    type: str = ""
    index: int = 0
    delta: _MessagesDelta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    error: Json | str | None = None


_EVENT_DECODER = msgspec.json.Decoder(_MessagesEvent)


class MessagesReplyDecoder(ReplyDecoder):
    def __init__(self, encoder: ReplyEncoder) -> None:
        super().__init__(encoder)
        self._open_blocks: dict[int, Json] = {}
        self._calls: dict[int, ReplyBlock] = {}
        self._usage = MessagesUsageAccumulator()
        self._reason: str | None = None
        self._text_length = 0
        """The length of the open text block."""
        encoder.defers_calls = encoder.client_runs_calls_early

    def decode_body(self, body: Json) -> None:
        self._decode_start(body)
        for index, block in enumerate(body["content"]):
            self._open_block(index, block)
            self._close_block(index)
        self._decode_finish(body.get("stop_reason") or "end_turn")

    def decode_event(self, data: bytes) -> None:
        match event := decode_json(data, _EVENT_DECODER):
            case _MessagesEvent(type="content_block_delta", delta=_MessagesDelta() as delta):
                self._decode_delta(event.index, delta)
            case _MessagesEvent(type="content_block_start"):
                self._open_block(event.index, event.content_block or {})
            case _MessagesEvent(type="content_block_stop"):
                self._close_block(event.index)
            case _MessagesEvent(type="message_start"):
                self._decode_start(event.message or {})
            case _MessagesEvent(type="message_delta", delta=_MessagesDelta() as delta):
                self._reason = delta.stop_reason or self._reason
                self._usage.add_usage(event.usage)
            case _MessagesEvent(type="message_stop"):
                if not self._reason and (self._open_blocks or not self.encoder.blocks):
                    raise UpstreamReplyError("The provider ended its reply without a stop reason")
                self._decode_finish(self._reason or "end_turn")
            case _MessagesEvent(type=kind, error=error) if kind == "error" or error:
                self.encoder.report_failure(error or {})
            case _MessagesEvent(type=""):
                raise UpstreamReplyError("The provider sent an event without a type")

    def decode_end(self) -> None:
        if self._reason:
            self._decode_finish(self._reason)

    def _decode_start(self, message: Json) -> None:
        self.encoder.start_reply(message.get("id"), message.get("model"))
        self._usage.add_body(message)

    def _open_block(self, index: int, block: Json) -> None:
        self._open_blocks[index] = dict(block)
        self._text_length = len(block.get("text") or "")
        match block["type"]:
            case "text" | "thinking" as kind:
                self.encoder.append_text(kind, block.get(kind) or "")
            case "tool_use":
                call = self._calls[index] = self.encoder.start_call(block["id"], block["name"])
                self.encoder.append_fragment(call, encode_arguments(block.get("input") or None))

    def _decode_delta(self, index: int, delta: _MessagesDelta) -> None:
        block = self._open_blocks[index]
        if delta.text:
            self._text_length += len(delta.text)
            self.encoder.append_text("text", delta.text)
        elif delta.partial_json and index in self._calls:
            self.encoder.append_fragment(self._calls[index], delta.partial_json)
        elif delta.partial_json:
            block["input"] = (block.get("input") or "") + delta.partial_json
        elif delta.content:
            block["content"] = (block.get("content") or "") + delta.content
        elif delta.citation:
            block["citations"] = [*(block.get("citations") or ()), delta.citation]
        elif delta.thinking:
            block["thinking"] = block.get("thinking", "") + delta.thinking
            self.encoder.append_text("thinking", delta.thinking)
        elif delta.signature:
            block["signature"] = (block.get("signature") or "") + delta.signature

    def _close_block(self, index: int) -> None:
        block = self._open_blocks.pop(index)
        if index in self._calls:
            self.encoder.end_block(self._calls.pop(index))
        elif get_decision("messages", "output", block["type"]).action != "mapped":
            self.encoder.append_text("thinking", format_output_block("messages", block))
        elif block.get("citations"):
            self.encoder.add_citations(block["citations"], self._text_length)
        elif block.get("signature") or block["type"] == "redacted_thinking":
            self.encoder.add_reasoning_state(reasoning_state.encode_reasoning_state("messages", block))

    def _decode_finish(self, reason: str) -> None:
        if not (stop := decode_stop_reason("messages", reason)):
            self.encoder.report_failure({"code": reason, "message": f"The provider stopped with `{reason}`"})
            return
        for index in list(self._open_blocks):
            self._close_block(index)
        self.encoder.finish_reply(stop, self._usage.build_usage())


class MessagesReplyEncoder(ReplyEncoder):
    def finish_reply(self, stop: StopReason, usage: Usage | None) -> None:
        # A Messages citation needs an index that only Anthropic can encrypt, so the URLs become text.
        if citations := [citation for block in self.blocks for citation in block.citations]:
            text = "".join(block.text for block in self.blocks if block.kind == "text")
            self.append_text("text", format_source_list(citations, text))
        super().finish_reply(stop, usage)

    def encode_start(self) -> None:
        self.events.append({"type": "message_start", "message": self._build_message([], None)})

    def encode_block_start(self, block: ReplyBlock) -> None:
        start = _encode_block(ReplyBlock(block.kind, id=block.id, name=block.name), "")
        self.events.append({"type": "content_block_start", "index": self.index, "content_block": start})

    def encode_delta(self, block: ReplyBlock, fragment: str) -> None:
        kind, field = _DELTA_FIELDS[block.kind]
        self.events.append(
            {"type": "content_block_delta", "index": self.index, "delta": {"type": kind, field: fragment}}
        )

    def encode_block_end(self, block: ReplyBlock) -> None:
        if block.kind == "thinking":
            delta = {"type": "signature_delta", "signature": _get_signature(block)}
            self.events.append({"type": "content_block_delta", "index": self.index, "delta": delta})
        self.events.append({"type": "content_block_stop", "index": self.index})

    def encode_finish(self, stop: StopReason) -> None:
        for block in self.blocks:
            # Clients retry a failed reply, but DSH ends the turn on such a call.
            if stop != "length" and block.kind == "call" and parse_arguments(block.text) is None:
                raise UpstreamReplyError(f"The model's arguments for `{block.name}` are not a JSON object")
        self.events.append(
            {
                "type": "message_delta",
                "delta": _encode_stop_fields(stop, self.stop_sequence),
                "usage": self._encode_usage(),
            }
        )
        self.events.append({"type": "message_stop"})

    def encode_failure(self, message: str, code: str) -> None:
        error = {"type": _ERROR_TYPES.get(code, "api_error"), "code": code, "message": message}
        self.events.append({"type": "error", "error": error})

    def build_body(self, stop: StopReason) -> Json:
        return self._build_message(
            [_encode_block(block, _get_signature(block)) for block in self.blocks], stop
        )

    def _build_message(self, content: list[Json], stop: StopReason | None) -> Json:
        fields = {"id": self.id, "type": "message", "role": "assistant", "model": self.model}
        return {
            **fields,
            "content": content,
            **_encode_stop_fields(stop, self.stop_sequence),
            "usage": self._encode_usage(),
        }

    def _encode_usage(self) -> Json:
        return MessagesUsageAccumulator.encode_usage(self.usage or Usage())


def _encode_stop_fields(stop: StopReason | None, stop_sequence: str | None) -> Json:
    if stop == "end" and stop_sequence:
        return {"stop_reason": "stop_sequence", "stop_sequence": stop_sequence}
    stop_fields: Json = {"stop_reason": stop and _ENCODED_STOP_REASONS[stop], "stop_sequence": None}
    return stop_fields | {"stop_details": {"type": "refusal"}} if stop == "filter" else stop_fields


def _get_signature(block: ReplyBlock) -> str:
    # Some clients replay unsigned thinking as text, so the prefix serves as a placeholder signature.
    return block.encoded_state or reasoning_state.PREFIX


def _encode_block(block: ReplyBlock, signature: str) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "thinking":
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    return {
        "type": "tool_use",
        "id": block.id,
        "name": block.name,
        "input": parse_arguments(block.text) or {},
    }
