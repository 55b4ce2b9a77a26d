"""Converts an untranslated reply from a provider that ignores the request's `stream` field."""

from collections.abc import AsyncIterator

from proxy.gateway.reply_translation import (
    format_client_error,
    parse_reply_json,
    replace_reply,
    translate_embedded_error,
)
from proxy.pipeline.reply import Reply
from proxy.protocols.summary import MAX_STREAM_BYTES, ReplyRecorder
from proxy.providers.errors import classify_error
from proxy.utils import sse
from proxy.utils.errors import UpstreamReplyError, report_malformed_reply
from proxy.utils.exact_json import encode_json
from proxy.wire.view import View


def has_wrong_form(view: View, reply: Reply) -> bool:
    """A provider may read a `stream` value such as `1` as true, so its reply is relayed."""
    return view.streamed != reply.streamed and (view.streamed or not view.fields.get_field("stream"))


async def convert_reply_form(view: View, reply: Reply) -> Reply:
    """Returns events for a JSON `reply`, and JSON for a streamed one."""
    protocol = view.protocol
    if reply.streamed:
        payloads = sse.get_payloads(await reply.read(MAX_STREAM_BYTES))
        events = [parse_reply_json(data) for data in payloads if data and not data.startswith(b"[DONE]")]
        if not events:
            raise UpstreamReplyError("The provider's stream has no events")
    else:
        events = [parse_reply_json(await reply.read())]
    with report_malformed_reply():
        if failure := next(filter(protocol.is_failure, events), None):
            return translate_embedded_error(view, reply, encode_json(protocol.get_event_body(failure)))
        body = protocol.assemble_reply(events) if reply.streamed else events[0]
        return replace_reply(reply, Reply.from_json(protocol, body, view.streamed))


async def ensure_events(recorder: ReplyRecorder, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields `chunks`, or the equivalent events if `recorder` finds that the labelled stream is JSON."""
    protocol = recorder.protocol
    async for chunk in chunks:
        if recorder.streamed:
            yield chunk
            continue
        data = b"".join([chunk, *[remaining async for remaining in chunks]])
        with report_malformed_reply():
            body = parse_reply_json(data)
            if protocol.is_failure(body):
                error = classify_error(400, data)
                status = 502 if error.cause in ("other", "invalid") else 400
                events = protocol.encode_error_event(status, *format_client_error(error))
            else:
                events = await Reply.from_json(protocol, body, streamed=True).read(MAX_STREAM_BYTES)
        yield events
