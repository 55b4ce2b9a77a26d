"""Restores the calls to flattened tools in a reply."""

from collections.abc import AsyncIterator

from proxy.gateway.reply_translation import parse_reply_json
from proxy.pipeline.reply import Reply, encode_events
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.flattening.base import ToolFlattener
from proxy.utils import sse
from proxy.utils.errors import report_malformed_reply
from proxy.utils.exact_json import encode_json


def restore_tool_calls(protocol: ProtocolAdapter, flattener: ToolFlattener, reply: Reply) -> None:
    reply.headers.popall("Content-Length", None)
    reply.body = _restore_chunks(protocol, flattener, reply.iter_chunks(), reply.streamed)


async def _restore_chunks(
    protocol: ProtocolAdapter, flattener: ToolFlattener, chunks: AsyncIterator[bytes], is_streamed: bool
) -> AsyncIterator[bytes]:
    with report_malformed_reply():
        if is_streamed:
            async for event_bytes in sse.align_to_events(chunks):
                events = [
                    _restore_event(protocol, flattener, event) for event in sse.split_events(event_bytes)
                ]
                # The client must not time out while a long call is buffered.
                yield b"".join(events) or sse.KEEP_ALIVE
        else:
            body = parse_reply_json(data := b"".join([chunk async for chunk in chunks]))
            yield data if protocol.is_failure(body) else encode_json(flattener.restore_body(body))


def _restore_event(protocol: ProtocolAdapter, flattener: ToolFlattener, event: bytes) -> bytes:
    if not (payload := sse.get_payload(event)).startswith(b"{"):
        return encode_events(protocol, flattener.flush_calls()) + event if payload == b"[DONE]" else event
    return encode_events(protocol, flattener.restore_event(parse_reply_json(payload)))
