"""Reads request bodies and streams replies. This is the server's only use of aiohttp's internals."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.gateway.trace import Delivery
from proxy.pipeline.reply import Reply
from proxy.server.app_keys import BODY_BUDGET
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import (
    RequestError,
    RequestTimeoutError,
    RequestTooLargeError,
    UnsupportedEncodingError,
    UpstreamReplyError,
)
from proxy.utils.time_slice import TimeSlice

MAX_BODY_BYTES = 64 * 2**20
"""Before and after decompression."""
BODY_TIMEOUT_SECONDS = 120

_MIN_CHUNK_BYTES = 2**15
_ENCODINGS = ("identity", "gzip", "deflate", "zstd")


class _LazyHeaderResponse(web.StreamResponse):
    """Its headers share a packet with the first chunk, if that chunk is already available."""

    _send_headers_immediately = False


async def read_body(request: web.Request) -> ChunkedBytes:
    if (encoding := request.headers.get("Content-Encoding", "identity").lower()) not in _ENCODINGS:
        raise UnsupportedEncodingError(f"Content-Encoding must be one of {', '.join(_ENCODINGS)}")
    _check_size(request.content_length or 0)
    content, chunks, pending_chunks, size, joined_size = request.content, [], [], 0, 0
    time_slice = TimeSlice()
    try:
        async with nullcontext() if content.is_eof() else asyncio.timeout(BODY_TIMEOUT_SECONDS):
            while not content.at_eof():
                chunk, _ = await content.readchunk()
                _check_size(size := size + len(chunk))
                request.app[BODY_BUDGET].reserve(id(request), size)
                pending_chunks.append(chunk)
                if size - joined_size >= _MIN_CHUNK_BYTES:
                    chunks.append(b"".join(pending_chunks))
                    pending_chunks, joined_size = [], size
                    await time_slice.yield_if_expired()
    except TimeoutError:
        raise RequestTimeoutError(
            f"The request body did not arrive within {BODY_TIMEOUT_SECONDS} s"
        ) from None
    except web.RequestPayloadError, HttpProcessingError:
        raise RequestError(f"The request body is truncated, or is not valid {encoding} data") from None
    return ChunkedBytes(*chunks, b"".join(pending_chunks)) if pending_chunks else ChunkedBytes(*chunks)


async def write_reply(
    request: web.Request,
    reply: Reply,
    delivery: Delivery,
    encode_failure: Callable[[UpstreamReplyError], bytes | None] = lambda error: None,
) -> web.StreamResponse:
    """Stores the status, the outcome and the time to first byte in `delivery`.

    If the body fails, it ends with the result of `encode_failure`. None aborts the connection instead.
    """
    delivery.status, delivery.outcome = reply.status, "left"
    response: web.StreamResponse
    try:
        if isinstance(reply.body, bytes):
            response = build_response(reply)
            delivery.first_byte_ms = delivery.get_elapsed_ms()
            await response.prepare(request)
        else:
            response = _LazyHeaderResponse(status=reply.status, headers=reply.headers)
            await response.prepare(request)
            asyncio.get_running_loop().call_soon(_send_headers, request)
            async for chunk in reply.body:
                await response.write(chunk)
                if delivery.first_byte_ms is None:
                    delivery.first_byte_ms = delivery.get_elapsed_ms()
        await response.write_eof()
        delivery.outcome = "ok" if reply.ok else "failed"
    except UpstreamReplyError as error:
        delivery.outcome, delivery.error = "cut", error.cause
        if error_event := encode_failure(error):
            delivery.outcome = "failed"
            with suppress(ConnectionError):
                await response.write_eof(error_event)
        else:
            abort_connection(request)
    except ConnectionError:
        abort_connection(request)
    return response


def build_response(reply: Reply) -> web.Response:
    assert isinstance(reply.body, bytes)
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)


def abort_connection(request: web.Request) -> None:
    """Sends what was written and closes without ending the body, so that the client sees a failure."""
    if request.transport:
        request.transport.close()


def is_response_started(request: web.Request) -> bool:
    return request.writer.output_size > 0


def _send_headers(request: web.Request) -> None:
    with suppress(ConnectionError):
        request.writer.send_headers()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise RequestTooLargeError(f"The request body is larger than {MAX_BODY_BYTES // 2**20} MiB")
