"""Answers a token counting request locally if its upstream cannot."""

import asyncio
import re

from multidict import CIMultiDict

from proxy.gateway.trace import RelayTrace
from proxy.messages.quirks import ProtocolName
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.protocols.registry import PROTOCOLS
from proxy.protocols.token_estimate import estimate_input_tokens
from proxy.records.record import format_applied
from proxy.utils.errors import RequestError, RequestTooLargeError
from proxy.utils.exact_json import JSON_DECODE_ERRORS, Json, build_json_error, decode_json, encode_json
from proxy.utils.limits import MAX_VALUES, has_too_many_values
from proxy.utils.memory import check_decoding_memory

COUNT_PATHS: dict[str, Json] = {
    "/messages/count_tokens": {},
    "/responses/input_tokens": {"object": "response.input_tokens"},
}
"""The fields of each endpoint's reply, besides `input_tokens`."""

_UNKNOWN_ENDPOINT = re.compile(
    r"count_tokens|input_tokens\b.*not|(?:unknown|invalid|unsupported) (?:url|path)"
)


def serves_protocol(route: Route, protocol: ProtocolName, model_name: str) -> bool:
    """Whether `route` sends a model call in `protocol` without translating it."""
    upstream = route.upstream
    return upstream.select_protocol(protocol, upstream.get_model(model_name), has_tools=True) == protocol


def is_endpoint_missing(reply: Reply, body: bytes) -> bool:
    if reply.ok:  # Some servers answer any path with a web page or an error object.
        return not body.lstrip().startswith(b"{") or b'"error"' in body
    status, message = reply.status, reply.provider_error.message.lower() if reply.provider_error else ""
    if status == 404 and message.startswith(("model", "the model")):
        return False
    return status in (404, 405, 501) or (status in (400, 403) and bool(_UNKNOWN_ENDPOINT.search(message)))


async def build_estimate_reply(path: str, body: bytes, trace: RelayTrace) -> Reply:
    token_count = await asyncio.to_thread(_estimate_body, body, PROTOCOLS[trace.protocol].history_field)
    trace.applied["count_tokens"] = "estimated"
    headers = {"Content-Type": "application/json", "x-gearbox-applied": format_applied(trace.applied)}
    return Reply(200, CIMultiDict(headers), encode_json(COUNT_PATHS[path] | {"input_tokens": token_count}))


def _estimate_body(body: bytes, history_field: str) -> int:
    check_decoding_memory(memoryview(body))
    if has_too_many_values(body):
        raise RequestTooLargeError(f"The request has more than {MAX_VALUES:,} JSON values")
    try:
        fields = decode_json(body)
        if not isinstance(fields, dict) or not isinstance(fields.get(history_field), list | str):
            raise RequestError(f"The request must be a JSON object with `{history_field}`")
        return estimate_input_tokens(fields)
    except JSON_DECODE_ERRORS as error:
        raise build_json_error(error) from None
