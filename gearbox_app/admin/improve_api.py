"""The endpoints of `gearbox improve`."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from msgspec.structs import asdict

from gearbox_app.admin.json_http import build_json_response, get_route_name, read_json_body
from gearbox_app.api_models import StartRunRequest
from gearbox_app.trials import TrialError
from gearbox_app.trials.arms import DSH_EFFORTS
from gearbox_app.trials.improve import auto, control
from gearbox_app.trials.improve.history import HistoryFile
from gearbox_app.trials.improve.service import ImprovementService, load_history
from gearbox_app.trials.trial_config import DSH_MODEL
from policies.learned.options import get_learned_options
from proxy.gateway.gateway import Gateway
from proxy.pipeline.route import Route
from proxy.server.app_keys import GATEWAY
from proxy.utils.errors import ConflictError

routes = web.RouteTableDef()


@routes.get("/gearbox/api/improve")
async def list_statuses(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    configured_routes, statuses = gateway.config.routes, {}
    for name in configured_routes:
        try:
            statuses[name] = await _load_status(gateway, name)
        except (TrialError, OSError) as error:
            statuses[name] = control.RouteStatus(name, [], None, [], str(error))
    defaults = {name: _get_run_defaults(route) for name, route in configured_routes.items()}
    return build_json_response({"routes": statuses, "run_defaults": defaults})


@routes.post("/gearbox/api/improve/{route}/{action:start|cancel|rollback}")
async def run_action(request: web.Request) -> web.Response:
    gateway, route, action = request.app[GATEWAY], get_route_name(request), request.match_info["action"]
    try:
        if action == "start":
            body = (
                await read_json_body(request, StartRunRequest) if request.body_exists else StartRunRequest()
            )
            options = [f"--{name}={value}" for name, value in asdict(body).items() if value is not None]
            await gateway.shared(ImprovementService).start_run(gateway, route, "api", options)
        else:
            operation = control.cancel_run if action == "cancel" else control.roll_back_instruction
            await asyncio.to_thread(operation, HistoryFile(gateway.data_dir, route))
        return build_json_response(await _load_status(gateway, route), 202 if action == "start" else 200)
    except (TrialError, OSError) as error:
        raise ConflictError(str(error)) from None


async def schedule_automatic_runs(app: web.Application) -> AsyncIterator[None]:
    scheduler_task = asyncio.create_task(auto.run_scheduler(app[GATEWAY]))
    yield
    scheduler_task.cancel()


def _get_run_defaults(route: Route) -> control.RunDefaults:
    budget, model = get_learned_options(route).budget, route.upstream.model
    return control.RunDefaults(budget, model or DSH_MODEL, bool(model), "high", tuple(DSH_EFFORTS))


async def _load_status(gateway: Gateway, route: str) -> control.RouteStatus:
    # Reloading makes the next conversation and the health report agree with this response.
    await load_history(gateway, route)
    return await asyncio.to_thread(control.get_status, HistoryFile(gateway.data_dir, route))
