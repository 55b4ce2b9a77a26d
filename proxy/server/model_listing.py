"""Answers `GET /models` with the upstream's list and the models that the routes name."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

from multidict import CIMultiDict

from proxy.gateway.gateway import Gateway
from proxy.gateway.trace import RelayTrace
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.protocols.model_listing import build_model_listing, select_listing_protocol
from proxy.records.record import format_applied
from proxy.utils.errors import AuthenticationError, UpstreamConnectError, UpstreamReplyError
from proxy.utils.exact_json import JSON_DECODE_ERRORS, Json, decode_json, encode_json

LIST_PATH = "/models"
LIST_TIMEOUT_SECONDS = 2.5
"""Clients request the list at start-up, and wait for only a few seconds."""

_GLOB_SYNTAX = re.compile(r"[*?[]")


async def build_listing_reply(
    gateway: Gateway,
    route: Route,
    open_reply: Callable[[RelayTrace], AbstractAsyncContextManager[Reply]],
    trace: RelayTrace,
) -> Reply:
    """Relays a rejection of the key, since clients use this endpoint to test one."""
    owners, listing = _collect_named_models(gateway, route), None
    list_protocol = select_listing_protocol(trace.protocol, route.upstream.urls)
    with suppress(UpstreamConnectError, UpstreamReplyError, AuthenticationError, TimeoutError):
        async with (
            asyncio.timeout(LIST_TIMEOUT_SECONDS),
            open_reply(replace(trace, protocol=list_protocol)) as reply,
        ):
            body = await reply.read()
        fields = _decode_object(body) if reply.ok else {}
        if isinstance(fields.get("data"), list):
            listing = build_model_listing(trace.protocol, fields, owners)
        # Codex's own backend has another shape, with `models` in place of `data`.
        if reply.status == 401 or listing == fields or (not listing and "models" in fields):
            return reply
    trace.applied["models"] = "merged" if listing else "local"
    if not listing:
        known_models = {} if route.upstream.model else gateway.model_lists.get_models(route)
        listing = build_model_listing(trace.protocol, {}, dict.fromkeys(known_models, route.name) | owners)
    headers = {"Content-Type": "application/json", "x-gearbox-applied": format_applied(trace.applied)}
    return Reply(200, CIMultiDict(headers), encode_json(listing))


def _decode_object(body: bytes) -> Json:
    with suppress(*JSON_DECODE_ERRORS):
        if isinstance(fields := decode_json(body), dict):
            return fields
    return {}


def _collect_named_models(gateway: Gateway, base_route: Route) -> dict[str, str]:
    """Returns route names by model ID. `match` does not apply under `/r/NAME`, which lists only its own."""
    routes = gateway.config.routes.values() if base_route.name == "default" else [base_route]
    owners: dict[str, str] = {}
    for route in routes:
        names = [route.upstream.model or "", *route.options.match, *route.options.models]
        if not route.upstream.model:
            names += filter(route.matches, gateway.model_lists.get_models(route))
        for name in filter(_is_model_id, names):
            owners.setdefault(name, route.name)
    return owners


def _is_model_id(name: str) -> bool:
    return bool(name) and not _GLOB_SYNTAX.search(name)
