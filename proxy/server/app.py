"""Builds the aiohttp application: access control, error responses and dispatch by path."""

from collections.abc import Iterable
from functools import partial

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.config.errors import format_unknown_route
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.pipeline.chain import format_error_location
from proxy.pipeline.reply import Reply
from proxy.server import paths
from proxy.server.access import AccessControl
from proxy.server.app_keys import ACCESS_CONTROL, BODY_BUDGET, GATEWAY
from proxy.server.bodies import abort_connection, build_response, is_response_started
from proxy.server.endpoint import handle_model_request
from proxy.server.passthrough import handle_passthrough
from proxy.utils.errors import GearboxError, NotFoundError, StoreError
from proxy.utils.memory import BodyBudget

log = structlog.get_logger()

HEADER_TIMEOUT_SECONDS = 30
"""How long a connection may wait for a request's complete headers."""


def create_app(
    gateway: Gateway, access_control: AccessControl, route_tables: Iterable[web.RouteTableDef]
) -> web.Application:
    """Serves `route_tables` beside the proxy, each route also under `/t/TOKEN`."""
    app = web.Application()
    app[GATEWAY], app[ACCESS_CONTROL] = gateway, access_control
    app[BODY_BUDGET] = BodyBudget()
    proxy_handler = partial(_run_handler, _dispatch_request)
    # aiohttp tries routes in order, and every model request matches this one.
    app.router.add_post("/{call:(?!(?:t/[^/]+/)?gearbox/).+}", proxy_handler)
    for table in route_tables:
        for route in table:
            assert isinstance(route, web.RouteDef)
            path = paths.TOKEN_PREFIX + route.path[1:]
            app.add_routes([web.route(route.method, path, partial(_run_handler, route.handler))])
    app.router.add_route("*", "/{other:.*}", proxy_handler)
    return app


def create_runner(app: web.Application, drain_seconds: float) -> web.AppRunner:
    return web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # a client that disconnects cancels its upstream call
        keepalive_timeout=HEADER_TIMEOUT_SECONDS,
        read_bufsize=2**18,  # reading a large body then yields to other requests every half megabyte
        shutdown_timeout=drain_seconds,
    )


async def _run_handler(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        request.app[ACCESS_CONTROL].check(request)
        return await handler(request)
    except GearboxError as error:
        status, message = error.status, str(error)
    except StoreError as error:
        status, message = 503, f"The store failed, and nothing was changed: {error}"
    except web.HTTPException:
        raise
    except Exception as error:
        log.error("a request failed inside Gearbox", error=format_error_location(error))
        status, message = 500, f"Gearbox failed (500) with {format_error_location(error)}"
        if is_response_started(request):
            abort_connection(request)
    finally:
        request.app[BODY_BUDGET].release(id(request))
    return build_response(Reply.from_error(paths.detect_protocol(request), status, message))


async def _dispatch_request(request: web.Request) -> web.StreamResponse:
    gateway, parsed_path = request.app[GATEWAY], paths.parse_path(request.rel_url.raw_path)
    routes = gateway.config.routes
    if parsed_path.route not in routes:
        raise NotFoundError(format_unknown_route(parsed_path.route, routes))
    client_request = ClientRequest(
        routes[parsed_path.route],
        request.headers,
        request.rel_url.raw_query_string,
        parsed_path.path.rstrip("/"),
    )
    if parsed_path.endpoint and request.method == "POST":
        return await handle_model_request(gateway, client_request, parsed_path.endpoint, request)
    if (
        parsed_path.token
        and not parsed_path.path
        and request.method == "GET"
        and request.path.count("/") == 2
    ):
        raise web.HTTPFound(f"{request.rel_url.raw_path}/")
    # A token at the wrong position must not be forwarded as part of the path.
    if parsed_path.path.startswith(("/gearbox/", "/t/", "/favicon.ico")) or not parsed_path.path.strip("/"):
        raise NotFoundError(f"Gearbox has no {request.method} at that path")
    return await handle_passthrough(gateway, client_request, parsed_path.path, request)
