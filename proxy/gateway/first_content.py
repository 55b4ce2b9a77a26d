"""Buffers a reply until its first content, so that a fallback route can still replace a failure."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from proxy.pipeline.reply import Reply, prepend_chunk
from proxy.pipeline.route import Route
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.stream_opening import has_reply_content, is_content_free, starts_reasoning
from proxy.providers.transport import Transmission
from proxy.utils import sse
from proxy.utils.errors import MALFORMED_JSON_ERRORS, UpstreamTimeoutError
from proxy.utils.exact_json import Json, decode_json

MAX_BUFFER_SECONDS = 60
"""Without a running `first_byte_timeout`, later keep-alives are relayed, or the client would time out."""
_MAX_BUFFER_BYTES = 4 * 2**20
_MAX_QUOTED_BYTES = 2000
_EMPTY_REPLY = {"error": {"message": "The provider's reply is empty"}}


@asynccontextmanager
async def limit_first_byte(route: Route, transmissions: list[Transmission]) -> AsyncIterator[asyncio.Timeout]:
    """Raises `UpstreamTimeoutError` if the block takes longer than the route's `first_byte_timeout`."""
    seconds = route.upstream.first_byte_timeout
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield timeout
    except TimeoutError as error:
        if transmissions and transmissions[-1].status is None:
            transmissions[-1].set_failure(error)
        raise UpstreamTimeoutError(
            f"{route.upstream.origin} sent no content within the `first_byte_timeout` of {seconds:g} s (504)"
        ) from None


async def find_early_error(reply: Reply, protocol: ProtocolAdapter, timeout: asyncio.Timeout) -> Json | None:
    """Returns the error that `reply` has instead of content, if any. `reply.body` keeps all its bytes."""
    chunks, buffer, splitter = reply.iter_chunks(), bytearray(), sse.EventSplitter()
    deadline, event = time.monotonic() + MAX_BUFFER_SECONDS, None
    async for chunk in chunks:
        buffer += chunk
        if reply.streamed:
            event = _find_first_content(splitter.feed(chunk), protocol, timeout)
        elif chunk.strip():  # DeepSeek sends blank lines as keep-alives.
            timeout.reschedule(None)
            reply.body = prepend_chunk(bytes(buffer), chunks)
            return _get_body_error(await reply.read(), protocol)
        is_overdue = timeout.when() is None and time.monotonic() > deadline
        if event is not None or is_overdue or len(buffer) > _MAX_BUFFER_BYTES:
            break
    else:
        event = (
            _find_first_content(splitter.get_remainder(), protocol, timeout)
            if reply.streamed
            else _EMPTY_REPLY
        )
    reply.body = prepend_chunk(bytes(buffer), chunks)
    return _get_error(event or {}, protocol)


def _find_first_content(events: bytes, protocol: ProtocolAdapter, timeout: asyncio.Timeout) -> Json | None:
    """Returns the first event that is an error or has content. An unreadable event counts as content."""
    for raw_event in sse.split_events(events):
        if sse.is_keep_alive(raw_event) or not (payload := sse.get_payload(raw_event)):
            continue
        event = _EMPTY_REPLY if payload.startswith(b"[DONE]") else _decode_object(payload)
        try:
            if protocol.is_failure(event) or not is_content_free(event):
                return event
            if starts_reasoning(event):
                timeout.reschedule(None)
        except MALFORMED_JSON_ERRORS:
            return {}
    return None


def _get_body_error(data: bytes, protocol: ProtocolAdapter) -> Json | None:
    """Some providers report an error in fields of their own, and a captive portal sends a web page."""
    body = _decode_object(data)
    # An object that this parser rejects may still be readable for the client.
    is_reply = has_reply_content(body) if body else data.lstrip().startswith(b"{")
    if (error := _get_error(body, protocol)) or is_reply:
        return error
    quoted = f": {data.decode(errors='replace')}" if len(data) <= _MAX_QUOTED_BYTES else ""
    return {"message": f"The provider sent something other than a reply{quoted}"}


def _get_error(event: Json, protocol: ProtocolAdapter) -> Json | None:
    with suppress(*MALFORMED_JSON_ERRORS):
        if protocol.is_failure(event):
            body = protocol.get_event_body(event)
            error = body.get("error") or (body.get("choices") or [{}])[0].get("error")
            if isinstance(error, dict):
                return error
            message = error or body.get("message") or "The provider reported an error"
            return {"message": message, "code": body.get("code")}
    return None


def _decode_object(data: bytes) -> Json:
    with suppress(msgspec.DecodeError, *MALFORMED_JSON_ERRORS):
        if isinstance(value := decode_json(data), dict):
            return value
    return {}
