"""Runs the model's calls to internal tools, and merges all rounds into one reply for the client."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager

import structlog

from proxy.gateway import tool_history
from proxy.gateway.budget_replies import build_budget_reply, encode_budget_event
from proxy.gateway.prepare import PreparedRequest
from proxy.gateway.reply_translation import format_client_error, parse_reply_json
from proxy.gateway.trace import RequestTrace
from proxy.gateway.upstream import UpstreamClient
from proxy.messages.edits import InsertToolTurns
from proxy.messages.parts import LocalReply, ToolCall, ToolResult
from proxy.pipeline.chain import format_error_location
from proxy.pipeline.exchange import ToolError
from proxy.pipeline.reply import Reply, encode_events
from proxy.protocols.summary import MAX_STREAM_BYTES, check_buffer_size
from proxy.utils import sse
from proxy.utils.errors import (
    MALFORMED_JSON_ERRORS,
    BudgetError,
    RequestError,
    UpstreamConnectError,
    UpstreamReplyError,
)
from proxy.utils.exact_json import Json, encode_json
from proxy.wire.content_hash import get_tail_hash

log = structlog.get_logger()

MAX_ROUNDS = 4
"""The maximum number of rounds in one reply whose calls are all internal and are run."""
KEEP_ALIVE_SECONDS = 2

_ROUND_LIMIT_ERROR = "This tool cannot be used again in this reply. Go on without it."
_ROUND_LIMIT_NOTICE = "(Gearbox stopped here: the model kept calling its helper tools and gave no answer.)"


class _RoundRejectedError(UpstreamReplyError):
    def __init__(self, reply: Reply) -> None:
        super().__init__(f"The provider answered {reply.status} after a call to one of Gearbox's tools")
        self.reply = reply


class ToolLoop:
    def __init__(self, upstream: UpstreamClient, prepared: PreparedRequest, trace: RequestTrace) -> None:
        self._upstream = upstream
        self._trace = trace
        self._prepared = prepared
        self._context = prepared.context
        self._protocol = prepared.context.view.protocol
        self._tool_names = {tool.name for tool in prepared.edits.tools}
        self._encoded_tool_names = [name.encode() for name in self._tool_names]
        self._merger = self._protocol.create_round_merger(self._tool_names)
        self._tool_messages: list[Json] = []
        """The messages of the completed rounds, with the results of the internal tools."""
        self._round_count = 0
        self._round_events: list[Json] = []
        self._client_events: list[Json] = []

    async def relay_reply(self, reply: Reply) -> Reply:
        reply.headers.popall("Content-Length", None)
        reply.body = (
            self._relay_stream(reply.iter_chunks())
            if reply.streamed
            else self._relay_body(reply.iter_chunks())
        )
        if not reply.streamed:
            try:
                await reply.read()
            except _RoundRejectedError as error:
                return error.reply
        return reply

    async def _relay_body(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        data = b"".join([chunk async for chunk in chunks])
        if self._contains_tool_name(data):
            body = parse_reply_json(data)
            with _convert_parse_errors():
                events = list(self._protocol.split_reply(body))
                if not any(map(self._merger.starts_internal_call, events)):
                    filtered = self._merger.remove_internal_tools({"response": body})["response"]
                    yield data if filtered is body else encode_json(filtered)
                    return
                self._merge_events(events)
                async for _ in self._run_rounds():
                    pass
                data = encode_json(self._protocol.assemble_reply(self._client_events))
        yield data

    async def _relay_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Relays events without parsing them, until one starts a call to an internal tool."""
        relayed: list[bytes] = []
        size, splitter = 0, sse.EventSplitter()
        async for chunk in chunks:
            event_bytes, remainder = splitter.feed(chunk), b""
            if self._contains_tool_name(event_bytes):
                event_bytes, remainder = self._split_at_internal_call(event_bytes)
            relayed.append(event_bytes)
            check_buffer_size(size := size + len(event_bytes), MAX_STREAM_BYTES)
            if event_bytes:
                yield event_bytes
            if remainder:
                with _convert_parse_errors():
                    self._merge_events(_parse_events(b"".join(relayed)))
                    yield self._merge_encoded_events(remainder)
                    async for chunk in self._merge_stream(sse.align_to_events(chunks, splitter)):
                        yield chunk
                    async for chunk in self._run_rounds():
                        yield chunk
                return
        if remainder := splitter.get_remainder():
            yield remainder

    def _contains_tool_name(self, data: bytes) -> bool:
        for name in self._encoded_tool_names:  # noqa: SIM110 (runs for every chunk, and a generator costs more than the search)
            if name in data:
                return True
        return False

    def _split_at_internal_call(self, event_bytes: bytes) -> tuple[bytes, bytes]:
        events = sse.split_events(event_bytes)
        for index, raw_event in enumerate(events):
            if self._contains_tool_name(payload := sse.get_payload(raw_event)):
                with _convert_parse_errors():
                    if self._merger.starts_internal_call(event := parse_reply_json(payload)):
                        return b"".join(events[:index]), b"".join(events[index:])
                    if (filtered := self._merger.remove_internal_tools(event)) is not event:
                        events[index] = self._protocol.encode_event(filtered)
        return b"".join(events), b""

    async def _merge_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size, last_write_time = 0, time.monotonic()
        async for event_bytes in chunks:
            check_buffer_size(size := size + len(event_bytes), MAX_STREAM_BYTES)
            needs_keep_alive = (
                event_bytes.startswith(b":") or time.monotonic() - last_write_time > KEEP_ALIVE_SECONDS
            )
            if chunk := self._merge_encoded_events(event_bytes) or (
                sse.KEEP_ALIVE if needs_keep_alive else b""
            ):
                last_write_time = time.monotonic()
                yield chunk

    def _merge_encoded_events(self, event_bytes: bytes) -> bytes:
        return encode_events(self._protocol, self._merge_events(_parse_events(event_bytes)))

    def _merge_events(self, events: list[Json]) -> list[Json]:
        self._round_events += events
        client_events = [merged for event in events for merged in self._merger.feed(event)]
        self._client_events += client_events
        return client_events

    async def _run_rounds(self) -> AsyncIterator[bytes]:
        """Runs the last round's tool calls, and further rounds until the reply is complete."""
        self._trace.delivery.is_in_tool_loop = True
        while True:
            if self._trace.calls[-1].summary.failed:
                raise UpstreamReplyError("The provider reported an error in the middle of its reply")
            turn = self._protocol.get_turn(self._protocol.assemble_reply(self._round_events))
            calls = [call for message in turn for call in self._protocol.get_calls(message)]
            internal_calls = [call for call in calls if call.name in self._tool_names]
            client_calls = [call for call in calls if call.name not in self._tool_names]
            self._prepared.exchange.round_usage = self._trace.calls[-1].summary.usage
            tool_task = asyncio.create_task(self._run_tools(internal_calls, client_calls))
            async for chunk in _yield_keep_alives(tool_task):
                yield chunk
            if client_calls or not internal_calls:
                yield await self._finish_reply(turn, tuple(tool_task.result()))
                return
            self._tool_messages += [*turn, *self._protocol.add_results([], tool_task.result())]
            self._round_count, self._round_events = self._round_count + 1, []
            self._merger.start_next_round()
            async for chunk in self._send_next_round():
                yield chunk

    async def _send_next_round(self) -> AsyncIterator[bytes]:
        protocol, view = self._protocol, self._context.view
        if self._round_count > MAX_ROUNDS + 1:
            notice = LocalReply(
                "gearbox", view.model, self._trace.calls[-1].summary.usage, _ROUND_LIMIT_NOTICE
            )
            yield encode_events(
                protocol, self._merge_events(list(protocol.split_reply(protocol.encode_local_reply(notice))))
            )
            return
        try:
            send_task = asyncio.ensure_future(
                self._upstream.send(self._prepared, self._trace, self._tool_messages)
            )
            async for chunk in _yield_keep_alives(send_task):
                yield chunk
            reply = send_task.result()
        except BudgetError as error:
            yield encode_budget_event(view, error)
            raise _RoundRejectedError(build_budget_reply(view, error)) from None
        except (UpstreamConnectError, RequestError) as error:
            raise UpstreamReplyError(f"The call after one of Gearbox's tools failed: {error}") from None
        if not reply.ok:
            # A client retries a truncated stream, which cannot succeed if the request itself is invalid.
            if reply.provider_error and reply.status < 429:
                yield protocol.encode_error_event(reply.status, *format_client_error(reply.provider_error))
            raise _RoundRejectedError(reply)
        if reply.streamed:
            async for chunk in self._merge_stream(sse.align_to_events(reply.iter_chunks())):
                yield chunk
        else:
            yield encode_events(
                protocol, self._merge_events(list(protocol.split_reply(parse_reply_json(await reply.read()))))
            )

    async def _run_tools(
        self, calls: Sequence[ToolCall], client_calls: Sequence[ToolCall]
    ) -> list[ToolResult]:
        # Awaited here: a `gather` that is cancelled with nobody awaiting it writes a traceback to the log.
        return await asyncio.gather(*(self._run_tool(call, client_calls) for call in calls))

    async def _run_tool(self, call: ToolCall, client_calls: Sequence[ToolCall]) -> ToolResult:
        try:
            if self._round_count >= MAX_ROUNDS and not client_calls:
                raise ToolError(_ROUND_LIMIT_ERROR)
            if call.name not in self._prepared.internal_tools:
                raise ToolError("This tool has been switched off. Go on without it.")
            return ToolResult(
                call.id, await self._prepared.internal_tools[call.name].handler(call, client_calls)
            )
        except ToolError as error:
            return ToolResult(call.id, f"Error: {error}", is_error=True)
        except Exception as error:
            log.error("an internal tool failed", tool=call.name, error=format_error_location(error))
            return ToolResult(call.id, "Error: the tool failed. Go on without it.", is_error=True)

    async def _finish_reply(self, turn: list[Json], results: tuple[ToolResult, ...]) -> bytes:
        """Commits the hidden rounds before the client receives the reply's final events."""
        protocol, context = self._protocol, self._context
        final_events = self._merger.end()
        self._client_events += final_events
        client_reply = protocol.assemble_reply(self._client_events)
        items = protocol.get_call_items(turn) if results else []
        indexes = [
            index for index, item in enumerate(items) if protocol.get_call_name(item) in self._tool_names
        ]
        # Each internal call is stored with the number of client items that follow it.
        calls = [
            (len(items) - index - (len(indexes) - rank), items[index]) for rank, index in enumerate(indexes)
        ]
        edit = InsertToolTurns(encode_json(self._tool_messages), encode_json(calls), results)
        tail_hash = get_tail_hash(protocol, (protocol.get_turn(client_reply) or [{}])[-1])
        tool_history.save_hidden_turn(context.session, context.view, tail_hash, edit)
        pending = tool_history.PendingToolResults(self._trace.calls[-1].summary.id, results)
        tool_history.save_pending_results(
            context.session, context.view, client_reply.get("id") or "", pending
        )
        await context.sessions.commit(context.session)
        self._trace.delivery.is_in_tool_loop = False
        return encode_events(protocol, final_events) + protocol.stream_end


@contextmanager
def _convert_parse_errors() -> Iterator[None]:
    """Reports JSON with an unexpected structure as the provider's failure."""
    try:
        yield
    except MALFORMED_JSON_ERRORS as error:
        raise UpstreamReplyError(
            f"The provider's reply is malformed ({format_error_location(error)})"
        ) from None


def _parse_events(event_bytes: bytes) -> list[Json]:
    return [
        parse_reply_json(payload)
        for payload in sse.get_payloads(event_bytes)
        if payload and payload != b"[DONE]"
    ]


async def _yield_keep_alives[T](future: asyncio.Future[T]) -> AsyncIterator[bytes]:
    try:
        while not (await asyncio.wait([future], timeout=KEEP_ALIVE_SECONDS))[0]:
            yield sse.KEEP_ALIVE
    finally:
        future.cancel()
