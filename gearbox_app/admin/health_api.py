"""The health endpoint: the state of each component, route and stage, with its reason."""

from importlib.metadata import version

from aiohttp import web

from gearbox_app.admin.alerts import list_alerts
from gearbox_app.admin.json_http import build_json_response
from gearbox_app.api_models import (
    Health,
    KeyHealth,
    PublicHealth,
    RouteBudget,
    RouteHealth,
    SettingSpec,
    StageHealth,
)
from proxy.gateway.budgets import is_limit_reached
from proxy.gateway.gateway import Gateway
from proxy.pipeline.chain import get_stage_health
from proxy.pipeline.route import Route
from proxy.pipeline.stage import Capability, Stage, get_stages
from proxy.providers.api_keys import ApiKey
from proxy.server.access import HEALTH_PATH
from proxy.server.app_keys import ACCESS_CONTROL, GATEWAY
from proxy.utils.reasons import get_reason_code

VERSION = version("dsh-gearbox")

routes = web.RouteTableDef()


@routes.get(HEALTH_PATH)
async def get_health(request: web.Request) -> web.Response:
    if request.app[ACCESS_CONTROL].is_owner(request):
        return build_json_response(await _build_health(request.app[GATEWAY]))
    return build_json_response(PublicHealth("ok", VERSION))


async def _build_health(gateway: Gateway) -> Health:
    await gateway.health.update()
    config, store = gateway.config, gateway.store
    problems = {
        "config": config.error_message,
        "store": store.error_message or ". ".join(store.losses) or store.damage,
        "evidence": gateway.record_writer.error_message,
        "batches": gateway.flush_error,
    }
    route_healths = {name: await _build_route_health(gateway, route) for name, route in config.routes.items()}
    return Health(
        status="degraded" if any(problems.values()) or gateway.stage_failures else "ok",
        version=VERSION,
        config=str(config.path),
        data_dir=str(gateway.data_dir),
        problems={component: message for component, message in problems.items() if message},
        routes=route_healths,
        alerts=[alert for name, route in route_healths.items() for alert in list_alerts(name, route)],
        failing_sessions=gateway.health.session_failures,
        lessons=[
            {
                "upstream": target.partition(" ")[0],
                "model": target.partition(" ")[2],
                "expires": overrides.expires,
                **overrides.get_active_fields(),
            }
            for target, overrides in gateway.overrides.list_overrides().items()
        ],
    )


async def _build_route_health(gateway: Gateway, route: Route) -> RouteHealth:
    options, key_error = route.options, route.get_missing_key_error()
    history = gateway.health.get_history(route.name)
    upstream, reader = (calls.summarize(history.valid_since) for calls in (history.upstream, history.reader))
    return RouteHealth(
        provider=route.upstream.provider.name,
        urls={str(protocol): url for protocol, url in route.upstream.urls.items()},
        model=options.upstream.model,
        key=next(iter(route.upstream.key_variables), None),
        key_source=options.upstream.key_source,
        keys=[_build_key_health(gateway, route, key) for key in route.upstream.list_keys()],
        problem=str(key_error) if key_error else None,
        problem_code=get_reason_code(key_error),
        match=options.match,
        fallback=options.fallback,
        cooling=gateway.router.is_in_cooldown(route.name),
        upstream=upstream,
        reader=reader if reader.last_success or reader.last_failure else None,
        failover=history.failover_route if upstream.state == "failing" else None,
        budget=await _build_budget(gateway, route),
        settings={name: SettingSpec(spec.default, spec.choices) for name, spec in route.settings.items()},
        capabilities={stage.key: _build_stage_health(gateway, route, stage) for stage in get_stages(route)},
    )


async def _build_budget(gateway: Gateway, route: Route) -> RouteBudget | None:
    if not (budget := route.options.budget).has_limit:
        return None
    charge = await gateway.budgets.get_daily_charge(route.name)
    is_exhausted = budget.daily_usd is not None and is_limit_reached(charge, budget.daily_usd)
    unpriced_model = gateway.budgets.find_unpriced_model(route, gateway.config.routes)
    return RouteBudget(budget.daily_usd, budget.session_usd, charge, is_exhausted, unpriced_model)


def _build_key_health(gateway: Gateway, route: Route, key: ApiKey) -> KeyHealth:
    history = gateway.health.get_history(route.name)
    health = history.keys[key.label].summarize(history.valid_since)
    if cooldown := gateway.key_pools.get_cooldown(route.upstream, key):
        return KeyHealth(key.label, cooldown.failure, cooldown.end_time, health)
    return KeyHealth(key.label, "ready" if key.value else "missing", health=health)


def _build_stage_health(gateway: Gateway, route: Route, stage: Stage) -> StageHealth:
    failure = gateway.stage_failures.get((route.name, stage.key))
    state, reason = Capability("unavailable", failure) if failure else get_stage_health(stage, route, gateway)
    return StageHealth(state, str(reason), get_reason_code(reason))
