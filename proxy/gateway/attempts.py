"""Builds a record's `attempts` from the request's HTTP transmissions."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from proxy.gateway.trace import Delivery, ModelCall, RelayTrace
from proxy.messages.parts import Usage
from proxy.providers.errors import classify_error
from proxy.providers.transport import Transmission
from proxy.records.cost import compute_cost
from proxy.records.record import Attempt
from proxy.utils.secret_masking import mask_secrets

MAX_MODEL_NAME_LENGTH = 200
MAX_ERROR_LENGTH = 400
_MAX_FAILURE_PAYLOAD_BYTES = 2**18


class AttemptError(NamedTuple):
    """A provider's error. It may quote the prompt, so it is never part of a record."""

    message: str
    is_overflow: bool
    is_quota_exhausted: bool


def build_attempts(calls: Sequence[ModelCall], delivery: Delivery) -> Iterator[Attempt]:
    """`calls` must be closed."""
    for call, next_call in zip_longest(calls, calls[1:]):
        target = call.prepared.target
        for transmission in call.transmissions:
            attempt = _build_attempt(transmission, target.route.name, target.name, delivery)
            attempt.key = call.key_label
            if not transmission.failure:
                if call.first_byte_time:
                    attempt.first_byte_ms = _to_milliseconds(call.first_byte_time - transmission.start)
                call_time = delivery.arrival_time + transmission.start - delivery.start
                _add_response(attempt, call, _get_failure_cause(call, next_call, delivery), call_time)
            yield attempt


def list_attempt_errors(calls: Sequence[ModelCall]) -> list[AttemptError | None]:
    """Returns one item for each attempt of `build_attempts`."""
    return [
        None if transmission.failure else _read_error(call)
        for call in calls
        for transmission in call.transmissions
    ]


def _read_error(call: ModelCall) -> AttemptError | None:
    context, error = call.prepared.context, call.rejection
    if payload := call.summary.failure_payload:
        error = classify_error(400, context.redact_body(payload)[:_MAX_FAILURE_PAYLOAD_BYTES])
    if not error:
        return None
    text = context.redact_text(error.message)
    message = mask_secrets(
        " ".join(text[:MAX_ERROR_LENGTH].split()), is_truncated=len(text) > MAX_ERROR_LENGTH
    )
    return AttemptError(message, error.cause == "overflow", error.is_quota_exhausted)


def build_relay_attempts(trace: RelayTrace, may_be_billed: bool) -> Iterator[Attempt]:
    """Relayed replies are not parsed, so a billable attempt has no usage and is an unpriced call."""
    for transmission in trace.transmissions:
        attempt = _build_attempt(transmission, trace.route, trace.model or "", trace.delivery)
        if not transmission.failure:
            attempt.status = transmission.status
            if transmission.status is not None and transmission.status >= 300:
                attempt.billable, attempt.cause = False, "other"
            elif trace.delivery.outcome != "ok":
                attempt.cause = "left" if trace.delivery.outcome == "left" else "cut"
        attempt.billable &= may_be_billed
        yield attempt


def _build_attempt(
    transmission: Transmission, route_name: str, model_name: str, delivery: Delivery
) -> Attempt:
    """Returns an attempt without the fields that depend on a response."""
    return Attempt(
        route=route_name,
        model=model_name[:MAX_MODEL_NAME_LENGTH],
        cause=transmission.failure,
        # A provider may bill a request that it received, although no response arrived.
        billable=transmission.was_written,
        start_ms=_to_milliseconds(transmission.start - delivery.start),
        duration_ms=_to_milliseconds(transmission.end - transmission.start),
    )


def _add_response(attempt: Attempt, call: ModelCall, failure_cause: str | None, call_time: float) -> None:
    attempt.cause = failure_cause
    if call.response:
        attempt.status, attempt.billable = call.response.status, call.recorder is not None
    if call.recorder:
        attempt.model = (call.summary.model or attempt.model)[:MAX_MODEL_NAME_LENGTH]
        target, usage = call.prepared.target, get_billed_usage(call)
        attempt.set_usage(
            usage, compute_cost(usage, target.route.upstream, target.name, call.summary.model, call_time)
        )


def get_billed_usage(call: ModelCall) -> Usage:
    """The reply's service tier takes precedence, because a provider may downgrade the requested one."""
    usage, fields = call.summary.usage, call.prepared.context.view.fields
    if usage.service_tier or call.prepared.target.is_translated:
        return usage
    tier = "fast" if fields.get_field("speed") == "fast" else fields.get_field("service_tier")
    return replace(usage, service_tier=tier) if isinstance(tier, str) else usage


def _get_failure_cause(call: ModelCall, next_call: ModelCall | None, delivery: Delivery) -> str | None:
    if not call.response:
        return "left"
    if not call.recorder:
        return call.rejection.cause if call.rejection else "other"
    if call.summary.failed:
        return "error_in_reply"
    if not call.summary.finished:
        return "left" if not next_call and delivery.outcome == "left" else "cut"
    if next_call and not next_call.is_tool_round:
        return "discarded"
    return None


def _to_milliseconds(seconds: float) -> float:
    return round(seconds * 1000, 2)
