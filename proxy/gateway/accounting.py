"""Builds a request's record from its trace, and adds the record to the session's totals.

No other module assigns to a `Record`.
"""

import structlog

from proxy.gateway.attempts import MAX_MODEL_NAME_LENGTH, build_attempts, build_relay_attempts
from proxy.gateway.context import RequestContext
from proxy.gateway.trace import Delivery, ModelCall, RelayTrace, RequestTrace
from proxy.messages.purpose import Purpose
from proxy.messages.quirks import ProtocolName
from proxy.pipeline.chain import format_error_location
from proxy.pipeline.pins import PinChange
from proxy.records import aggregation, cache_misses
from proxy.records.cost import resolve_rates, select_price
from proxy.records.record import Record, TextChange
from proxy.records.titles import update_title
from proxy.sessions import lookup_keys
from proxy.sessions.state_keys import IMAGE_DIGESTS
from proxy.sessions.statistics import CachedPrefix

log = structlog.get_logger()

MAX_EFFORT_LENGTH = 20
MAX_TOOL_NAMES = 20
MAX_TOOL_NAME_LENGTH = 64


def record_image_digests(context: RequestContext) -> None:
    view, session = context.view, context.session
    start_index = view.newest_step if session.statistics.prefix else 0
    for image in reversed(view.images):
        if image.message < start_index:
            break
        session.get_state(IMAGE_DIGESTS)[image.digest] = True


def record_reply_start(context: RequestContext) -> None:
    """Lists a new session, with its title, while its first reply streams."""
    statistics = context.session.statistics
    if not statistics.title:
        statistics.route, statistics.client = context.primary_route.name, context.view.client
        update_title(statistics, context.view, context.redact_text)
        context.sessions.mark_dirty(context.session)


def build_record(trace: RequestTrace) -> Record:
    """Call this once for each trace, after its calls are closed."""
    record = _create_record(trace.protocol.name, trace.client_request.route.name, trace.delivery)
    if not (context := trace.context):
        return record
    try:
        _add_routing(record, trace, context)
        record.set_attempts(build_attempts(trace.calls, trace.delivery))
        if accepted_calls := [call for call in trace.calls if call.recorder]:
            _add_model_reply(record, trace, accepted_calls[-1])
            if record.purpose == "main" and context.view.message_count:
                _add_cache_miss(record, context, accepted_calls)
        elif record.answered_by == "model":
            record.answered_by = None
        _update_session(record, context)
    except Exception as error:
        # The response is already sent. Raising would close a connection that the client intends to reuse.
        log.error("a request could not be accounted for", error=format_error_location(error))
    return record


def build_relay_record(trace: RelayTrace, may_be_billed: bool) -> Record:
    record = _create_record(trace.protocol, trace.route, trace.delivery)
    record.purpose, record.answered_by = Purpose.RELAY, None
    record.client, record.session = trace.client, trace.session
    record.model, record.applied, record.rule = trace.model, trace.applied, trace.applied.get("rule")
    record.set_attempts(build_relay_attempts(trace, may_be_billed))
    return record


def _create_record(protocol: ProtocolName, route_name: str, delivery: Delivery) -> Record:
    return Record(
        time=delivery.arrival_time,
        protocol=protocol,
        route=route_name,
        status=delivery.status,
        outcome=delivery.outcome,
        error=delivery.error,
        first_byte_ms=delivery.first_byte_ms,
        overhead_ms=delivery.overhead_ms,
        total_ms=delivery.get_elapsed_ms(),
    )


def _add_routing(record: Record, trace: RequestTrace, context: RequestContext) -> None:
    view = context.view
    record.session, record.purpose, record.refusals = (
        context.session.id or None,
        view.purpose,
        trace.rejections,
    )
    record.client = None if view.purpose == "reader" else view.client
    record.rule = move.reason if (move := context.selection.move) else None
    if trace.runs:
        # If every route fails, the client receives the first route's error, so the last run is another's.
        result_runs = [
            run for run in trace.runs if trace.result and run.route_name == trace.result.route_name
        ]
        record.route, model_name, record.applied, skip_reasons = (result_runs or trace.runs)[-1]
        record.set_skip_reasons(skip_reasons)
        record.model = model_name[:MAX_MODEL_NAME_LENGTH]
    if trace.result:
        record.route, record.answered_by = trace.result
    is_success = record.status is not None and record.status < 300
    if not record.error and not is_success:
        if record.answered_by == "gearbox" and record.status:
            record.error = "A stage rejected the request"
        else:
            record.error = trace.route_errors.get(record.route)
    if context.is_side_call and record.purpose == "main" and record.answered_by == "model":
        record.purpose = Purpose.SIDE


def _add_model_reply(record: Record, trace: RequestTrace, call: ModelCall) -> None:
    summary, prepared, context = call.summary, call.prepared, call.prepared.context
    record.model = (summary.model or prepared.target.name)[:MAX_MODEL_NAME_LENGTH]
    record.upstream_protocol, record.effort = prepared.target.protocol, prepared.effort[:MAX_EFFORT_LENGTH]
    if summary.failed:
        record.outcome, record.error = "failed", "The provider reported an error inside its reply"
    elif record.outcome == "left" and summary.finished and not trace.delivery.is_in_tool_loop:
        record.outcome = "ok"  # The client disconnected after the last event.
    if call.recorder:
        keys = lookup_keys.get_reply_keys(context.view, context.client_request.route.name, call.recorder)
        context.sessions.save_lookup_keys(keys, context.session)


def _add_cache_miss(record: Record, context: RequestContext, accepted_calls: list[ModelCall]) -> None:
    """Also saves the prefix and the usage that the next request is compared with."""
    view, session = context.view, context.session
    summary, prepared = accepted_calls[-1].summary, accepted_calls[-1].prepared
    target, edits = prepared.target, prepared.edits
    prefix = CachedPrefix(
        message_count=view.message_count,
        position_hash=view.transcript.messages[-1].position_hashes[-1],
        prefix_hash=view.transcript.prefix_hashes[-1],
        system_hash=view.get_system_digest(
            without_billing_header=prepared.options.head_options.removes_billing_header
        ),
        tools_hash=view.fields.tools_digest,
        client_effort=view.effort.label,
        client_model=view.model,
        target=target.key,
        effort=prepared.effort,
        added_system_hash=cache_misses.hash_text(edits.system),
        internal_tool_count=len(edits.tools),
        foreign_thinking_end=edits.foreign_thinking_end,
    )
    price = select_price(target.route.upstream, target.name, summary.model)
    rates = resolve_rates(price, summary.usage, record.time)
    first_round = next(call for call in reversed(accepted_calls) if not call.is_tool_round)
    record.cache_miss = cache_misses.detect_cache_miss(
        session, view, prefix, edits, record, rates, target.model, first_round.summary.usage
    )
    session.statistics.model = record.model
    if summary.usage.fresh is not None:
        session.statistics.usage = summary.usage


def _update_session(record: Record, context: RequestContext) -> None:
    view, session, statistics = context.view, context.session, context.session.statistics
    if view.session_id and view.client_adapter.forks_subagents:
        keys = lookup_keys.get_request_keys(view, context.client_request.route.name)
        context.sessions.save_lookup_keys(keys, session)
    if not session.id:
        return
    if record.purpose == "main":
        statistics.route, statistics.client = context.primary_route.name, view.client
        statistics.has_server_history = view.has_server_history
        statistics.home_route = context.selection.home_route.name
    if record.answered_by == "plan" and record.outcome == "ok":
        position_hash = view.transcript.messages[-1].position_hashes[-1]
        if position_hash == statistics.counted_plan:
            record.answered_by = "gearbox"  # A retry of a planned step saves no second model call.
        statistics.counted_plan = position_hash
    context.sessions.mark_dirty(session)
    _add_step(record, context)
    aggregation.aggregate_record(session, view, record)
    for delegator in session.delegators:
        delegator.statistics.subagent_usage.add_usage(record)
        context.sessions.mark_dirty(delegator)
    record.turn = statistics.turns or None
    if record.purpose == "main" and record.answered_by != "gearbox":
        update_title(statistics, view, context.redact_text)


def _add_step(record: Record, context: RequestContext) -> None:
    """Call this before the record is added to the session's totals."""
    view = context.view
    record.message_count = view.message_count
    if view.effort.level or view.effort.raw_value:
        record.client_effort = _truncate_name(view.effort.label.removeprefix("client:"), MAX_EFFORT_LENGTH)
    record.text_changes = [_build_text_change(change) for change in context.pin_changes if change.pin.text]
    if record.purpose == "main" and record.answered_by != "gearbox":
        record.step = context.session.statistics.total.steps + 1
        calls = view.get_calls(view.newest_step)[:MAX_TOOL_NAMES] if view.transcript.step_starts else []
        record.tool_results = [_truncate_name(call.name, MAX_TOOL_NAME_LENGTH) for call in calls]


def _build_text_change(change: PinChange) -> TextChange:
    pin = change.pin
    return TextChange(
        change="erased" if change.is_erased else "added" if pin.instruction.text else "withdrawn",
        # The part after a colon may be text from the config or the prompt.
        slot=pin.instruction.slot.partition(":")[0],
        message=pin.position.message if pin.position else None,
        pin=pin.id,
    )


def _truncate_name(name: str, max_length: int) -> str:
    """Also replaces lone surrogates, which cannot be stored."""
    return name[:max_length].encode(errors="replace").decode()
