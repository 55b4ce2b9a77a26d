"""The endpoints that find, read, change and delete sessions."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from gearbox_app.admin.json_http import build_json_response, get_page_size, get_query_number, read_json_body
from gearbox_app.api_models import ApiError, DeletedSessions, SessionMetrics, SessionPatch, SessionState
from gearbox_app.background.server import LOG_FILE
from proxy.config.errors import format_unknown_route
from proxy.config.options import Setting
from proxy.gateway.gateway import Gateway
from proxy.gateway.session_deletion import delete_session_tree
from proxy.pipeline.route import Route
from proxy.pipeline.stage import collect_session_fields
from proxy.pipeline.target import get_target_key
from proxy.records.log_erasure import blank_session_lines
from proxy.server.app_keys import GATEWAY
from proxy.sessions.identity import normalize_session_id
from proxy.sessions.registry import StaleRevisionError
from proxy.sessions.route_moves import ROUTE_SETTING
from proxy.sessions.search import MAX_SEARCH_LENGTH, SORT_ORDERS, SessionQuery, count_subagents
from proxy.sessions.session import Session
from proxy.sessions.usage_totals import UsageTotals
from proxy.utils.errors import RequestError, StoreError

routes = web.RouteTableDef()


@routes.get("/gearbox/api/sessions")
async def list_sessions(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    sessions = await gateway.sessions.find_sessions(_parse_session_query(request))
    states = {session.id: _serialize_session(_get_route(gateway, session), session) for session in sessions}
    counts = await gateway.store.query(lambda database: count_subagents(database, list(states)))
    return build_json_response(
        [state | {"subagent_count": counts.get(id, 0)} for id, state in states.items()]
    )


@routes.delete("/gearbox/api/sessions/{id:[^/]+}")
async def delete_session(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]

    async def delete_data() -> list[str]:
        ids = await delete_session_tree(gateway, normalize_session_id(request.match_info["id"]))
        for name in (LOG_FILE, f"{LOG_FILE}.1"):
            await asyncio.to_thread(blank_session_lines, gateway.data_dir / name, ids)
        return ids

    try:
        # A client that disconnects must not interrupt the deletion.
        return build_json_response(DeletedSessions(await asyncio.shield(delete_data())))
    except (StoreError, OSError) as error:
        return build_json_response(
            {"error": ApiError(f"The session was not completely deleted: {error}")}, 503
        )


@routes.get("/gearbox/api/sessions/{id:[^/]+}")
async def get_session(request: web.Request) -> web.Response:
    session = await _load_session(request)
    turns = session.statistics.recent_turns
    return build_json_response(await _serialize_requested_session(request, session) | {"turns": turns})


@routes.patch("/gearbox/api/sessions/{id:[^/]+}")
async def update_session(request: web.Request) -> web.Response:
    gateway, patch = request.app[GATEWAY], await read_json_body(request, SessionPatch)
    expected_revision = patch.pop("expected_revision", None)
    if isinstance(expected_revision, str):
        raise RequestError("`expected_revision` must be an integer")
    session = await _load_session(request)
    route = _get_route(gateway, session, request.query.get("route"))
    changes: dict[str, str | None] = {}
    home_name = session.statistics.home_route or route.name
    if ROUTE_SETTING in patch:
        name = changes[ROUTE_SETTING] = _parse_route(gateway, patch.pop(ROUTE_SETTING))
        origin = route.upstream.origin
        route = gateway.config.routes.get(home_name if name == "default" else name, route)
        if session.statistics.has_server_history and route.upstream.origin != origin:
            raise RequestError(
                f"The session cannot move to route {route.name!r}, because only the current provider has "
                "this conversation's history"
            )
    defaults = await _load_defaults(request, route, session)
    changes |= {name: _parse_setting(route, name, value) for name, value in patch.items()}
    try:
        await gateway.sessions.update_settings(session, changes, defaults, expected_revision)
    except StaleRevisionError:
        error = ApiError("The session was changed since that revision", type="stale_revision")
        return build_json_response(
            await _serialize_requested_session(request, session) | {"error": error}, 409
        )
    warning = {}
    if ROUTE_SETTING in changes:
        statistics = session.statistics
        statistics.home_route, statistics.route = home_name, route.name
        gateway.sessions.mark_dirty(session)
        if (prefix := statistics.prefix) and prefix.target != get_target_key(route, prefix.client_model):
            warning["cache_warning"] = "The next request will miss the provider's cache once."
    return build_json_response(await _serialize_requested_session(request, session) | warning)


def _parse_session_query(request: web.Request) -> SessionQuery:
    parameters = request.query
    text, sort = parameters.get("q", ""), parameters.get("sort", "recent")
    if len(text) > MAX_SEARCH_LENGTH:
        raise RequestError(f"`q` must have at most {MAX_SEARCH_LENGTH} characters")
    if sort not in SORT_ORDERS:
        raise RequestError(f"`sort` must be one of: {', '.join(SORT_ORDERS)}")
    if (top_level := parameters.get("top_level", "false")) not in ("true", "false"):
        raise RequestError("`top_level` must be true or false")
    return SessionQuery(
        limit=get_page_size(request),
        offset=int(get_query_number(request, "offset")),
        text=text,
        route=parameters.get("route", ""),
        client=parameters.get("client", ""),
        parent=normalize_session_id(parameters.get("parent", "")),
        is_top_level=top_level == "true",
        sort=sort,
    )


def _parse_route(gateway: Gateway, value: str | int | None) -> str:
    configured_routes, text = gateway.config.routes, "default" if value is None else str(value)
    choices = Setting("default", tuple(configured_routes))
    if not (name := text if text in configured_routes else choices.find_choice(text)):
        raise RequestError(format_unknown_route(text, configured_routes))
    if name != "default" and (key_error := configured_routes[name].get_missing_key_error()):
        raise RequestError(key_error.message)
    return name


def _parse_setting(route: Route, name: str, value: str | int | None) -> str | None:
    """Returns the choice that `value` names in any letter case, or None for the route's default."""
    if name not in route.settings:
        raise RequestError(f"`{name}` is not a session setting; choose from {', '.join(route.settings)}")
    if value is None:
        return None
    setting = route.settings[name]
    if (choice := setting.find_choice(str(value))) is not None:
        return choice
    raise RequestError(f"`{name}` must be one of: {', '.join(setting.choices)}")


async def _load_defaults(request: web.Request, route: Route, session: Session) -> Mapping[str, str]:
    """Until its first request, a branch has the settings that it will inherit from the query's `parent`."""
    parent_id = request.query.get("parent")
    if not parent_id or session.statistics.updated or session.parent_id:
        return route.defaults
    parent = await request.app[GATEWAY].sessions.get_session(normalize_session_id(parent_id))
    return parent.settings.resolve_values(route.defaults)


async def _serialize_requested_session(request: web.Request, session: Session) -> dict[str, object]:
    route = _get_route(request.app[GATEWAY], session, request.query.get("route"))
    return _serialize_session(route, session, await _load_defaults(request, route, session))


def _serialize_session(
    route: Route, session: Session, defaults: Mapping[str, str] | None = None
) -> dict[str, object]:
    """Returns a `SessionState` with the stages' own fields and counters, which cannot replace its fields."""
    statistics, settings = session.statistics, session.settings.resolve_values(defaults or route.defaults)
    stage_fields = collect_session_fields(route, session)
    state = SessionState(
        id=session.id,
        revision=session.settings.revision,
        settings=settings,
        gear=settings["gear"],
        effort=settings["effort"],
        strategy=settings["strategy"],
        intent=stage_fields.get("intent"),
        title=statistics.title,
        parent=session.parent_id,
        is_subagent=session.delegator_id is not None,
        route=statistics.route,
        selected_route=session.settings.values.get(ROUTE_SETTING, "default"),
        model=statistics.model,
        effort_sent=statistics.prefix.effort if statistics.prefix else None,
        client=statistics.client,
        # A session has a title, but no finished request, while its first reply streams.
        updated=statistics.updated or (statistics.created if statistics.title else None),
        metrics=SessionMetrics(turns=statistics.turns, **asdict(statistics.total_with_subagents)),
        own_usage=msgspec.convert(asdict(statistics.total), UsageTotals),
    )
    body: dict[str, Any] = msgspec.to_builtins(state)
    return {**stage_fields, **settings, **body, "metrics": statistics.counts | body["metrics"]}


async def _load_session(request: web.Request) -> Session:
    return await request.app[GATEWAY].sessions.get_session(normalize_session_id(request.match_info["id"]))


def _get_route(gateway: Gateway, session: Session, expected_name: str | None = None) -> Route:
    """`expected_name` applies to a session that has no route yet."""
    configured_routes = gateway.config.routes
    return configured_routes.get(
        session.statistics.route or expected_name or "", configured_routes["default"]
    )
