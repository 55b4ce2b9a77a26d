"""Reads a model's reply while it is relayed, for the stages that called `Exchange.on_reply`."""

from collections.abc import AsyncIterator, Sequence

import structlog

from proxy.pipeline.chain import format_error_location
from proxy.pipeline.reply import CompletedReply, Reply, ReplyCallback
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.content import get_text
from proxy.protocols.summary import ReplyRecorder
from proxy.utils.errors import MALFORMED_JSON_ERRORS

log = structlog.get_logger()


def attach_reply_callbacks(
    reply: Reply, protocol: ProtocolAdapter, callbacks: Sequence[ReplyCallback]
) -> None:
    recorder = ReplyRecorder(protocol, reply.streamed, keeps_all=True)

    async def record_chunks(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                recorder.feed(chunk)
                yield chunk
        finally:  # The client may disconnect as soon as it has the last event.
            if completed := _build_completed_reply(recorder):
                for callback in callbacks:
                    try:
                        callback(completed)
                    except Exception as error:
                        log.error("a reply callback failed", error=format_error_location(error))

    reply.body = record_chunks(reply.iter_chunks())


async def read_completed_reply(reply: Reply, protocol: ProtocolAdapter) -> CompletedReply | None:
    recorder = ReplyRecorder(protocol, reply.streamed, keeps_all=True)
    recorder.feed(await reply.read())
    return _build_completed_reply(recorder)


def _build_completed_reply(recorder: ReplyRecorder) -> CompletedReply | None:
    """Returns None if the reply failed, is truncated or is malformed."""
    summary = recorder.summarize()
    if not summary.finished or summary.failed:
        return None
    try:
        messages = recorder.get_turn()
        text = "".join(get_text(message.get("content")) for message in messages)
        calls = [call for message in messages for call in recorder.protocol.get_calls(message)]
    except MALFORMED_JSON_ERRORS:
        return None
    return CompletedReply(text, calls, summary.usage)
