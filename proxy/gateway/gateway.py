"""The entry point of a model request, and the owner of the resources that all requests share."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import structlog

from proxy.gateway.accounting import build_record, record_image_digests, record_reply_start
from proxy.gateway.attempts import list_attempt_errors
from proxy.gateway.branches import discard_unshared_edits
from proxy.gateway.budgets import Budgets
from proxy.gateway.captures import RequestCaptures
from proxy.gateway.context import RequestContext
from proxy.gateway.health_monitor import HealthMonitor
from proxy.gateway.input_tokens import InputTokenEstimator
from proxy.gateway.key_pools import KeyPools
from proxy.gateway.live_config import LiveConfig
from proxy.gateway.model_lists import ModelLists
from proxy.gateway.pin_transfer import transfer_pins
from proxy.gateway.retry import RouteSender
from proxy.gateway.routing import Router, RouteSelection
from proxy.gateway.subrequests import SUBREQUEST_ERRORS, build_subrequest, read_reply_text
from proxy.gateway.trace import RequestTrace, RouteResult
from proxy.gateway.upstream import UpstreamClient
from proxy.messages.parts import ImageSource
from proxy.pipeline.chain import StageFailures
from proxy.pipeline.exchange import RouteSelectedError, SessionDivertedError
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import CallOrigin, SubrequestError
from proxy.providers.aiohttp_transport import AiohttpTransport
from proxy.providers.availability import is_unavailable, parse_retry_after
from proxy.providers.overrides import OverrideStore
from proxy.providers.transport import Transport
from proxy.records.writer import RecordWriter
from proxy.sessions import lookup_keys
from proxy.sessions.identity import identify_session
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.storage.images import ImageStore
from proxy.storage.store import Store
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import (
    BudgetError,
    RequestError,
    RoutingError,
    UpstreamConnectError,
    UpstreamReplyError,
)
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View

log = structlog.get_logger()

FLUSH_INTERVAL_SECONDS = 0.25
FLUSHES_PER_STORE_CHECK = 8
PRUNE_PAUSE_SECONDS = 0.01
MAX_ROUTE_CHANGES = 8


@runtime_checkable
class _Closable(Protocol):
    async def close(self) -> None: ...


class Gateway:
    """Implements `proxy.pipeline.services.Services` for the stages."""

    def __init__(self, config: LiveConfig, data_dir: Path, transport: Transport | None = None) -> None:
        self.config = config
        self.data_dir = data_dir
        self.transport = transport or AiohttpTransport()
        self.store = Store(data_dir)
        self.sessions = SessionRegistry(self.store)
        self.images = ImageStore(self.store)
        self.overrides = OverrideStore(self.store)
        self.record_writer = RecordWriter(self.store, data_dir)
        self.health = HealthMonitor(config, self.store)
        self.captures = RequestCaptures()
        self.parse_cache = ParseCache()
        self.router = Router()
        self.key_pools = KeyPools(self.sessions)
        self.model_lists = ModelLists(self.transport, self.key_pools, data_dir)
        self.stage_failures: StageFailures = {}
        self.budgets = Budgets(self.store, self.sessions, self.model_lists)
        upstream_client = UpstreamClient(self.transport, self.key_pools, self.budgets)
        self.sender = RouteSender(self, upstream_client, self.overrides, self.stage_failures)
        self.flush_error: str | None = None
        self.token_estimator = InputTokenEstimator()
        self._shared_resources: dict[Callable[[], Any], Any] = {}

    async def load_state(self) -> None:
        """Call this before the first request."""
        await self.overrides.load()
        await self.budgets.restore_charges()

    async def handle_request(self, trace: RequestTrace, body: ChunkedBytes) -> Reply:
        """Call `finalize_request` after the reply is delivered, and also if this method raises."""
        context = await self.parse_request(trace, body)
        view, session = context.view, context.session
        record_image_digests(context)
        reply = await self._route_and_send(context, trace)
        if move := context.selection.move:
            trace.applied["rule"] = move.reason
        if reply.answered_by != "model":
            if reply.response_id and not view.session_id:
                key = lookup_keys.get_reply_id_key(view, reply.response_id)
                self.sessions.save_lookup_keys([key], session)
            await self.sessions.commit(session)
        return reply

    async def parse_request(self, trace: RequestTrace, body: ChunkedBytes) -> RequestContext:
        """Parses the new part of `body` and identifies its session."""
        client_request, trace.body = trace.client_request, body
        view = await View.read(self.parse_cache, trace.protocol, body, client_request.headers)
        view.credential_hash = await self.sessions.hash_credential(client_request.get_api_key())
        session = await identify_session(self.sessions, view, client_request.route.name)
        discard_unshared_edits(session)
        trace.context = RequestContext(client_request, view, session, self.sessions, self.config.routes)
        return trace.context

    async def _route_and_send(self, context: RequestContext, trace: RequestTrace) -> Reply:
        """Starts again each time that a stage changes the session's route."""
        view, session, client_request = context.view, context.session, context.client_request
        path_model = client_request.get_path_model()
        model_names = [path_model, view.model] if path_model else [view.model]
        rule_input, diverted_from = context.build_rule_input(self.token_estimator), None
        for _ in range(MAX_ROUTE_CHANGES):
            context.selection = self.router.select_route(
                context.routes, client_request.route, model_names, session, rule_input
            )
            if context.primary_route is diverted_from:
                break
            if context.selection.move:
                # Otherwise another route's stages could pin their text in the conversation.
                view.purpose = rule_input.purpose
            transfer_pins(context)
            candidates = self.router.order_candidates(context.routes, context.primary_route, session)
            try:
                return await self._send_with_fallback(context, trace, candidates)
            except SessionDivertedError as error:
                diverted_from = None if isinstance(error, RouteSelectedError) else context.primary_route
        raise RoutingError("A stage sent the session to a route that it cannot reach")

    async def _send_with_fallback(
        self, context: RequestContext, trace: RequestTrace, candidates: Sequence[Route]
    ) -> Reply:
        """Returns the first successful reply, or the first failure if every route fails."""
        failures: list[Reply] = []
        budget_error: BudgetError | None = None
        for route in candidates:
            self.model_lists.mark_used(route)
            try:
                reply = await self.sender.send_with_retries(context, trace, route)
                if len(candidates) > 1 or not reply.streamed:
                    await reply.wait_for_first_chunk()
            except (UpstreamConnectError, UpstreamReplyError) as error:
                message = context.client_request.redact(str(error).encode(), route).decode()
                reply = Reply.from_error(trace.protocol, error.status, message)
                trace.route_errors[route.name] = (
                    error.cause if isinstance(error, UpstreamReplyError) else str(error)
                )
            except BudgetError as error:
                if route is context.primary_route:
                    raise
                budget_error = error  # It may apply to this fallback route only.
                continue
            except RequestError:
                if not failures:
                    raise
                continue
            if reply.ok:
                await self._accept_route(context, trace, route, reply)
            elif reply.answered_by == "model":
                is_route_failure = is_unavailable(reply.status, reply.provider_error)
                is_overflow = reply.provider_error and reply.provider_error.cause == "overflow"
                if is_route_failure:
                    self.router.start_cooldown(route, parse_retry_after(reply.headers))
                if is_route_failure or (failures and not is_overflow):
                    failures.append(reply)
                    continue
            trace.result = RouteResult(route.name, reply.answered_by)
            return reply
        if budget_error:
            raise budget_error
        trace.result = RouteResult(candidates[0].name, "model")
        return failures[0]

    async def _accept_route(
        self, context: RequestContext, trace: RequestTrace, route: Route, reply: Reply
    ) -> None:
        primary_route = context.primary_route
        if route is not primary_route:
            trace.applied["fallback"] = route.name
        is_step = context.view.purpose == "main" and not context.is_side_call and reply.answered_by == "model"
        if is_step:
            record_reply_start(context)
        if primary_route.options.fallback and is_step:
            self.router.save_sticky_route(context.session, primary_route, route)
            await self.sessions.commit(context.session)

    def finalize_request(self, trace: RequestTrace) -> None:
        """Cancels the model calls that are still in progress, and records the request."""
        if trace.context:
            trace.context.session.open_requests.discard(trace.context)
        for call in trace.calls:
            call.close()
        record = build_record(trace)
        self.record_writer.add(record)
        has_failure = any(attempt.cause for attempt in record.attempts)
        self.health.add_record(record, list_attempt_errors(trace.calls) if has_failure else ())
        self.captures.add_request(trace, record)

    async def call_route(
        self, route_name: str, content: Sequence[str | ImageSource], *, origin: CallOrigin
    ) -> str:
        if not (route := origin.routes.get(route_name)):
            raise SubrequestError(f"there is no route {route_name!r}")
        client_request, view = await build_subrequest(route, content, origin)
        # The anonymous session keeps the subrequest from reading or changing the conversation's state.
        context = RequestContext(client_request, view, Session(""), self.sessions, origin.routes)
        context.selection = RouteSelection(route, route)
        trace = RequestTrace(client_request, view.protocol, context, origin)
        trace.delivery.outcome = "failed"
        try:
            candidates = self.router.order_candidates(origin.routes, route, context.session)
            return await read_reply_text(await self._send_with_fallback(context, trace, candidates), trace)
        except SUBREQUEST_ERRORS:
            raise SubrequestError("the reader route could not be used") from None
        finally:
            context.session = origin.session
            self.finalize_request(trace)

    def shared[T](self, factory: Callable[[], T]) -> T:
        if factory not in self._shared_resources:
            self._shared_resources[factory] = factory()
        resource: T = self._shared_resources[factory]
        return resource

    def list_shared_resources(self) -> list[object]:
        return list(self._shared_resources.values())

    async def flush(self) -> None:
        await self.budgets.flush()
        await self.health.update()
        await self.record_writer.flush(self.config.current.retention)

    async def run_flush_loop(self) -> None:
        for flush_count in count():
            has_backlog = self.record_writer.pruner.has_backlog
            await asyncio.sleep(PRUNE_PAUSE_SECONDS if has_backlog else FLUSH_INTERVAL_SECONDS)
            self.model_lists.start_refresh()
            try:
                if flush_count % FLUSHES_PER_STORE_CHECK == 0:
                    await self.store.check()
                await self.flush()
            except Exception as error:
                # If this task ended, records would accumulate in memory without any report.
                self.flush_error = f"A batch of records was lost to a {type(error).__name__}"
                log.error("a batch was not saved", problem=self.flush_error)

    async def close(self) -> None:
        for resource in self.list_shared_resources():
            if isinstance(resource, _Closable):
                await resource.close()
        await self.model_lists.close()
        await self.transport.close()
        await self.store.check()
        await self.flush()
        self.store.close()
