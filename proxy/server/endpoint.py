"""Serves a model request, in any of the three protocols."""

import time
from functools import partial

from aiohttp import web

from proxy.gateway.budget_replies import build_budget_reply
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.gateway.trace import RequestTrace
from proxy.pipeline.chain import format_error_location
from proxy.pipeline.reply import Reply
from proxy.protocols.base import ProtocolAdapter
from proxy.records.record import format_applied
from proxy.server.bodies import read_body, write_reply
from proxy.utils.errors import BudgetError, RequestError, UpstreamReplyError
from proxy.utils.exact_json import build_json_error


async def handle_model_request(
    gateway: Gateway, client_request: ClientRequest, protocol: ProtocolAdapter, request: web.Request
) -> web.StreamResponse:
    trace = RequestTrace(client_request, protocol)
    delivery = trace.delivery
    try:
        try:
            body = await read_body(request)
            delivery.start = time.perf_counter()
            reply = await gateway.handle_request(trace, body)
        except BudgetError as error:
            assert trace.context
            reply, delivery.error = build_budget_reply(trace.context.view, error), str(error)
        except (RequestError, RecursionError) as error:
            # JSON that is nested almost to the parser's limit may be too deep to rewrite.
            request_error = error if isinstance(error, RequestError) else build_json_error(error)
            # The message may quote the request, so it goes to the client and not into the record.
            delivery.error = "Gearbox refused the request"
            reply = Reply.from_error(protocol, request_error.status, str(request_error))
        except MemoryError:
            delivery.error = "The request is too large for the memory that Gearbox may use"
            reply = Reply.from_error(protocol, 413, delivery.error)
        wait_seconds = sum(call.wait_seconds for call in trace.calls)
        delivery.overhead_ms = delivery.get_elapsed_ms(excluded_seconds=wait_seconds)
        reply.headers["x-gearbox-applied"] = format_applied(trace.applied)
        reply.headers.add(
            "Server-Timing", f"gearbox;dur={delivery.overhead_ms}, upstream;dur={wait_seconds * 1000:.2f}"
        )
        return await write_reply(request, reply, delivery, partial(_encode_error_event, trace, reply))
    except Exception as error:
        delivery.status, delivery.outcome = 500, "failed"
        delivery.error = f"Gearbox failed with {format_error_location(error)}"
        raise
    finally:
        gateway.finalize_request(trace)


def _encode_error_event(trace: RequestTrace, reply: Reply, error: UpstreamReplyError) -> bytes | None:
    """Returns None for a relayed stream that has begun, because it may end inside an event."""
    if not reply.streamed or not trace.calls:
        return None
    target = trace.calls[-1].prepared.target
    if not target.is_translated and trace.delivery.first_byte_ms is not None:
        return None
    message = trace.client_request.redact(str(error).encode(errors="replace"), target.route).decode()
    return trace.protocol.encode_error_event(error.status, message, error.code)
