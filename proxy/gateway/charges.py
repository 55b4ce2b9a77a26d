"""Computes the amount that a call counts against a budget. Unlike a record's cost, it may be an estimate."""

import time

from msgspec.structs import replace

from proxy.gateway.attempts import get_billed_usage
from proxy.gateway.trace import ModelCall
from proxy.messages.parts import Usage
from proxy.providers.upstream import Upstream
from proxy.records.cost import compute_cost

BYTES_PER_TOKEN = 4
STREAM_BYTES_PER_TOKEN = 40
"""Most of a stream's bytes are event framing."""
UNREAD_OUTPUT_TOKENS = 1000
"""The output that is assumed if no reply was read."""
_DEFAULT_CONTEXT_WINDOW = 1_000_000


def compute_call_charge(call: ModelCall) -> float:
    """`call` must have ended. A provider may bill a transmission that got no response."""
    target, context = call.prepared.target, call.prepared.context
    upstream, last_usage = target.route.upstream, context.session.statistics.usage
    charge = 0.0
    for transmission in call.transmissions:
        has_response = call.response and not transmission.failure
        if not (call.recorder if has_response else transmission.was_written):
            continue
        usage, reply_model = (get_billed_usage(call), call.summary.model) if has_response else (Usage(), None)
        if usage.fresh is None:
            input_tokens = _estimate_input_tokens(upstream, target.name, sum(map(len, call.request_chunks)))
            has_prefix = last_usage and context.view.purpose.replays_edits and not context.is_side_call
            cached_tokens = min(last_usage.prompt_tokens, input_tokens) if last_usage and has_prefix else 0
            usage = replace(usage, fresh=input_tokens - cached_tokens, cached=cached_tokens)
        if usage.output is None:
            ratio = STREAM_BYTES_PER_TOKEN if call.recorder and call.recorder.streamed else BYTES_PER_TOKEN
            usage = replace(usage, output=call.received_bytes // ratio or UNREAD_OUTPUT_TOKENS)
        charge += _compute_charge(usage, upstream, target.name, reply_model)
    return charge


def estimate_relay_charge(upstream: Upstream, model_name: str, request_bytes: int) -> float:
    usage = Usage(
        fresh=_estimate_input_tokens(upstream, model_name, request_bytes), output=UNREAD_OUTPUT_TOKENS
    )
    return _compute_charge(usage, upstream, model_name, None)


def _estimate_input_tokens(upstream: Upstream, model_name: str, request_bytes: int) -> int:
    """The context window limits the estimate, since an image has far more bytes than tokens."""
    window = upstream.get_model(model_name).context_window or _DEFAULT_CONTEXT_WINDOW
    return min(request_bytes // BYTES_PER_TOKEN + 1, window)


def _compute_charge(usage: Usage, upstream: Upstream, model_name: str, reply_model: str | None) -> float:
    """A service tier or a sub-call without a known price is charged at the model's standard price."""
    cost = compute_cost(usage, upstream, model_name, reply_model, time.time())
    if cost is not None:
        return cost
    parts = (
        replace(part, fresh=part.fresh or 0, output=part.output or 0, service_tier=None, sub_calls=())
        for part in (usage, *usage.sub_calls)
    )
    return sum(compute_cost(part, upstream, model_name, reply_model, time.time()) or 0 for part in parts)
