"""The endpoints that add, change, test and remove routes. All but the listing need the token."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import wraps

from aiohttp import web

from gearbox_app.admin.json_http import build_json_response, get_route_name, read_json_body
from gearbox_app.admin.settings_api import build_edit_error, reload_valid_config
from gearbox_app.api_models import ErrorResponse
from gearbox_app.config_editor.route_edits import EditError
from gearbox_app.route_management import editing, probes
from gearbox_app.route_management.drafts import resolve_draft
from gearbox_app.route_management.models import RouteDraft
from proxy.config.schema import UpstreamOptions
from proxy.gateway.live_config import LiveConfig
from proxy.server.app_keys import ACCESS_CONTROL, GATEWAY

routes = web.RouteTableDef()


def _wrap_action(
    action: Callable[[web.Request, LiveConfig], Awaitable[object]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    """Requires the token and a valid config, and converts the result or the `EditError` to a response."""

    @wraps(action)
    async def handle_request(request: web.Request) -> web.Response:
        request.app[ACCESS_CONTROL].require_token(request)
        config = request.app[GATEWAY].config
        try:
            await reload_valid_config(config)
            return build_json_response(await action(request, config))
        except EditError as error:
            return build_json_response(ErrorResponse(build_edit_error(error)), error.status)

    return handle_request


@routes.get("/gearbox/api/routes")
async def list_routes(request: web.Request) -> web.Response:
    return build_json_response(editing.list_routes(request.app[GATEWAY].config.current))


@routes.put("/gearbox/api/routes/{route}")
@_wrap_action
async def save_route(request: web.Request, config: LiveConfig) -> object:
    draft = await read_json_body(request, RouteDraft)
    await asyncio.to_thread(editing.save_route, config.path, request.match_info["route"], draft)
    await config.reload()
    return editing.list_routes(config.current)


@routes.delete("/gearbox/api/routes/{route}")
@_wrap_action
async def remove_route(request: web.Request, config: LiveConfig) -> object:
    await asyncio.to_thread(editing.remove_route, config.path, get_route_name(request))
    await config.reload()
    return editing.list_routes(config.current)


@routes.post("/gearbox/api/routes/{route}/models")
@_wrap_action
async def list_models(request: web.Request, config: LiveConfig) -> object:
    return await probes.fetch_models(request.match_info["route"], await _read_upstream(request, config))


@routes.post("/gearbox/api/routes/{route}/test")
@_wrap_action
async def call_model(request: web.Request, config: LiveConfig) -> object:
    return await probes.call_model(request.match_info["route"], await _read_upstream(request, config))


async def _read_upstream(request: web.Request, config: LiveConfig) -> UpstreamOptions:
    draft = await read_json_body(request, RouteDraft)
    return resolve_draft(draft, editing.get_saved_upstream(config.current, request.match_info["route"]))
