"""The base classes that decode a provider's reply and encode it for the client.

The upstream protocol's decoder calls the client protocol's encoder, for streamed and unstreamed replies.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Any, Literal
from uuid import uuid4

from msgspec import Struct

from proxy.messages.parts import LocalReply, Usage
from proxy.protocols.arguments import encode_arguments, is_complete_object, unwrap_arguments
from proxy.protocols.citations import Citation, decode_citations
from proxy.protocols.decisions import StopReason
from proxy.protocols.reasoning_state import add_state_owner
from proxy.protocols.stop_sequences import StopSequenceFilter
from proxy.protocols.stream_errors import format_stream_error, infer_status
from proxy.protocols.usage import read_count
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json

BlockKind = Literal["text", "thinking", "call"]


class ReplyBlock(Struct):
    kind: BlockKind
    fragments: list[str] = []
    id: str = ""
    name: str = ""
    encoded_state: str = ""
    is_ended: bool = False
    citations: list[Citation] = []

    @property
    def text(self) -> str:
        return "".join(self.fragments)


class ReplyEncoder(ABC):
    """Emits one block at a time, as Messages requires. A block that interrupts a call is buffered."""

    client_runs_calls_early = False
    """The client runs a tool call at the end of its block, before it has the stop reason."""

    def __init__(self, fields: Json) -> None:
        self.events: list[Json] = []
        self.blocks: list[ReplyBlock] = []
        self.index = -1
        """The index of the block that is being emitted."""
        self.id = ""
        self.model: str = fields.get("model", "")
        self.created = 0
        self.stop: StopReason | None = None
        self.usage: Usage | None = None
        self.has_failed = False
        self.stop_filter: StopSequenceFilter | None = None
        """Set if the provider cannot apply the client's stop sequences."""
        self.defers_calls = False
        """The first call stays open until the stop reason, which may invalidate every call."""
        self.is_truncated = False
        """The reply has reached its output limit or a filter, so its last block may be incomplete."""
        self._failure_message = ""
        self.history_call_ids: Container[str] = ()
        """Claude Code discards a call whose ID is already in its history."""
        self.state_owner = ""
        self._open_block: ReplyBlock | None = None
        self._buffers_arguments: bool | None = None
        """Whether the open call's arguments may need `unwrap_arguments`. None before their first fragment."""
        self._call_ids: set[str] = set()

    @property
    def stop_sequence(self) -> str | None:
        """The emulated stop sequence that matched. All later content is discarded."""
        return self.stop_filter.matched_sequence if self.stop_filter else None

    def start_reply(self, reply_id: str | None, model: str | None, created: Any = None) -> None:
        if not self.id:
            self.created = read_count(created) or int(time.time())
            self.id = reply_id or uuid4().hex
            self.model = model or self.model
            self.encode_start()

    def append_text(self, kind: BlockKind, fragment: str) -> None:
        """Append `fragment` to the last block, or to a new block if that has ended or is another `kind`."""
        if self.stop_filter and fragment:
            if kind == "text":
                fragment = self.stop_filter.filter_text(fragment)
            elif not self._flush_filtered_text():
                return
        if fragment:
            self.append_fragment(self._get_last_block(kind), fragment)

    def add_citations(self, annotations: list[Json], text_length: int | None = None) -> None:
        """`annotations` refer to the last `text_length` characters of the last text block, or to all."""
        if block := next((block for block in reversed(self.blocks) if block.kind == "text"), None):
            end = len(block.text)
            start = 0 if text_length is None else max(end - text_length, 0)
            block.citations += decode_citations(annotations, start, end)

    def add_reasoning_state(self, encoded_state: str) -> None:
        """End the last thinking block with `encoded_state`. Create the block if none is open."""
        if not self._flush_filtered_text():
            return
        block = self._get_last_block("thinking")
        block.encoded_state = add_state_owner(encoded_state, self.state_owner)
        self.end_block(block)

    def start_call(self, call_id: str, name: str) -> ReplyBlock:
        block = ReplyBlock("call", name=name)
        if self._flush_filtered_text():
            self.blocks.append(block)
        self.set_call_id(block, call_id)
        return block

    def set_call_id(self, call: ReplyBlock, call_id: str) -> None:
        """Keep the first ID. DSH rejects a duplicate, so `_flush_blocks` generates a replacement."""
        if call_id and not call.id and call_id not in self._call_ids:
            call.id = f"call_{uuid4().hex}" if call_id in self.history_call_ids else call_id
            self._call_ids.add(call_id)

    def append_fragment(self, block: ReplyBlock, fragment: str) -> None:
        if block.is_ended:
            if fragment.strip():
                raise UpstreamReplyError("The provider added to a tool call that it had finished")
            return
        if fragment:
            block.fragments.append(fragment)
        # Flushing may parse the open call, so it runs only if its result can have changed.
        if block is not self._open_block:
            if self._open_block is None or len(block.fragments) <= 1:
                self._flush_blocks()
        elif fragment:
            self._emit_fragment(block, fragment)

    def end_block(self, block: ReplyBlock) -> None:
        block.is_ended = True
        self._flush_blocks()

    def finish_reply(self, stop: StopReason, usage: Usage | None) -> None:
        if not self._flush_filtered_text():
            stop = "end"
        self.defers_calls, self.is_truncated = False, stop in ("length", "filter")
        for block in self.blocks:
            if block.kind == "call" and not block.name:
                raise UpstreamReplyError("The provider sent a tool call without a name")
            block.is_ended = True
        self._flush_blocks()
        if stop in ("end", "calls"):
            # Gemini ends a turn of calls with `stop`.
            stop = "calls" if any(block.kind == "call" for block in self.blocks) else "end"
        self.usage = usage
        self.encode_finish(stop)
        self.stop = stop

    def report_failure(self, error: Json | str) -> None:
        details = error if isinstance(error, dict) else {"message": error}
        message = str(details.get("message") or "The provider reported an error")
        self.has_failed, self._failure_message = True, message
        code = str(details.get("code") or details.get("type") or "server_error")
        self.encode_failure(format_stream_error(infer_status(details), message), code)

    def build_finished_body(self) -> Json:
        """Raise `UpstreamReplyError` unless the reply has finished."""
        if self.stop is None:
            cause = f": {self._failure_message}" if self.has_failed else ""
            raise UpstreamReplyError(f"The provider's body holds no finished reply{cause}")
        return self.build_body(self.stop)

    def encode_local_reply(self, reply: LocalReply, id_prefix: str) -> Json:
        self.start_reply(id_prefix + reply.id, reply.model)
        self.append_text("thinking", reply.reasoning)
        self.append_text("text", reply.text)
        for call in reply.calls:
            self.append_fragment(self.start_call(call.id, call.name), encode_arguments(call.arguments))
        stop: StopReason = "calls" if reply.calls else "end"
        self.finish_reply(stop, reply.usage)
        return self.build_body(stop)

    def _flush_filtered_text(self) -> bool:
        """Emit the text that `stop_filter` has buffered. Return False if a stop sequence has matched."""
        if self.stop_filter and (text := self.stop_filter.flush_text()):
            self.append_fragment(self._get_last_block("text"), text)
        return not self.stop_sequence

    def _get_last_block(self, kind: BlockKind) -> ReplyBlock:
        if not self.blocks or self.blocks[-1].kind != kind or self.blocks[-1].is_ended:
            self.blocks.append(ReplyBlock(kind))
        return self.blocks[-1]

    def _flush_blocks(self) -> None:
        """Close the open block if it is complete, and emit the buffered blocks."""
        if not self.id:
            raise UpstreamReplyError("The provider sent content before the start of its reply")
        while True:
            has_pending_block = self.index + 1 < len(self.blocks)
            if block := self._open_block:
                if self.defers_calls and block.kind == "call":
                    return
                if not (
                    block.is_ended
                    or (has_pending_block and (block.kind != "call" or is_complete_object(block.text)))
                ):
                    return
                self._close_block(block)
            if not has_pending_block:
                return
            block = self.blocks[self.index + 1]
            if block.kind == "call":
                if not (block.name and (block.id or block.fragments or block.is_ended)):
                    return
                block.id = block.id or f"call_{uuid4().hex}"
            self.index += 1
            self._open_block, self._buffers_arguments = block, None
            self.encode_block_start(block)
            if block.fragments:
                self._emit_fragment(block, block.text)

    def _emit_fragment(self, block: ReplyBlock, fragment: str) -> None:
        if block.kind == "call" and self._buffers_arguments is None:
            start = fragment.lstrip()
            self._buffers_arguments = not start.startswith("{") or start.startswith("{}")
        if not self._buffers_arguments:
            self.encode_delta(block, fragment)

    def _close_block(self, block: ReplyBlock) -> None:
        if block.kind == "call" and self._buffers_arguments is not False:
            block.fragments = [unwrap_arguments(block.text)]
            self.encode_delta(block, block.text)
        block.is_ended = True
        self._open_block = None
        self.encode_block_end(block)

    @abstractmethod
    def encode_start(self) -> None: ...

    @abstractmethod
    def encode_block_start(self, block: ReplyBlock) -> None: ...

    @abstractmethod
    def encode_delta(self, block: ReplyBlock, fragment: str) -> None: ...

    @abstractmethod
    def encode_block_end(self, block: ReplyBlock) -> None: ...

    @abstractmethod
    def encode_finish(self, stop: StopReason) -> None: ...

    @abstractmethod
    def encode_failure(self, message: str, code: str) -> None: ...

    @abstractmethod
    def build_body(self, stop: StopReason) -> Json:
        """Return the finished reply as an unstreamed body."""


class ReplyDecoder(ABC):
    def __init__(self, encoder: ReplyEncoder) -> None:
        self.encoder = encoder

    @abstractmethod
    def decode_body(self, body: Json) -> None: ...

    @abstractmethod
    def decode_event(self, data: bytes) -> None: ...

    def decode_done(self) -> None:
        """Handle `[DONE]`, which shows that the stream was not truncated."""
        self.decode_end()

    @abstractmethod
    def decode_end(self) -> None:
        """Handle the end of the stream. Finish the reply if the provider sent a stop reason."""
