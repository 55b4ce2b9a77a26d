"""Builds the request and reads the reply of a model call that a stage makes through `call_route`."""

from collections.abc import Sequence

from multidict import CIMultiDict

from proxy.gateway.client_request import ClientRequest
from proxy.gateway.reply_translation import parse_reply_json
from proxy.gateway.trace import RequestTrace
from proxy.messages.parts import ImageSource
from proxy.messages.purpose import Purpose
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import CallOrigin, SubrequestError
from proxy.protocols.content import get_text
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import MALFORMED_JSON_ERRORS, RequestError, UpstreamReplyError
from proxy.utils.exact_json import encode_json
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View

MAX_OUTPUT_TOKENS = 4096
SUBREQUEST_ERRORS = (RequestError, UpstreamReplyError, *MALFORMED_JSON_ERRORS)


async def build_subrequest(
    route: Route, content: Sequence[str | ImageSource], origin: CallOrigin
) -> tuple[ClientRequest, View]:
    """Returns a Chat Completions request, which is translated like a client's if `route` requires that."""
    protocol = PROTOCOLS["chat"]
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else protocol.encode_image(part)
        for part in content
    ]
    body = {
        "model": route.upstream.model or origin.model_name,
        "messages": [{"role": "user", "content": parts}],
        route.upstream.provider.quirks.max_tokens_field: MAX_OUTPUT_TOKENS,
    }
    view = await View.read(ParseCache(), protocol, ChunkedBytes(encode_json(body)), {})
    view.purpose = Purpose.READER
    headers = CIMultiDict({"Authorization": f"Bearer {origin.api_key}"} if origin.api_key else {})
    return ClientRequest(origin.base_route, headers), view


async def read_reply_text(reply: Reply, trace: RequestTrace) -> str:
    trace.delivery.status = reply.status
    if not reply.ok:
        raise SubrequestError(f"the reader route answered {reply.status}")
    message = trace.protocol.get_turn(parse_reply_json(await reply.read()))[0]
    text = get_text(message.get("content")).strip()
    trace.delivery.outcome = "ok"
    if not text:
        raise SubrequestError("the reader route said nothing")
    return text
