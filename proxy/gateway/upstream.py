"""Sends a prepared request to its provider, and returns the reply in the client's protocol."""

import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from functools import partial

from proxy.gateway.budgets import Budgets, build_call_scope
from proxy.gateway.context import RequestContext
from proxy.gateway.first_content import find_early_error, limit_first_byte
from proxy.gateway.key_pools import KeyPools
from proxy.gateway.prepare import PreparedRequest
from proxy.gateway.reply_form import convert_reply_form, ensure_events, has_wrong_form
from proxy.gateway.reply_translation import translate_error, translate_reply
from proxy.gateway.reporting import report_changes
from proxy.gateway.tool_restoration import restore_tool_calls
from proxy.gateway.trace import ModelCall, RequestTrace
from proxy.pipeline.reply import EVENT_STREAM, Reply
from proxy.protocols.flattening.overflow import OverflowRestorer
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.summary import ReplyRecorder
from proxy.providers.api_keys import ApiKey
from proxy.providers.availability import is_unavailable
from proxy.providers.credentials import filter_reply_headers
from proxy.providers.errors import classify_error
from proxy.providers.transport import HttpRequest, HttpResponse, Transport
from proxy.sessions import lookup_keys
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json, encode_json
from proxy.wire.serializer import serialize_request

_MAX_CLASSIFIED_BYTES = 2**18
_MAX_CHUNKS_BEFORE_ID = 32
# Only an error is redacted, because the user may have asked the model to write the key into a file.
_ERROR_PATTERN = re.compile(rb'rror"(?:: ?[{"]|,)')
_ERROR_SEARCH_BYTES = 2**13
"""An error ends its reply, so only this many bytes at the end of a chunk are searched."""


class UpstreamClient:
    """Every model call passes through `send`: main calls, internal tool rounds and `call_route`."""

    def __init__(self, transport: Transport, key_pools: KeyPools, budgets: Budgets) -> None:
        self._budgets = budgets
        self._transport = transport
        self._key_pools = key_pools

    async def send(
        self, prepared: PreparedRequest, trace: RequestTrace, tool_messages: Sequence[Json] = ()
    ) -> Reply:
        """`tool_messages` are the earlier rounds of this reply, with the results of internal tools."""
        context = prepared.context
        return await self._key_pools.send_with_keys(
            prepared.target.route.upstream,
            partial(self._send_call, prepared, trace, tool_messages),
            trace.origin.session if trace.origin else context.session,
            is_conversation=context.view.purpose.replays_edits and not context.is_side_call,
        )

    async def _send_call(
        self,
        prepared: PreparedRequest,
        trace: RequestTrace,
        tool_messages: Sequence[Json],
        key: ApiKey | None,
    ) -> Reply:
        for earlier_call in trace.calls:
            earlier_call.close()
        scope = build_call_scope(trace, prepared.target.route)
        await self._budgets.check_limits(scope, prepared.target.route, prepared.target.name)
        request = self._build_request(prepared, tool_messages, key)
        view = prepared.context.view
        template = view.transcript.serializer_cache.template
        key_label = key.label if key else None
        call = ModelCall(prepared, bool(tool_messages), request.transmissions, request.chunks, key_label)
        trace.calls.append(call)
        self._budgets.track_call(scope, call)
        route, start = prepared.target.route, time.perf_counter()
        can_fall_back = prepared.context.primary_route.options.fallback and not tool_messages
        awaits_content = can_fall_back or route.upstream.first_byte_timeout
        try:
            async with (
                limit_first_byte(route, request.transmissions) if awaits_content else nullcontext() as timeout
            ):
                response = call.response = await self._transport.send(request)
                if response.status >= 300:
                    return await _read_rejection(call, response)
                # An expected stream is not awaited, so that the client gets its headers at once.
                expects_stream = view.streamed and EVENT_STREAM in response.headers.get("Content-Type", "")
                reply = _open_reply(call, response)
                if not expects_stream or "Content-Length" in response.headers:
                    await _detect_form(call, reply)
                if reply.streamed and call.recorder:
                    reply.body = ensure_events(call.recorder, reply.iter_chunks())
                if timeout:
                    error = await find_early_error(reply, PROTOCOLS[prepared.target.protocol], timeout)
                    if error and can_fall_back and (failure := _build_early_failure(call, reply, error)):
                        return failure
            if not prepared.target.is_translated and has_wrong_form(view, reply):
                prepared.exchange.applied["reply-form"] = "stream" if view.streamed else "json"
                reply = await convert_reply_form(view, reply)
        finally:
            call.wait_seconds = time.perf_counter() - start
        if reply.ok and template and (overflow := template.render_options.tool_overflow):
            restore_tool_calls(PROTOCOLS[prepared.target.protocol], OverflowRestorer(overflow), reply)
        if prepared.target.is_translated:
            reply = await translate_reply(view, prepared.target, reply)
        if reply.ok and template and (tool_map := template.tool_map) and tool_map.restored_tools:
            restore_tool_calls(view.protocol, tool_map.flattener_type(tool_map.restored_tools), reply)
        return reply

    def _build_request(
        self, prepared: PreparedRequest, tool_messages: Sequence[Json], key: ApiKey | None
    ) -> HttpRequest:
        view, client_request, target = prepared.context.view, prepared.context.client_request, prepared.target
        chunks = serialize_request(view, prepared.edits, prepared.options, tool_messages)
        report_changes(prepared.exchange.applied, view, prepared.edits, prepared.options, chunks)
        headers = client_request.build_headers(
            target.route, target.protocol, key, target.is_translated, self._transport.requires_api_key
        )
        path = PROTOCOLS[target.protocol].path
        if not target.is_translated and client_request.path and target.route is client_request.route:
            path = client_request.path
        query = client_request.build_query(target.route, target.is_translated)
        url = target.route.upstream.build_url(target.protocol, path, query, target.name)
        return HttpRequest("POST", url, headers, chunks)


def _build_early_failure(call: ModelCall, reply: Reply, error: Json) -> Reply | None:
    """Returns an error response for an `error` inside a 200, or None if the client has to compact."""
    context = call.prepared.context
    body = context.client_request.redact(encode_json(error), call.prepared.target.route)
    provider_error = classify_error(400, body)
    if provider_error.cause == "overflow":
        return None
    code = error.get("code")
    status = code if isinstance(code, int) and code < 600 and is_unavailable(code, None) else 502
    label = code if isinstance(code, str) else None
    failure = Reply.from_error(context.view.protocol, status, provider_error.message, label)
    failure.headers.extend(
        item for item in reply.headers.items() if item[0].lower().startswith("retry-after")
    )
    return failure


async def _read_rejection(call: ModelCall, response: HttpResponse) -> Reply:
    context, target = call.prepared.context, call.prepared.target
    reply = Reply(response.status, filter_reply_headers(response.headers), response.iter_chunks())
    error_body = await context.client_request.read_error(reply, target.route)
    reply.provider_error = classify_error(reply.status, error_body[:_MAX_CLASSIFIED_BYTES])
    call.rejection = reply.provider_error
    return translate_error(context.view, reply) if target.is_translated else reply


def _open_reply(call: ModelCall, response: HttpResponse) -> Reply:
    """Returns the reply in the upstream's protocol. Its chunks pass through `call.recorder`."""
    context, target = call.prepared.context, call.prepared.target
    view, protocol = context.view, PROTOCOLS[target.protocol]
    content_type = response.headers.get("Content-Type", "")
    is_streamed = "event-stream" in content_type or (view.streamed and "json" not in content_type)
    recorder = call.recorder = ReplyRecorder(protocol, is_streamed, keeps_all=lookup_keys.needs_reply(view))
    chunks = response.iter_chunks(partial(_record_chunk, call, recorder))
    if (
        protocol.has_server_history
        and not target.is_translated
        and not view.session_id
        and view.fields.get_field("store") is not False
    ):
        chunks = _save_response_id(context, recorder, response, chunks)
    return Reply(response.status, filter_reply_headers(response.headers), chunks, is_streamed)


async def _detect_form(call: ModelCall, reply: Reply) -> None:
    """Corrects `reply.streamed` and `Content-Type` from the first chunk."""
    await reply.wait_for_first_chunk()
    if call.recorder and call.recorder.streamed != reply.streamed:
        reply.streamed = call.recorder.streamed
        reply.headers["Content-Type"] = EVENT_STREAM if reply.streamed else "application/json"


def _record_chunk(call: ModelCall, recorder: ReplyRecorder, chunk: bytes) -> bytes:
    recorder.detect_form(chunk)
    recorder.feed(chunk)
    call.first_byte_time = call.first_byte_time or time.perf_counter()
    call.received_bytes += len(chunk)
    if call.is_budgeted and call.response and call.response.is_consumed():
        call.report_end()  # The charge is saved before the client has the whole reply.
    if not chunk and recorder.streamed and not (call.summary.finished or call.summary.failed):
        raise UpstreamReplyError("The provider's stream ended before its reply did")
    if _ERROR_PATTERN.search(chunk, len(chunk) - _ERROR_SEARCH_BYTES):
        return call.prepared.context.client_request.redact(chunk, call.prepared.target.route)
    return chunk


async def _save_response_id(
    context: RequestContext, recorder: ReplyRecorder, response: HttpResponse, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Stores the ID before the client sees it, so that `previous_response_id` works after a crash."""
    remaining_chunks = _MAX_CHUNKS_BEFORE_ID
    async for chunk in chunks:
        if remaining_chunks and (recorder.streamed or response.is_consumed()):
            remaining_chunks -= 1
            if response_id := recorder.summarize().id:
                key = lookup_keys.get_reply_id_key(context.view, response_id)
                context.sessions.save_lookup_keys([key], context.session)
                await context.sessions.flush()
                remaining_chunks = 0
        yield chunk
