"""A parsed client request with its session. It is shared by all attempts to serve the request."""

from collections.abc import Mapping
from functools import partial

from proxy.gateway.client_request import ClientRequest
from proxy.gateway.input_tokens import InputTokenEstimator
from proxy.gateway.routing import RouteSelection
from proxy.gateway.rules import RuleInput
from proxy.messages.purpose import Purpose
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.pins import PinChange
from proxy.pipeline.route import Route
from proxy.pipeline.services import CallOrigin, Services
from proxy.pipeline.target import Target
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.sessions.state_keys import PIN_KEYS, STARTED_ROUTES
from proxy.wire.view import View


class RequestContext:
    def __init__(
        self,
        client_request: ClientRequest,
        view: View,
        session: Session,
        sessions: SessionRegistry,
        routes: Mapping[str, Route],
    ) -> None:
        self.client_request = client_request
        self.view = view
        self.session = session
        self.sessions = sessions
        self.routes = routes
        self.settings = session.settings
        """A snapshot, like `routes`: a change made elsewhere does not reach a request in flight."""
        self.selection = RouteSelection(client_request.route, client_request.route)
        self.pin_changes: list[PinChange] = []
        prefix = session.statistics.prefix
        self.is_side_call = (
            view.opening
            and bool(prefix and prefix.tools_hash != view.fields.tools_digest)
            and (not view.has_tools or view.fields.has_only_server_tools)
        )
        """Whether this is a single request without client tools, in a conversation that has tools."""
        if self.is_side_call and view.purpose == "main" and view.client_adapter.always_sends_tools:
            view.purpose = Purpose.AUXILIARY
        self._started_pin_keys = set(session.get_state(STARTED_ROUTES))
        session.open_requests.add(self)

    @property
    def primary_route(self) -> Route:
        """The route that the request belongs to, even if a fallback route serves it."""
        return self.selection.route

    @property
    def route_names(self) -> tuple[str, ...]:
        return self.selection.list_route_names(self.client_request.route)

    @property
    def pin_key(self) -> str:
        """The key of the conversation's pins: the name of its home route, or that name before a rename."""
        name = self.selection.home_route.name
        return self.session.get_state(PIN_KEYS).get(name, name)

    @property
    def first_sight(self) -> bool:
        """Whether nothing is pinned yet. Without a session ID, a repeated first request counts as new."""
        return self.pin_key not in self._started_pin_keys or (self.view.opening and not self.view.session_id)

    def redact_body(self, body: bytes) -> bytes:
        """Masks the client's key and the secrets of every route."""
        for route in self.routes.values():
            body = self.client_request.redact(body, route)
        return body

    def redact_text(self, text: str) -> str:
        return self.redact_body(text.encode(errors="replace")).decode()

    def build_rule_input(self, estimator: InputTokenEstimator) -> RuleInput:
        view = self.view
        purpose = Purpose.SIDE if self.is_side_call and view.purpose == "main" else view.purpose
        return RuleInput(
            purpose,
            view.client,
            view.is_subagent,
            view.model,
            view.has_server_history,
            # A client's search request may precede its conversation's first request, under the same ID.
            moves_session=purpose == "main" and not (view.opening and view.fields.has_only_server_tools),
            list_server_tools=lambda: view.fields.server_tools,
            estimate_tokens=partial(estimator.estimate_tokens, view, self.session),
        )

    def create_exchange(self, target: Target, services: Services) -> Exchange:
        client_request, view, session = self.client_request, self.view, self.session
        return Exchange(
            view=view,
            session=session,
            settings=self.settings,
            route=self.primary_route,
            move=self.selection.move,
            target=target,
            services=services,
            origin=CallOrigin(
                self.routes,
                client_request.route,
                client_request.get_api_key(),
                view.model,
                session,
                self.route_names,
            ),
            pin_key=self.pin_key,
            first_sight=self.first_sight,
            save_settings=self._save_settings,
        )

    async def _save_settings(self, changes: Mapping[str, str]) -> None:
        await self.sessions.update_settings(self.session, changes, self.primary_route.defaults)
        self.settings = self.session.settings
