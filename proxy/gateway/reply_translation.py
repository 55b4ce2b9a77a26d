"""Translates a reply from the upstream's protocol to the client's, as it arrives."""

from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from proxy.pipeline.reply import Reply, encode_events
from proxy.pipeline.target import Target
from proxy.protocols.base import QUOTA_ERROR_CODE, ProtocolAdapter
from proxy.protocols.summary import MAX_STREAM_BYTES, check_buffer_size
from proxy.protocols.translation import REPLY_FIELDS, StreamTranslator, Translator
from proxy.providers.errors import ProviderError, classify_error
from proxy.utils import sse
from proxy.utils.errors import MALFORMED_JSON_ERRORS, UpstreamReplyError
from proxy.utils.exact_json import Json, decode_json, encode_json
from proxy.wire.view import View

_MAX_MESSAGE_LENGTH = 4000


async def translate_reply(view: View, target: Target, reply: Reply) -> Reply:
    translator = Translator(view.protocol.name, target.protocol, target.quirks)
    if history := view.transcript.serializer_cache.history:
        translator.call_ids = history.call_ids
    fields = view.fields.get_fields(REPLY_FIELDS)
    if not reply.streamed:
        body = parse_reply_json(data := await reply.read())
        if body.get("error"):
            return translate_embedded_error(view, reply, data)
        return replace_reply(
            reply, Reply.from_json(view.protocol, translator.translate_reply(body, fields), view.streamed)
        )
    stream = translator.create_stream_translator(fields)
    if not view.streamed:
        return await _assemble_stream(view, stream, reply)
    reply.headers.popall("Content-Length", None)
    reply.body = _translate_stream(view.protocol, stream, reply.iter_chunks())
    return reply


async def _assemble_stream(view: View, stream: StreamTranslator, reply: Reply) -> Reply:
    """Returns one JSON body for a provider that streams although the request did not ask for it."""
    size = 0
    async for event_bytes in sse.align_to_events(reply.iter_chunks()):
        check_buffer_size(size := size + len(event_bytes), MAX_STREAM_BYTES)
        for payload in sse.get_payloads(event_bytes):
            if (events := stream.feed(payload)) and stream.has_failed:
                return translate_embedded_error(
                    view, reply, encode_json(events[-1].get("response") or events[-1])
                )
    stream.close()
    return replace_reply(reply, Reply.from_json(view.protocol, stream.build_body(), streamed=False))


def translate_embedded_error(view: View, reply: Reply, data: bytes) -> Reply:
    """`data` is an error that the provider sent with a success status."""
    reply.body, reply.provider_error = data, classify_error(400, data)
    reply.status = 502 if reply.provider_error.cause in ("other", "invalid") else 400
    return translate_error(view, reply)


def translate_error(view: View, reply: Reply) -> Reply:
    assert reply.provider_error
    status = 400 if reply.provider_error.cause == "overflow" else reply.status
    message, code = format_client_error(reply.provider_error)
    labels = _read_error_labels(reply)
    return replace_reply(
        reply,
        Reply.from_error(view.protocol, status, message, code or labels.get("code"), labels.get("param")),
    )


def _read_error_labels(reply: Reply) -> dict[str, str]:
    """Returns the `code` and the `param` of the provider's error, which clients use to decide on a retry."""
    with suppress(msgspec.DecodeError, *MALFORMED_JSON_ERRORS):
        error = decode_json(reply.body if isinstance(reply.body, bytes) else b"")["error"]
        is_quota_error = error.get("type") in (QUOTA_ERROR_CODE, "billing_error")
        labels = {
            "code": error.get("code") or (is_quota_error and QUOTA_ERROR_CODE),
            "param": error.get("param"),
        }
        return {name: value[:_MAX_MESSAGE_LENGTH] for name, value in labels.items() if isinstance(value, str)}
    return {}


def format_client_error(error: ProviderError) -> tuple[str, str | None]:
    """Returns a message and a code. DSH compacts only if an overflow has this wording."""
    message = error.message[:_MAX_MESSAGE_LENGTH] or "The provider gave no reason"
    if error.cause != "overflow":
        return message, None
    code = "context_length_exceeded"
    return f"The request is over the model's maximum context length ({code}): {message}", code


def parse_reply_json(data: bytes) -> Json:
    """Raises `UpstreamReplyError` unless `data` is a JSON object."""
    try:
        value = decode_json(data)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        value = None
    if not isinstance(value, dict):
        raise UpstreamReplyError("The provider sent something other than a JSON object")
    return value


def replace_reply(original: Reply, replacement: Reply) -> Reply:
    original.headers.popall("Content-Length", None)
    original.headers.update(replacement.headers)
    return Reply(
        replacement.status, original.headers, replacement.body, replacement.streamed, original.provider_error
    )


async def _translate_stream(
    protocol: ProtocolAdapter, stream: StreamTranslator, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    try:
        async for output in _translate_events(protocol, stream, chunks):
            yield output
    except UpstreamReplyError:
        # A client that has its terminal event must not get a second one.
        if not (stream.is_finished or stream.has_failed):
            raise


async def _translate_events(
    protocol: ProtocolAdapter, stream: StreamTranslator, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    async for event_bytes in sse.align_to_events(chunks):
        was_finished, output = stream.is_finished, []
        for event in sse.split_events(event_bytes):
            if sse.is_keep_alive(event):
                output += [] if was_finished else [sse.KEEP_ALIVE]
            elif events := stream.feed(payload := sse.get_payload(event)):
                error = classify_error(400, payload) if stream.has_failed else None
                overflow = error and error.cause == "overflow" and format_client_error(error)
                output.append(
                    protocol.encode_error_event(400, *overflow)
                    if overflow
                    else encode_events(protocol, events)
                )
        if stream.is_finished and not was_finished:
            output.append(protocol.stream_end)
        if output:
            yield b"".join(output)
        elif stream.is_buffering:
            yield sse.KEEP_ALIVE
    if events := stream.close():
        yield encode_events(protocol, events) + (protocol.stream_end if stream.is_finished else b"")
