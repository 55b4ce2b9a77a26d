"""Decodes and encodes OpenAI Chat Completions replies."""

from typing import Any

import msgspec

from proxy.protocols.arguments import is_complete_object
from proxy.protocols.chat.request import join_details
from proxy.protocols.chat.tool_calls import ToolCallAccumulator
from proxy.protocols.chat.usage import ChatUsageAccumulator
from proxy.protocols.content import get_text
from proxy.protocols.decisions import StopReason, decode_stop_reason
from proxy.protocols.reasoning_state import encode_reasoning_state
from proxy.protocols.reply import ReplyBlock, ReplyDecoder, ReplyEncoder
from proxy.protocols.request import omit_none
from proxy.utils.exact_json import Json, decode_json

_ENCODED_STOP_REASONS = {"end": "stop", "calls": "tool_calls", "length": "length", "filter": "content_filter"}


class _ChatDelta(msgspec.Struct):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Json] | None = None
    extra_content: Any = None
    function_call: Json | None = None
    annotations: list[Json] | None = None


class _Choice(msgspec.Struct):
    delta: _ChatDelta | None = None
    message: _ChatDelta | None = None
    finish_reason: str | None = None
    usage: Json | None = None
    error: Json | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    id: str | None = None
    model: str | None = None
    created: Any = None
    x_groq: Any = None
    usage: Json | None = None
    error: Json | str | None = None


_CHUNK_DECODER = msgspec.json.Decoder(_Chunk)


class ChatReplyDecoder(ReplyDecoder):
    def __init__(self, encoder: ReplyEncoder) -> None:
        super().__init__(encoder)
        self._tool_calls = ToolCallAccumulator()
        self._call_blocks: list[ReplyBlock] = []
        self._details: list[Json] = []
        self._extra_content: Any = None
        self._usage = ChatUsageAccumulator()
        self._stop: StopReason | None = None

    def decode_body(self, body: Json) -> None:
        chunk = msgspec.convert(body, _Chunk)
        for choice in chunk.choices or ():
            if choice.message:
                choice.delta, choice.finish_reason = choice.message, choice.finish_reason or "stop"
                for index, fragment in enumerate(choice.message.tool_calls or ()):
                    fragment["index"] = index
        self._decode_chunk(chunk)
        self.decode_end()

    def decode_event(self, data: bytes) -> None:
        self._decode_chunk(decode_json(data, _CHUNK_DECODER))

    def decode_done(self) -> None:
        arguments = (block.text or "{}" for block in self._call_blocks)
        if not self._stop and self.encoder.blocks and all(map(is_complete_object, arguments)):
            self._stop = "end"
        self.decode_end()

    def decode_end(self) -> None:
        # Usage may follow the finish reason, so the reply lasts until the stream ends.
        if not self._stop:
            return
        self._flush_reasoning_details()
        for call, block in zip(self._tool_calls.calls, self._call_blocks, strict=True):
            block.name = call.name
            self.encoder.append_fragment(block, "")
        for call, block in zip(self._tool_calls.calls, self._call_blocks, strict=True):
            if extra_content := call.fields.get("extra_content"):
                state = {"call": block.id, "extra_content": extra_content}
                self.encoder.add_reasoning_state(encode_reasoning_state("chat", state))
        if self._extra_content:  # Gemini's signature of a reply without calls
            state = {"message_extra_content": self._extra_content}
            self.encoder.add_reasoning_state(encode_reasoning_state("chat", state))
        self.encoder.finish_reply(self._stop, self._usage.build_usage())

    def _decode_chunk(self, chunk: _Chunk) -> None:
        choice_usage = chunk.choices[0].usage if chunk.choices else None
        if chunk.usage or chunk.x_groq or choice_usage:
            choices = [{"usage": choice_usage}]
            self._usage.add_body({"usage": chunk.usage, "x_groq": chunk.x_groq, "choices": choices})
        if chunk.error:
            self.encoder.report_failure(chunk.error)
        elif chunk.choices:
            choice = chunk.choices[0]
            if not self.encoder.id:
                self.encoder.start_reply(chunk.id, chunk.model, chunk.created)
            if choice.delta:
                self._decode_delta(choice.delta)
            if choice.finish_reason:
                self._stop = decode_stop_reason("chat", choice.finish_reason)
            if choice.error or (choice.finish_reason and not self._stop):
                self.encoder.report_failure(
                    choice.error or f"The provider stopped with `{choice.finish_reason}`"
                )

    def _decode_delta(self, delta: _ChatDelta) -> None:
        if thinking := delta.reasoning_content or delta.reasoning:
            self.encoder.append_text("thinking", thinking)
        if delta.extra_content:
            self._extra_content = delta.extra_content
        if delta.reasoning_details:
            self._details += delta.reasoning_details
            if not thinking:
                for detail in delta.reasoning_details:
                    self.encoder.append_text("thinking", detail.get("text") or detail.get("summary") or "")
        if isinstance(delta.content, list):  # Mistral's parts
            for part in delta.content:
                self.encoder.append_text("thinking", get_text(part.get("thinking")))
                self.encoder.append_text("text", part.get("text") or "")
        elif text := delta.content or delta.refusal:
            if self._details:
                self._flush_reasoning_details()
            self.encoder.append_text("text", text)
        if delta.annotations:
            self.encoder.add_citations(delta.annotations)
        if delta.function_call and not delta.tool_calls:
            self._decode_fragment({"index": 0, "function": delta.function_call})
        if delta.tool_calls:
            self._flush_reasoning_details()
            for fragment in delta.tool_calls:
                self._decode_fragment(fragment)

    def _flush_reasoning_details(self) -> None:
        if self._details:
            self.encoder.add_reasoning_state(
                encode_reasoning_state("chat", {"reasoning_details": join_details(self._details)})
            )
            self._details = []

    def _decode_fragment(self, fragment: Json) -> None:
        if not (call := self._tool_calls.add_fragment(fragment)):
            return
        if call.position == len(self._call_blocks):
            self._call_blocks.append(self.encoder.start_call("", ""))
        block = self._call_blocks[call.position]
        if call.argument_fragments[-1] or block.fragments:
            # The name may arrive in several fragments, so it is complete only when the arguments begin.
            block.name = call.name
        self.encoder.set_call_id(block, call.id or "")
        self.encoder.append_fragment(block, call.argument_fragments[-1])


class ChatReplyEncoder(ReplyEncoder):
    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        stream_options = fields.get("stream_options")
        self._includes_usage = isinstance(stream_options, dict) and stream_options.get("include_usage")
        self._calls: list[ReplyBlock] = []
        self._details: list[Json] = []

    def encode_start(self) -> None:
        self._emit_event({"role": "assistant"})

    def encode_block_start(self, block: ReplyBlock) -> None:
        if block.kind == "call":
            self._emit_event({"tool_calls": [{"index": len(self._calls), **_encode_call(block, "")}]})
            self._calls.append(block)

    def encode_delta(self, block: ReplyBlock, fragment: str) -> None:
        if block.kind == "call":
            self._emit_event(
                {"tool_calls": [{"index": len(self._calls) - 1, "function": {"arguments": fragment}}]}
            )
        else:
            self._emit_event({"content" if block.kind == "text" else "reasoning_content": fragment})

    def encode_block_end(self, block: ReplyBlock) -> None:
        if block.encoded_state:
            # This is OpenRouter's format, which clients already store and send back.
            detail = {"type": "reasoning.encrypted", "index": len(self._details), "data": block.encoded_state}
            self._details.append(detail)
            self._emit_event({"reasoning_details": [detail]})

    def encode_finish(self, stop: StopReason) -> None:
        if annotations := self._encode_annotations():
            self._emit_event({"annotations": annotations})
        self._emit_event({}, _ENCODED_STOP_REASONS[stop])
        if self._includes_usage and self.usage:
            self.events.append(
                self.events[-1] | {"choices": [], "usage": ChatUsageAccumulator.encode_usage(self.usage)}
            )

    def encode_failure(self, message: str, code: str) -> None:
        self.events.append({"error": {"message": message, "type": code, "param": None, "code": code}})

    def build_body(self, stop: StopReason) -> Json:
        calls = [_encode_call(block, block.text) for block in self._calls]
        text, thinking = (
            "".join(block.text for block in self.blocks if block.kind == kind)
            for kind in ("text", "thinking")
        )
        message = {"role": "assistant", "content": text or None} | omit_none(
            reasoning_content=thinking or None,
            reasoning_details=self._details or None,
            tool_calls=calls or None,
            annotations=self._encode_annotations() or None,
        )
        return omit_none(
            id=self.id,
            object="chat.completion",
            created=self.created,
            model=self.model,
            choices=[{"index": 0, "message": message, "finish_reason": _ENCODED_STOP_REASONS[stop]}],
            usage=self.usage and ChatUsageAccumulator.encode_usage(self.usage),
        )

    def _encode_annotations(self) -> list[Json]:
        annotations: list[Json] = []
        offset = 0
        for block in self.blocks:
            annotations += [
                {"type": "url_citation", "url_citation": citation.encode_fields(offset)}
                for citation in block.citations
            ]
            offset += sum(map(len, block.fragments)) if block.kind == "text" else 0
        return annotations

    def _emit_event(self, delta: Json, reason: str | None = None) -> None:
        self.events.append(
            {
                "id": self.id,
                "object": "chat.completion.chunk",
                "created": self.created,
                "model": self.model,
                "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
            }
        )


def _encode_call(block: ReplyBlock, arguments: str) -> Json:
    return {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": arguments}}


def is_final_event(event: Json) -> bool:
    return any(choice.get("finish_reason") for choice in event.get("choices") or ())
