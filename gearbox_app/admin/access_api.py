"""The endpoint that tells the dashboard whether it is signed in."""

from aiohttp import web

from gearbox_app.admin.json_http import build_json_response
from gearbox_app.api_models import AccessState
from proxy.server.app_keys import ACCESS_CONTROL

routes = web.RouteTableDef()


@routes.get("/gearbox/api/access")
async def get_access_state(request: web.Request) -> web.Response:
    access_control = request.app[ACCESS_CONTROL]
    return build_json_response(
        AccessState(access_control.has_token(request), bool(access_control.required_token))
    )
