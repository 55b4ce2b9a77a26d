"""Caches the model lists of the upstreams that requests use, and refreshes them in the background."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog
from multidict import CIMultiDict

from proxy.gateway.client_request import ClientRequest
from proxy.gateway.context import RequestContext
from proxy.gateway.key_pools import KeyPools
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.providers.api_keys import ApiKey
from proxy.providers.catalogue import Model
from proxy.providers.model_list import parse_model_list
from proxy.providers.transport import HttpRequest, Transport, is_loopback
from proxy.sessions.state import StateKey
from proxy.sessions.state_keys import EFFORTS
from proxy.utils.atomic_file import write_atomically
from proxy.utils.errors import GearboxError

log = structlog.get_logger()

CACHE_FILE = "model-lists.json"
REFRESH_SECONDS = 6 * 3600
RETRY_SECONDS = 300
"""Also the refresh interval of a local server, which may be restarted with another model."""
FETCH_TIMEOUT_SECONDS = 20

LISTED_MODELS = StateKey("gearbox.listed_models", Model)
"""The model's list entry when the conversation began, by target key."""


class ModelLists:
    def __init__(self, transport: Transport, key_pools: KeyPools, data_dir: Path) -> None:
        self._key_pools = key_pools
        self._transport = transport
        self._cache_file = data_dir / CACHE_FILE
        self._lists: dict[str, dict[str, Model]] = {}
        """By base URL, then by model ID."""
        with suppress(OSError, ValueError):
            self._lists = msgspec.json.decode(self._cache_file.read_bytes(), type=dict[str, dict[str, Model]])
        self._next_refresh: dict[str, float] = {}
        self._stale_routes: dict[str, Route] = {}
        self._task: asyncio.Task[None] | None = None

    def get_models(self, route: Route) -> Mapping[str, Model]:
        """The cached list by model ID, which may be empty. It never contacts the upstream."""
        return self._lists.get(route.upstream.url, {})

    def mark_used(self, route: Route) -> None:
        """Gives the upstream of `route` its cached list, and queues a refresh if that list is stale."""
        upstream = route.upstream
        if upstream.provider.has_model_list:
            upstream.listed_models = self.get_models(route)
            if self._next_refresh.get(upstream.url, 0) <= time.monotonic():
                self._next_refresh[upstream.url] = time.monotonic() + RETRY_SECONDS
                self._stale_routes[upstream.url] = route

    def start_refresh(self) -> None:
        if self._stale_routes and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self.refresh_lists())

    async def wait_for_list(self, route: Route) -> None:
        """Waits for a pending refresh, which may supply a model's price."""
        self.mark_used(route)
        self.start_refresh()
        if self._task and route.upstream.provider.has_model_list:
            await asyncio.wait([self._task])
            self.mark_used(route)

    async def refresh_lists(self) -> None:
        """A list that cannot be fetched keeps its cached value."""
        while self._stale_routes:
            url, route = self._stale_routes.popitem()
            try:
                route.upstream.listed_models = self._lists[url] = await self._fetch_models(route)
                if not is_loopback(route.upstream.origin.host or ""):
                    self._next_refresh[url] = time.monotonic() + REFRESH_SECONDS
                await asyncio.to_thread(write_atomically, self._cache_file, msgspec.json.encode(self._lists))
            except (GearboxError, OSError, ValueError, RecursionError) as error:
                log.debug("a model list was not refreshed", route=route.name, error=type(error).__name__)

    async def _fetch_models(self, route: Route) -> dict[str, Model]:
        """The request has the route's own credentials, and never a client's."""
        client_request = ClientRequest(route, CIMultiDict())
        url = route.upstream.build_url("chat", "/models", client_request.build_query(route))

        async def send_request(key: ApiKey | None) -> Reply:
            request = HttpRequest("GET", url, client_request.build_headers(route, "chat", key), [])
            response = await self._transport.send(request)
            try:
                reply = Reply(response.status, CIMultiDict(response.headers), response.iter_chunks())
                await reply.read()
                return reply
            finally:
                response.release()

        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
            body = await (await self._key_pools.send_with_keys(route.upstream, send_request)).read()
        return await asyncio.to_thread(parse_model_list, body)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


def pin_listed_model(context: RequestContext, route: Route, target_key: str) -> Model | None:
    """A conversation keeps the entry that it began with, since a refreshed one could change its prompt."""
    if not route.upstream.provider.has_model_list:
        return None
    pinned_models = context.session.get_state(LISTED_MODELS)
    prefix = context.session.statistics.prefix
    is_new_target = (
        context.selection.move
        and target_key not in context.session.get_state(EFFORTS)
        and not (prefix and prefix.target == target_key)
    )
    if not (context.first_sight or is_new_target):
        return pinned_models.get(target_key)
    model = route.upstream.listed_models.get(route.upstream.model or context.view.model)
    if model and context.view.purpose.accepts_new_edits:
        pinned_models[target_key] = model
    return model
