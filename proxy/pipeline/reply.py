"""The response that the client receives."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from multidict import CIMultiDict

from proxy.messages.parts import ToolCall, Usage
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.summary import MAX_REPLY_BYTES, check_buffer_size
from proxy.providers.errors import ProviderError
from proxy.utils.exact_json import Json, encode_json

EVENT_STREAM = "text/event-stream"
MAX_ERROR_BYTES = 4 * 2**20

Responder = Literal["model", "gearbox", "plan"]


class CompletedReply(NamedTuple):
    """The content of a model's reply, as the client received it."""

    text: str
    tool_calls: Sequence[ToolCall]
    usage: Usage


ReplyCallback = Callable[[CompletedReply], None]


@dataclass(slots=True)
class Reply:
    """A response in the client's protocol. Reading `body` may raise `UpstreamReplyError`."""

    status: int
    headers: CIMultiDict[str]
    body: bytes | AsyncIterator[bytes]
    streamed: bool = False
    """Whether the body is server-sent events."""
    provider_error: ProviderError | None = None
    """The classified error, if the provider rejected the request."""
    answered_by: Responder = "model"
    response_id: str | None = None
    """The ID of a local reply that the client may send back as `previous_response_id`."""

    @property
    def ok(self) -> bool:
        return self.status < 300

    @classmethod
    def from_json(cls, protocol: ProtocolAdapter, reply: Json, streamed: bool) -> Self:
        body = (
            encode_events(protocol, protocol.split_reply(reply)) + protocol.stream_end
            if streamed
            else encode_json(reply)
        )
        return cls(
            200,
            CIMultiDict({"Content-Type": EVENT_STREAM if streamed else "application/json"}),
            body,
            streamed,
        )

    @classmethod
    def from_error(
        cls,
        protocol: ProtocolAdapter,
        status: int,
        message: str,
        code: str | None = None,
        param: str | None = None,
    ) -> Self:
        body = encode_json(
            protocol.build_error(status, message.encode(errors="replace").decode(), code, param)
        )
        return cls(status, CIMultiDict({"Content-Type": "application/json"}), body)

    def iter_chunks(self) -> AsyncIterator[bytes]:
        return prepend_chunk(self.body, None) if isinstance(self.body, bytes) else self.body

    async def read(self, max_bytes: int = MAX_REPLY_BYTES) -> bytes:
        chunks, size = [], 0
        async for chunk in self.iter_chunks():
            check_buffer_size(size := size + len(chunk), max_bytes)
            chunks.append(chunk)
        self.body = b"".join(chunks)
        return self.body

    async def wait_for_first_chunk(self) -> None:
        """Waits for the first chunk, which stays in `body`."""
        if not isinstance(self.body, bytes):
            self.body = prepend_chunk(await anext(self.body, b""), self.body)


async def read_error(reply: Reply, redact: Callable[[bytes], bytes]) -> bytes:
    """Buffers the body of `reply`, and removes API keys from its body and headers."""
    text = bytearray()
    async for chunk in reply.iter_chunks():
        text += chunk
        if len(text) > MAX_ERROR_BYTES:
            break
    reply.headers.popall("Content-Length", None)
    for name, value in list(reply.headers.items()):
        if redact(encoded := value.encode(errors="replace")) != encoded:
            reply.headers.popall(name, None)
    reply.body = redact(bytes(text))
    return reply.body


def encode_events(protocol: ProtocolAdapter, events: Iterable[Json]) -> bytes:
    return b"".join(map(protocol.encode_event, events))


async def prepend_chunk(first: bytes, rest: AsyncIterator[bytes] | None) -> AsyncIterator[bytes]:
    yield first
    if rest:
        async for chunk in rest:
            yield chunk
