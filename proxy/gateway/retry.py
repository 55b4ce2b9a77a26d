"""Runs the stages for one route, and again with an override if the provider rejects part of the request."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.gateway.context import RequestContext
from proxy.gateway.forced_calls import require_call
from proxy.gateway.internal_tools import ToolLoop
from proxy.gateway.model_lists import pin_listed_model
from proxy.gateway.override_guesses import list_guesses
from proxy.gateway.overrides import Override, apply_overrides, derive_overrides, save_marker_acceptance
from proxy.gateway.prepare import predict_request, prepare_request
from proxy.gateway.repair_overrides import derive_repair
from proxy.gateway.reply_callbacks import attach_reply_callbacks
from proxy.gateway.trace import RequestTrace, StageRun
from proxy.gateway.upstream import UpstreamClient
from proxy.pipeline.chain import StageFailures, run_stages
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Stage, get_stages
from proxy.pipeline.target import Target, get_target_key
from proxy.providers.overrides import CapabilityOverrides, OverrideStore
from proxy.sessions.state import StateKey
from proxy.sessions.state_keys import LAYOUT_VERSIONS

MAX_RETRIES = 5
"""The limit for rejections that name their cause. `list_guesses` limits the others."""
MAX_REPAIRS = 8
"""The limit for rejections that `derive_repair` resolves."""

SESSION_OVERRIDES = StateKey("gearbox.overrides", CapabilityOverrides)
"""By target key."""


class RouteSender:
    def __init__(
        self,
        services: Services,
        upstream: UpstreamClient,
        override_store: OverrideStore,
        stage_failures: StageFailures,
    ) -> None:
        self._services = services
        self._upstream = upstream
        self._override_store = override_store
        self._stage_failures = stage_failures

    async def send_with_retries(self, context: RequestContext, trace: RequestTrace, route: Route) -> Reply:
        view, stages = context.view, _select_stages(context, route)
        target_key = get_target_key(route, view.model)
        baseline = route.upstream.get_baseline(route.upstream.model or view.model)
        shared = self._override_store.get_overrides(target_key, baseline)
        overrides = initial = _load_session_overrides(context, target_key, shared)
        # Only the base URL's route receives the client's path, so any other needs its model in the body.
        path_model = "" if route is context.client_request.route else context.client_request.get_path_model()
        derived: list[Override] = []
        guess: list[Override] = []
        guesses: list[list[Override]] | None = None
        remaining_retries, remaining_repairs = MAX_RETRIES, MAX_REPAIRS
        listed_model = pin_listed_model(context, route, target_key)
        is_format_1 = not context.first_sight and context.pin_key not in context.session.get_state(
            LAYOUT_VERSIONS
        )
        while True:
            target = Target(
                route, view, overrides, path_model, listed_model=listed_model, is_format_1=is_format_1
            )
            exchange = context.create_exchange(target, self._services)
            reply = await self.run_exchange(context, trace, exchange, stages)
            if not (error := reply.provider_error):
                break
            prepared = trace.calls[-1].prepared
            is_plain_retry = False
            if remaining_repairs and (repair := derive_repair(error, prepared)):
                remaining_repairs -= 1
                derived.append(repair)
            elif error.cause == "invalid":
                guesses = await list_guesses(error, prepared) if guesses is None else guesses
                if not guesses:
                    break
                guess = guesses.pop(0)
                is_plain_retry = not guess
            elif remaining_retries:
                remaining_retries -= 1
                derived += derive_overrides(error, prepared)
            amended = apply_overrides(initial, guess + derived, "request", "session", "model")
            if amended == overrides and not is_plain_retry:
                break
            overrides = amended
            trace.rejections.append(error.cause)
        if reply.ok and overrides != initial:
            # A concurrent request may have stored an override since this request began.
            current = _load_session_overrides(context, target_key, shared)
            _save_session_overrides(
                context, target_key, apply_overrides(current, guess + derived, "session", "model")
            )
            await context.sessions.commit(context.session)
            shared = self._override_store.get_overrides(target_key, baseline)
            amended = apply_overrides(shared, derived, "model")
            # Without a model name, `target_key` stands for every deployment of the upstream.
            if amended != shared and (route.upstream.model or view.model):
                await self._override_store.save_overrides(target_key, amended)
        return reply

    async def run_exchange(
        self, context: RequestContext, trace: RequestTrace, exchange: Exchange, stages: Sequence[Stage]
    ) -> Reply:
        """Runs `stages` once. The last stage's `forward` prepares the request and sends it."""

        async def send_request() -> Reply:
            if exchange.is_dry_run:
                exchange.dry_run_result = predict_request(context, exchange)
                return exchange.answer()
            prepared = await prepare_request(context, exchange)
            reply = await self._upstream.send(prepared, trace)
            if reply.ok:
                await save_marker_acceptance(prepared)
            if prepared.options.quirks.forced_tool == "never":
                reply = await require_call(self._upstream, prepared, trace, reply)
            if prepared.edits.tools and reply.ok:
                reply = await ToolLoop(self._upstream, prepared, trace).relay_reply(reply)
            if prepared.reply_callbacks and reply.ok:
                attach_reply_callbacks(reply, trace.protocol, prepared.reply_callbacks)
            return reply

        target = exchange.target
        trace.runs.append(StageRun(target.route.name, target.name, exchange.applied, exchange.aside))
        return await run_stages(stages, exchange, send_request, self._stage_failures)


def _select_stages(context: RequestContext, route: Route) -> tuple[Stage, ...]:
    """A fallback route changes the model, not the conversation, so it supplies only `per_target` stages."""
    if context.view.purpose == "reader":
        return ()
    if route is context.primary_route:
        return get_stages(route)
    pairs = zip(get_stages(context.primary_route), get_stages(route), strict=True)
    return tuple(fallback if fallback.per_target else primary for primary, fallback in pairs)


def _load_session_overrides(
    context: RequestContext, target_key: str, shared: CapabilityOverrides
) -> CapabilityOverrides:
    """A session keeps its initial overrides, so that a change to `shared` does not change its prompt."""
    if not context.view.replays_edits:
        return shared
    overrides = context.session.get_state(SESSION_OVERRIDES).get(target_key)
    prefix = context.session.statistics.prefix
    if not overrides and prefix and prefix.target == target_key and not context.first_sight:
        overrides = CapabilityOverrides(shared.baseline)
    if not overrides or overrides.baseline != shared.baseline:
        overrides = shared
    if shared.text_only:
        overrides = replace(overrides, text_only=True)
    _save_session_overrides(context, target_key, overrides)
    return overrides


def _save_session_overrides(context: RequestContext, target_key: str, overrides: CapabilityOverrides) -> None:
    """Only the conversation's own requests store overrides, since the next step has to keep their prefix."""
    if not context.view.replays_edits or context.is_side_call or context.view.purpose == "side":
        return
    state = context.session.get_state(SESSION_OVERRIDES)
    if target_key in state or overrides != CapabilityOverrides(overrides.baseline):
        state[target_key] = overrides
