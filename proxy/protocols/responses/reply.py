"""Decodes and encodes OpenAI Responses replies."""

from typing import Any

import msgspec

from proxy.protocols.arguments import encode_arguments, is_complete_object
from proxy.protocols.decisions import StopReason, decode_stop_reason
from proxy.protocols.reasoning_state import encode_reasoning_state
from proxy.protocols.replacement_text import format_output_block
from proxy.protocols.reply import ReplyBlock, ReplyDecoder, ReplyEncoder
from proxy.protocols.request import omit_none
from proxy.protocols.responses.usage import ResponsesUsageAccumulator
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json, decode_json

FAILED_STATUSES = ("failed", "cancelled")
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "filter": "content_filter"}
_ID_PREFIXES = {"text": "msg", "thinking": "rs", "call": "fc"}
# The names of the events that carry a block's text, and of those that enclose them.
_TEXT_EVENTS = {
    "text": "response.output_text",
    "thinking": "response.reasoning_summary_text",
    "call": "response.function_call_arguments",
}
_PART_EVENTS = {"text": "response.content_part", "thinking": "response.reasoning_summary_part"}


class _ResponsesEvent(msgspec.Struct):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: str = ""
    arguments: str | Json | None = None
    item: Json | None = None
    response: Json | None = None
    error: Json | str | None = None
    code: str | int | None = None
    message: str | None = None


_EVENT_DECODER = msgspec.json.Decoder(_ResponsesEvent)


class ResponsesReplyDecoder(ReplyDecoder):
    def __init__(self, encoder: ReplyEncoder) -> None:
        super().__init__(encoder)
        self._calls: dict[int, ReplyBlock] = {}
        self._streamed_indexes: set[int] = set()
        self._done_indexes: set[int] = set()
        self._phase_indexes: set[int] = set()
        self._last_event_type = ""

    def decode_body(self, body: Json) -> None:
        self._decode_start(body)
        status = body.get("status") or "completed"
        if not (stop := decode_stop_reason("responses", status)):
            self.encoder.report_failure(body.get("error") or f"The response has the status `{status}`")
            return
        for index, item in enumerate(body["output"] or ()):
            self._decode_item(index, item)
        reason = (body.get("incomplete_details") or {}).get("reason") or ""
        if status == "incomplete" and decode_stop_reason("responses", reason) == "filter":
            stop = "filter"
        usage = ResponsesUsageAccumulator()
        usage.add_body(body)
        self.encoder.finish_reply(stop, usage.build_usage())

    def decode_event(self, data: bytes) -> None:
        event = decode_json(data, _EVENT_DECODER)
        index, self._last_event_type = event.output_index, event.type
        if event.type == "response.output_item.added" and index in self._done_indexes:
            self._reset_index(index)
        if not self.encoder.id and event.type.startswith("response.") and not event.response:
            self._decode_start({})  # Some servers omit `response.created`.
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed_indexes.add(index)
                self.encoder.append_text("text", event.delta)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed_indexes.add(index)
                self.encoder.append_text("thinking", event.delta)
            case "response.function_call_arguments.delta":
                self.encoder.append_fragment(self._calls[index], event.delta)
            case "response.function_call_arguments.done" if index in self._calls:
                self._complete_arguments(self._calls[index], event.arguments)
            case "response.reasoning_summary_part.added" if event.summary_index:
                self.encoder.append_text("thinking", "\n\n")
            case "response.output_item.added" if event.item and event.item["type"] == "function_call":
                self.encoder.append_fragment(self._get_call_block(index, event.item), "")
            case "response.output_item.added" if event.item:
                self._decode_phase(index, event.item)
            case "response.output_item.done":
                self._decode_item(index, event.item or {})
            case "response.created" | "response.in_progress":
                self._decode_start(event.response or {})
            case "response.completed" | "response.incomplete" | "response.failed":
                response = event.response or {}
                # Where items were closed one by one, the list here may be empty or numbered differently.
                output = () if self._done_indexes else response.get("output")
                self.decode_body(
                    response | {"status": event.type.removeprefix("response."), "output": output}
                )
            case kind if kind == "error" or event.error:
                self.encoder.report_failure(event.error or {"code": event.code, "message": event.message})
            case "":
                raise UpstreamReplyError("The provider sent an event without a type")

    def decode_done(self) -> None:
        if self._last_event_type == "response.output_item.done" and self._calls.keys() <= self._done_indexes:
            self.encoder.finish_reply("end", None)

    def decode_end(self) -> None:
        """Only a terminal event finishes a reply."""

    def _decode_start(self, response: Json) -> None:
        self.encoder.start_reply(response.get("id"), response.get("model"), response.get("created_at"))

    def _reset_index(self, index: int) -> None:
        """Some servers give every item the same `output_index`, or none."""
        self._calls.pop(index, None)
        for indexes in self._streamed_indexes, self._done_indexes, self._phase_indexes:
            indexes.discard(index)

    def _complete_arguments(self, call: ReplyBlock, arguments: str | Json | None) -> None:
        """Append the part of the complete `arguments` that no delta delivered."""
        if (text := encode_arguments(arguments)).startswith(call.text):
            self.encoder.append_fragment(call, text.removeprefix(call.text))

    def _decode_phase(self, index: int, item: Json) -> None:
        """The provider needs `phase` back. It precedes the text, since clients print the last block."""
        if item.get("phase") and index not in self._phase_indexes:
            self._phase_indexes.add(index)
            self.encoder.add_reasoning_state(encode_reasoning_state("responses", {"phase": item["phase"]}))

    def _get_call_block(self, index: int, item: Json) -> ReplyBlock:
        if index not in self._calls:
            self._calls[index] = self.encoder.start_call(item.get("call_id") or "", item["name"])
        return self._calls[index]

    def _decode_item(self, index: int, item: Json) -> None:
        """Decode the content of a finished `item` that its deltas did not deliver."""
        self._done_indexes.add(index)
        match item["type"]:
            case "function_call":
                call = self._get_call_block(index, item)
                self._complete_arguments(call, item.get("arguments"))
                self.encoder.end_block(call)
            case "message":
                if index not in self._streamed_indexes:
                    self._decode_phase(index, item)
                    for part in item["content"]:
                        self.encoder.append_text("text", part.get("text") or part.get("refusal") or "")
                self._decode_annotations(item.get("content") or [])
            case "reasoning":
                if index not in self._streamed_indexes:
                    parts = item.get("summary") or item.get("content") or ()
                    self.encoder.append_text("thinking", "\n\n".join(part["text"] for part in parts))
                # An item with neither is only a reference to what `store: false` did not keep.
                if item.get("encrypted_content") or item.get("content"):
                    state = {name: value for name, value in item.items() if name != "status"}
                    self.encoder.add_reasoning_state(encode_reasoning_state("responses", omit_none(**state)))
            case _:
                self.encoder.append_text("thinking", format_output_block("responses", item))

    def _decode_annotations(self, parts: list[Json]) -> None:
        remaining_length = sum(len(part.get("text") or "") for part in parts)
        for part in parts:
            if part.get("annotations"):
                self.encoder.add_citations(part["annotations"], remaining_length)
            remaining_length -= len(part.get("text") or "")


class ResponsesReplyEncoder(ReplyEncoder):
    client_runs_calls_early = True

    def __init__(self, fields: Json) -> None:
        super().__init__(fields)
        self._sequence = -1
        self._output: list[Json] = []
        self._item_fields: Json = {}

    def encode_start(self) -> None:
        self._emit_event("response.created", response=self._build_response("in_progress"))
        self._emit_event("response.in_progress", response=self._build_response("in_progress"))

    def encode_block_start(self, block: ReplyBlock) -> None:
        self._item_fields = {
            "item_id": f"{_ID_PREFIXES[block.kind]}_{self.id[-40:]}_{self.index}",
            "output_index": self.index,
        }
        self._emit_event(
            "response.output_item.added", output_index=self.index, item=self._build_item(block, "")
        )
        if block.kind != "call":
            self._item_fields["content_index" if block.kind == "text" else "summary_index"] = 0
            self._emit_event(
                f"{_PART_EVENTS[block.kind]}.added", **self._item_fields, part=_build_part(block, "")
            )

    def encode_delta(self, block: ReplyBlock, fragment: str) -> None:
        self._emit_text_event(block, "delta", "delta", fragment)

    def encode_block_end(self, block: ReplyBlock) -> None:
        self._emit_text_event(block, "done", "arguments" if block.kind == "call" else "text", block.text)
        if block.kind != "call":
            self._emit_event(
                f"{_PART_EVENTS[block.kind]}.done", **self._item_fields, part=_build_part(block, block.text)
            )
        item = self._build_final_item(block)
        self._output.append(item)
        self._emit_event("response.output_item.done", output_index=self.index, item=item)

    def encode_finish(self, stop: StopReason) -> None:
        response = self.build_body(stop)
        self._emit_event(f"response.{response['status']}", response=response)

    def encode_failure(self, message: str, code: str) -> None:
        error = {"code": code, "message": message, "param": None}
        # The protocol documents the flat fields, but the official client raises only on the nested ones.
        self._emit_event("error", **error, error={"type": code, **error})
        # Codex ignores `error` and reads only this event.
        response = self._build_response("failed") | {"error": {"code": code, "message": message}}
        self._emit_event("response.failed", response=response)

    def build_body(self, stop: StopReason) -> Json:
        reason = _INCOMPLETE_REASONS.get(stop)
        return self._build_response("incomplete" if reason else "completed") | {
            "incomplete_details": reason and {"reason": reason},
            "usage": self.usage and ResponsesUsageAccumulator.encode_usage(self.usage),
        }

    def _build_response(self, status: str) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": status,
            "error": None,
            "output": list(self._output),
            # The protocol requires these three request fields, but the encoder has no access to them.
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

    def _build_item(self, block: ReplyBlock, text: str) -> Json:
        fields = {"id": self._item_fields["item_id"], "status": "in_progress"}
        parts = [_build_part(block, text)] if text else []
        if block.kind == "text":
            return {"type": "message", **fields, "role": "assistant", "content": parts}
        if block.kind == "thinking":
            return {"type": "reasoning", **fields, "summary": parts}
        return {"type": "function_call", **fields, "call_id": block.id, "name": block.name, "arguments": text}

    def _build_final_item(self, block: ReplyBlock) -> Json:
        is_incomplete = self.is_truncated and block.kind == "call" and not is_complete_object(block.text)
        return self._build_item(block, block.text) | omit_none(
            status="incomplete" if is_incomplete else "completed",
            encrypted_content=block.encoded_state or None,
        )

    def _emit_text_event(self, block: ReplyBlock, phase: str, field: str, text: str) -> None:
        self._sequence += 1
        kind = f"{_TEXT_EVENTS[block.kind]}.{phase}"
        event = {"type": kind, "sequence_number": self._sequence, **self._item_fields, field: text}
        if block.kind == "text":
            event["logprobs"] = []
        self.events.append(event)

    def _emit_event(self, kind: str, **fields: Any) -> None:
        self._sequence += 1
        self.events.append({"type": kind, "sequence_number": self._sequence, **fields})


class ResponsesLocalReplyEncoder(ResponsesReplyEncoder):
    """The client sends these items back to a Responses provider untranslated, so they must be valid input."""

    def _build_final_item(self, block: ReplyBlock) -> Json:
        local_id = self.id.partition("_")[2]
        if block.kind == "thinking":
            content = [{"type": "reasoning_text", "text": block.text}]
            return {"type": "reasoning", "id": f"rs_{local_id}", "summary": [], "content": content}
        if block.kind == "text":
            item = {"type": "message", "id": f"msg_{local_id[:40]}", "role": "assistant"}
            return {**item, "content": [_build_part(block, block.text)], "status": "completed"}
        call = {"call_id": block.id, "name": block.name, "arguments": block.text}
        return {"type": "function_call", **call, "status": "completed"}


def _build_part(block: ReplyBlock, text: str) -> Json:
    if block.kind == "text":
        annotations = [{"type": "url_citation", **citation.encode_fields()} for citation in block.citations]
        return {"type": "output_text", "text": text, "annotations": annotations if text else []}
    return {"type": "summary_text", "text": text}


def is_final_event(event: Json) -> bool:
    return event.get("type") in ("response.completed", "response.incomplete")
