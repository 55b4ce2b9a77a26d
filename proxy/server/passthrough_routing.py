"""Routes a relayed request, such as `count_tokens` or `embeddings`, by its model and its session."""

import asyncio
from contextlib import suppress

from proxy.clients.registry import get_header_session_id
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.gateway.rules import RuleInput
from proxy.gateway.trace import RelayTrace
from proxy.messages.purpose import Purpose
from proxy.pipeline.route import Route
from proxy.protocols.registry import PROTOCOLS
from proxy.server.token_counting import COUNT_PATHS
from proxy.sessions.identity import normalize_session_id
from proxy.sessions.recognition import Recognizer
from proxy.sessions.session import Session
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import JSON_DECODE_ERRORS, build_json_error
from proxy.wire.model_references import RawRequest, find_models, map_models
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View

_MAX_MODEL_LENGTH = 200


async def route_request(
    gateway: Gateway, client_request: ClientRequest, method: str, request: RawRequest, trace: RelayTrace
) -> tuple[Route, RawRequest]:
    """The route, and `request` with that route's model. Sets the route, model and session of `trace`."""
    routes = gateway.config.routes
    models = await _read_models(gateway, client_request, request)
    session = await _find_session(gateway, client_request, request, trace)
    trace.session = session.id or None
    trace.model = models[0][:_MAX_MODEL_LENGTH] if models else None
    # A token count carries the conversation's prompt, so it follows the rules for main requests.
    purpose = Purpose.MAIN if request.path in COUNT_PATHS else Purpose.RELAY
    rule_input = RuleInput(purpose, trace.client, is_subagent=bool(session.delegator_id))
    selections = [
        gateway.router.select_route(routes, client_request.route, model_names, session, rule_input)
        for model_names in [[model] for model in models] or [[]]
    ]
    if len(names := sorted({selection.route.name for selection in selections})) > 1:
        raise RequestError(
            f"The request's models belong to different routes ({', '.join(names)}); send one for each route"
        )
    route, _, move = selections[0]
    trace.route_names = selections[0].list_route_names(client_request.route)
    if move:
        trace.applied["rule"] = move.reason
    if request.path in COUNT_PATHS:  # The count depends on the model that serves the session.
        route = gateway.router.order_candidates(routes, route, session)[0]
    trace.route = route.name
    replacement = route.upstream.model
    # A DELETE must never remove a model other than the one that the client named.
    if replacement and set(models) - {replacement} and method != "DELETE":
        request = await asyncio.to_thread(map_models, request, lambda _: replacement)
        trace.model = trace.applied["model"] = replacement
    return route, request


async def _read_models(gateway: Gateway, client_request: ClientRequest, request: RawRequest) -> list[str]:
    try:
        return await asyncio.to_thread(find_models, request)
    except JSON_DECODE_ERRORS as error:
        # The upstream's parser may accept the body, whose unread model may belong to another route.
        routes = gateway.config.routes.values()
        if client_request.route.name == "default" and any(route.options.match for route in routes):
            raise build_json_error(error) from None
        return []


async def _find_session(
    gateway: Gateway, client_request: ClientRequest, request: RawRequest, trace: RelayTrace
) -> Session:
    """Changes no session, since a relayed request is not a step of its conversation."""
    sessions, protocol = gateway.sessions, PROTOCOLS[trace.protocol]
    session_id = get_header_session_id(client_request.headers)
    if not session_id and request.body and request.path.startswith(f"{protocol.path}/"):
        with suppress(RequestError, RecursionError):
            # With `gateway.parse_cache`, this body would evict the parsed history of its conversation.
            view = await View.read(ParseCache(), protocol, ChunkedBytes(request.body), client_request.headers)
            view.credential_hash = await sessions.hash_credential(client_request.get_api_key())
            recognizer = Recognizer(sessions, view, client_request.route.name)
            if not view.session_id and (session := await recognizer.find_existing_session()):
                return session
            session_id = view.session_id
    return await sessions.get_session(normalize_session_id(session_id)) if session_id else Session("")
