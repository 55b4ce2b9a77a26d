"""Turns the stages' declarations into pinned edits, and commits them before the request is sent."""

from msgspec import Struct, field

from proxy.gateway import tool_history
from proxy.gateway.attachment_edits import add_attachment_edits
from proxy.gateway.cache_markers import declare_markers
from proxy.gateway.context import RequestContext
from proxy.gateway.field_options import choose_head_options, save_layout_version
from proxy.gateway.reporting import report_pins
from proxy.messages.edits import Edits
from proxy.messages.effort import EffortLevel, RequestedEffort
from proxy.pipeline.exchange import PINNED_TOOLS, DryRunResult, Exchange, InternalTool, MessageEdit
from proxy.pipeline.pins import PINS, Instruction, Pins
from proxy.pipeline.reply import ReplyCallback
from proxy.pipeline.target import Target
from proxy.sessions.route_moves import ROUTE_SETTING
from proxy.sessions.state_keys import EFFORTS, STARTED_ROUTES
from proxy.utils.reasons import make_reason
from proxy.wire.serializer import SerializeOptions
from proxy.wire.view import View


class PreparedRequest(Struct):
    """Everything that determines the upstream request and the handling of its reply."""

    context: RequestContext
    exchange: Exchange
    target: Target
    options: SerializeOptions
    chosen_effort: EffortLevel | None
    """The effort, if a stage chose it and the target accepts it."""
    edits: Edits = field(default_factory=Edits)
    instructions: list[Instruction] = field(default_factory=list)
    internal_tools: dict[str, InternalTool] = field(default_factory=dict)
    reply_callbacks: list[ReplyCallback] = field(default_factory=list)

    @property
    def effort(self) -> str:
        return self.target.get_effective_effort(self.context.view.effort, self.chosen_effort)


async def prepare_request(context: RequestContext, exchange: Exchange) -> PreparedRequest:
    prepared, pins = _collect_declarations(context, exchange), _load_pins(exchange)
    view, session, target, edits = exchange.view, exchange.session, exchange.target, prepared.edits
    if view.purpose.accepts_new_edits:
        context.pin_changes += pins.update_pins(prepared.instructions, exchange.first_sight)
        _save_conversation_state(prepared)
    if view.replays_edits:
        report_pins(exchange.applied, pins.replay_pins(edits))
        tool_history.replay_hidden_turns(session, view, edits)
        # Codex omits its tools from a compaction, so that the model replies with text.
        prefix = session.statistics.prefix
        omits_tools = not view.has_tools and prefix and prefix.tools_hash != view.fields.tools_digest
        if view.purpose == "main" or not omits_tools:
            edits.tools = [
                tool for name, tool in exchange.pinned_tools.items() if exchange.is_tool_available(name)
            ]
    if history_end := target.overrides.foreign_thinking:
        edits.foreign_thinking_end = _verify_history_end(view, *history_end)
    edits.hides_unsigned_thinking = prepared.options.quirks.signed_thinking and not target.is_translated
    edits.text_only = exchange.images == "text"
    if view.images or view.documents:
        await add_attachment_edits(exchange, edits)
    declare_markers(exchange, edits)
    await context.sessions.commit(session)
    return prepared


def predict_request(context: RequestContext, exchange: Exchange) -> DryRunResult:
    """The counterpart of `prepare_request` for a dry run. It pins and commits nothing."""
    prepared, cache_miss_reason = _collect_declarations(context, exchange), None
    if prefix := exchange.session.statistics.prefix:
        if prefix.target != prepared.target.key and exchange.session.settings.values.get(ROUTE_SETTING):
            cache_miss_reason = "the upstream or the model changes"
        elif prefix.effort != prepared.effort:
            cache_miss_reason = "effort changes"
        elif _load_pins(exchange).would_erase(prepared.instructions):
            cache_miss_reason = "text is taken out of the prompt"
    return DryRunResult(None if prepared.effort == "default" else prepared.effort, cache_miss_reason)


def _collect_declarations(context: RequestContext, exchange: Exchange) -> PreparedRequest:
    options = _build_serialize_options(exchange)
    chosen_effort = exchange.effort if exchange.effort == options.effort else None
    if options.effort == "omitted" or (exchange.effort and not chosen_effort):
        exchange.applied.pop("effort", None)
        exchange.aside["effort"] = make_reason("effort.unsupported", "the model has no effort parameter")
    prepared = PreparedRequest(context, exchange, exchange.target, options, chosen_effort)
    for declaration in exchange.declarations:
        if isinstance(declaration, Instruction):
            prepared.instructions.append(declaration)
        elif isinstance(declaration, InternalTool):
            prepared.internal_tools[declaration.tool.name] = declaration
        elif isinstance(declaration, MessageEdit):
            prepared.edits.add(*declaration)
        else:
            prepared.reply_callbacks.append(declaration)
    return prepared


def _load_pins(exchange: Exchange) -> Pins:
    return Pins(exchange.session.get_state(PINS), exchange.pin_key, exchange.view, exchange.binding)


def _save_conversation_state(prepared: PreparedRequest) -> None:
    exchange, session = prepared.exchange, prepared.exchange.session
    if exchange.view.opening and exchange.first_sight:
        exchange.pinned_tools = session.get_state(PINNED_TOOLS)[exchange.pin_key] = {
            name: internal_tool.tool
            for name, internal_tool in prepared.internal_tools.items()
            if exchange.is_tool_available(name)
        }
    if not prepared.context.is_side_call and (effort := prepared.effort) != exchange.cached_effort:
        session.get_state(EFFORTS)[prepared.target.key] = effort
    save_layout_version(exchange)
    if not (started_routes := session.get_state(STARTED_ROUTES)).get(exchange.pin_key):
        started_routes[exchange.pin_key] = True


def _build_serialize_options(exchange: Exchange) -> SerializeOptions:
    target, client_effort = exchange.target, exchange.view.effort
    effort = target.select_effort(client_effort, exchange.effort)
    is_compaction = exchange.view.purpose == "compaction" and exchange.view.replays_edits
    prefix = exchange.session.statistics.prefix if is_compaction else None
    # A history that was generated with thinking disabled has no reasoning to send back.
    was_thinking_disabled = (
        prefix.client_effort == RequestedEffort("off").label if prefix else client_effort.level == "off"
    )
    enables_thinking = was_thinking_disabled and effort not in ("as sent", "omitted", "off")
    return SerializeOptions(
        protocol=target.protocol,
        quirks=target.quirks,
        model=target.name,
        effort=effort,
        dialect=target.overrides.dialect or target.model.dialects[target.protocol],
        max_output=target.model.max_output,
        pad_reasoning=target.overrides.needs_reasoning
        or (enables_thinking and target.quirks.reasoning_required),
        withheld_field_prefixes=target.route.upstream.withheld_field_prefixes,
        extra_body=target.route.upstream.extras.encoded_body,
        head_options=choose_head_options(exchange),
    )


def _verify_history_end(view: View, message_count: int, position_hash: int) -> int:
    """Return `message_count` if the history still has `position_hash` at that length, or else 0."""
    messages = view.transcript.messages
    is_same = message_count <= len(messages) and position_hash in messages[message_count - 1].position_hashes
    return message_count if is_same else 0
