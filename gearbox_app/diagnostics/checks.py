"""The checks of `gearbox doctor`. Every finding that is not `ok` has a fix."""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct
from yarl import URL

from gearbox_app.api_models import Health, KeyHealth, RouteHealth
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect import address
from gearbox_app.connect.connector import Connector
from gearbox_app.connect.registry import LAUNCHERS, create_connector
from gearbox_app.diagnostics import probes
from gearbox_app.diagnostics.api_client import (
    ApiClient,
    ApiClientError,
    ServerNotRunningError,
    find_server_url,
)
from gearbox_app.diagnostics.call_health import format_budget, format_call_health
from proxy.config.errors import ConfigError
from proxy.gateway.live_config import LiveConfig

RouteMap = Mapping[str, RouteHealth]


class Finding(Struct):
    check: str
    """`config`, `port`, `keys`, `upstream`, `calls`, `budget`, `ocr` or the name of a client."""
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


async def run_checks(
    config_file: Path, is_config_explicit: bool, data_dir: Path, url: str | None, port: int | None
) -> list[Finding]:
    """If a server is running, its routes and environment are checked instead of the local ones."""
    findings, routes = _check_config(config_file, is_config_explicit)
    base_url, health = None, None
    try:
        base_url = find_server_url(url, port, data_dir, config_file) if routes or url or port else None
        health = await asyncio.to_thread(ApiClient(base_url).get_health) if base_url else None
    except ServerNotRunningError:
        assert base_url
        # A stopped server is an error only if `url` or a client points to it.
        is_required = url or any(finding.status == "ok" for finding in _check_clients(base_url, {}))
        detail = f"nothing listens at {address.redact_token(base_url)}"
        findings.append(
            Finding("port", "failed" if is_required else "warning", detail, "Start `gearbox serve`")
        )
    except ApiClientError as error:
        fix = "Stop the process that uses the port, or choose another with `listen.port` or --port"
        findings.append(
            Finding("port", "failed", str(error).partition(";")[0], "Correct --url" if url else fix)
        )
    if base_url and health:
        findings += _check_server(base_url, health, config_file)
        routes = health.routes or routes
    owner_health = health if health and health.routes else None
    is_remote = bool(owner_health and not Path(owner_health.data_dir).is_dir())
    findings += _check_keys(routes, "the server's environment" if owner_health else "this shell")
    upstream_findings, ocr_finding = await asyncio.gather(
        _check_upstreams(routes, is_remote), _check_ocr(is_remote)
    )
    return [
        *findings,
        *upstream_findings,
        *_check_calls(routes),
        ocr_finding,
        *(_check_clients(base_url, routes) if base_url else ()),
    ]


def _check_config(config_file: Path, is_config_explicit: bool) -> tuple[list[Finding], RouteMap]:
    if is_config_explicit and not config_file.is_file():
        return [
            Finding("config", "failed", f"there is no {config_file}", "Correct the name, or create the file")
        ], {}
    try:
        routes = LiveConfig(config_file).routes
    except ConfigError as error:
        return [
            Finding("config", "failed", str(problem), "Correct that line") for problem in error.problems
        ], {}
    detail = (
        f"{config_file} is valid"
        if config_file.exists()
        else f"there is no {config_file}, so the defaults apply"
    )
    return [Finding("config", "ok", detail)], {
        name: RouteHealth(
            urls=dict(route.upstream.urls.items()),
            key=next(iter(route.upstream.key_variables), None),
            key_source=route.options.upstream.key_source,
            keys=[
                KeyHealth(key.label, "ready" if key.value else "missing")
                for key in route.upstream.list_keys()
            ],
            problem=str(route.get_missing_key_error() or "") or None,
        )
        for name, route in routes.items()
    }


def _check_server(base_url: str, health: Health, config_file: Path) -> Iterator[Finding]:
    detail_prefix = f"Gearbox {health.version} runs at {address.redact_token(base_url)}"
    if not health.routes:
        yield Finding(
            "port", "failed", f"{detail_prefix}, and needs its token", "Give --url as serve prints it"
        )
        return
    config_suffix = f", with the config {health.config}" if health.config != str(config_file) else ""
    yield Finding("port", "ok", detail_prefix + config_suffix)
    for component, error_message in health.problems.items():
        restart_fix = f"Restart Gearbox; if that fails, check the space and permissions of {health.data_dir}"
        fix = "Correct that line" if component == "config" else restart_fix
        yield Finding("port", "failed", f"the server's {component}: {error_message}", fix)
    for name, route in health.routes.items():
        for stage, capability in route.capabilities.items():
            if capability.state == "unavailable":
                detail = f"{stage} is unavailable on route {name!r}: {capability.reason}"
                yield Finding(
                    "port", "warning", detail, f"See the route's `{stage}` options and the server's log"
                )


def _check_keys(routes: RouteMap, environment: str) -> Iterator[Finding]:
    for name, route in routes.items():
        if route.problem and not (route.keys and all(key.state == "missing" for key in route.keys)):
            yield Finding("keys", "failed", route.problem, "Correct that file or variable")
        elif route.problem:
            detail = f"route {name!r} needs {route.key_source}, which is not set in {environment}"
            yield Finding("keys", "failed", detail, f"Set {route.key}, then start `gearbox serve`")
        else:
            source = f"has its key in {route.key_source}" if route.key_source else "forwards the client's key"
            yield Finding("keys", "ok", f"route {name!r} {source}")
            for key in route.keys:
                if key.state != "ready":
                    detail = f"key {key.label} of route {name!r} is {key.state.replace('_', ' ')}"
                    yield Finding("keys", "warning", detail, "Check that key and its account")


async def _check_upstreams(routes: RouteMap, is_remote: bool) -> list[Finding]:
    routes_by_origin: dict[URL, list[str]] = {}
    for name, route in routes.items():
        for origin in {URL(url).origin() for url in route.urls.values()}:
            routes_by_origin.setdefault(origin, []).append(repr(name))

    async def check_origin(origin: URL, names: str) -> Finding:
        if not (error_message := await probes.probe_upstream(origin)):
            return Finding("upstream", "ok", f"{origin} is reachable, for route {names}")
        if is_remote:
            return Finding(
                "upstream",
                "warning",
                f"from this machine, {error_message}",
                "Run doctor where the server runs",
            )
        fix = f"Start that server, or check the network, HTTPS_PROXY and `upstream.url` of route {names}"
        return Finding("upstream", "failed", error_message, fix)

    return await asyncio.gather(
        *(check_origin(origin, ", ".join(names)) for origin, names in routes_by_origin.items())
    )


def _check_calls(routes: RouteMap) -> Iterator[Finding]:
    for name, route in routes.items():
        for subject, health in (("route", route.upstream), ("reader route", route.reader)):
            if not health or not (health.last_success or health.last_failure):
                continue
            detail = f"{subject} {name!r} is {format_call_health(health)}"
            if health.state != "failing":
                yield Finding("calls", "ok", detail)
                continue
            fix = f"Check the provider's status, and the URL, key and model of route {name!r}"
            if route.failover:
                yield Finding("calls", "warning", f"{detail}; route {route.failover!r} serves instead", fix)
            else:
                yield Finding("calls", "failed", detail, fix)
        if budget := route.budget:
            detail = f"route {name!r} has {format_budget(budget)}"
            if budget.is_exhausted:
                yield Finding("budget", "warning", detail, f"Raise `routes.{name}.budget.daily_usd`")
            else:
                yield Finding("budget", "ok", detail)


async def _check_ocr(is_remote: bool) -> Finding:
    if error_message := await probes.probe_ocr():
        fix = "Reinstall dsh-gearbox with rapidocr and onnxruntime, or name a route as `vision.reader`"
        return Finding("ocr", "warning" if is_remote else "failed", error_message, fix)
    return Finding("ocr", "ok", "a test image was read" + " on this machine" * is_remote)


def _check_clients(base_url: str, routes: RouteMap) -> Iterator[Finding]:
    for connector in map(create_connector, LAUNCHERS):
        if connector.is_in_use():
            yield from _check_client(connector, base_url, routes)


def _check_client(connector: Connector, base_url: str, routes: RouteMap) -> Iterator[Finding]:
    name, command = connector.name, f"`gearbox connect {connector.name}`"
    route_urls = {route_name: route.urls.values() for route_name, route in routes.items()}
    try:
        connections = connector.check_connections(base_url, route_urls or None)
    except (SettingsError, OSError) as error:
        yield Finding(name, "failed", str(error), "Correct that file")
        return
    if not connections:
        yield Finding(
            name,
            "warning",
            f"{connector.home} has no settings",
            f"If you use {connector.title}, run {command}",
        )
    elif hint := connector.get_launch_hint():
        yield Finding(
            name, "warning", f"{connector.title} may not find its settings in {connector.home}", hint
        )
    profiles_by_state: dict[tuple[str, str | None, str | None], list[str]] = {}
    for profile, provider, error_message, fix in connections:
        profiles_by_state.setdefault((provider, error_message, fix), []).append(profile)
    for (provider, error_message, fix), profiles in profiles_by_state.items():
        subject = f"{provider} in {', '.join(profiles)}"
        if not error_message:
            yield Finding(name, "ok", f"{subject} uses Gearbox")
        else:
            yield Finding(
                name,
                "failed" if fix else "warning",
                f"{subject}: {error_message}",
                fix or f"Then run {command}",
            )
