"""Selects the route for a client, and decides whether the client's credentials may go there."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from yarl import URL

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect import address
from gearbox_app.connect.launcher import ClientProvider, Endpoint, Launcher, UnknownProviderError
from gearbox_app.connect.routes import find_catalogue_provider
from proxy.config.errors import format_unknown_route
from proxy.config.schema import UpstreamOptions
from proxy.pipeline.route import Route
from proxy.providers.credentials import KEY_ORIGIN_HEADER


class RouteSelection(NamedTuple):
    route: Route
    """The route that the client's base URL names."""
    provider: ClientProvider | None
    """The client's own provider, if it is known."""
    keeps_credentials: bool
    is_temporary: bool = False
    provider_route: Route | None = None
    """A route to `provider`, which may not be in the config."""


def select_route(
    launcher: Launcher,
    routes: Mapping[str, Route],
    server_urls: Sequence[str],
    route_name: str | None,
    model: str | None,
) -> RouteSelection:
    """`route_name` and `model` are the user's options."""
    default = routes["default"]
    if route_name and route_name not in routes:
        raise SettingsError(format_unknown_route(route_name, routes))
    if route_name:
        route = routes.get(route_name)
    elif default.options.upstream != UpstreamOptions():
        route = default
    else:
        route = find_matching_route(routes, model)
    try:
        provider = launcher.find_provider(model)
        connected_route = _find_connected_route(provider, routes, server_urls)
        provider_route = connected_route or _build_provider_route(launcher.name, provider, default)
    except UnknownProviderError as error:
        if not route:
            raise SettingsError(
                f"Gearbox has no configured route, and cannot use {launcher.title}'s own provider: {error}. "
                "Set `routes.default.upstream` in Gearbox's config, or give --route"
            ) from None
        return RouteSelection(route, None, keeps_credentials=False)
    if not route or (connected_route and not route_name):
        route = provider_route
    is_same_origin = _list_origins(route) == _list_origins(provider_route)
    if connected_route and (key_origins := launcher.list_key_origins()):
        # The route may have been edited since `connect`.
        is_same_origin = str(route.upstream.origin) in key_origins
    keeps_credentials = is_same_origin and not route.has_own_key
    return RouteSelection(
        route, provider, keeps_credentials, route is not routes.get(route.name), provider_route
    )


def build_endpoint(
    selection: RouteSelection,
    routes: Mapping[str, Route],
    server_url: str,
    data_directory: Path,
    model: str | None,
) -> tuple[Endpoint, Route]:
    """Returns the endpoint, and the route that serves its model. `model` is the user's option."""
    route, provider, keeps_credentials = selection.route, selection.provider, selection.keeps_credentials
    if provider and provider.model and (keeps_credentials or not model):
        # The client's own syntax may prefix the model with the provider, which `provider.model` omits.
        model = provider.model if model else route.upstream.model or provider.model
    model = model or route.upstream.model
    requested_model = model or (provider.default_model if provider else None)
    target = (find_matching_route(routes, model) if route.name == "default" else None) or route
    limits = target.upstream.get_model(target.upstream.model or requested_model or "")
    endpoint = Endpoint(
        server_url,
        route.name,
        data_directory,
        provider if keeps_credentials else None,
        model,
        limits.context_window,
        limits.max_output,
        {KEY_ORIGIN_HEADER: str(route.upstream.origin)} if keeps_credentials else {},
        target.upstream,
    )
    return endpoint, target


def find_matching_route(routes: Mapping[str, Route], model: str | None) -> Route | None:
    return next((route for route in routes.values() if model and route.matches(model)), None)


def _list_origins(route: Route) -> set[URL]:
    return {URL(url).origin() for url in route.upstream.urls.values()}


def _find_connected_route(
    provider: ClientProvider, routes: Mapping[str, Route], server_urls: Sequence[str]
) -> Route | None:
    """Returns the route that the client's own settings name, if they already point at this Gearbox."""
    paths = (address.get_relative_path(provider.url, url) for url in server_urls)
    path = next((path for path in paths if path is not None), None)
    if path is None:
        return None
    name = address.get_route_name(path) or "default"
    if name not in routes:
        raise UnknownProviderError(f"its base URL names the route {name!r}, which is not in the config")
    return routes[name]


def _build_provider_route(client_name: str, provider: ClientProvider, default: Route) -> Route:
    if default.options.upstream == UpstreamOptions() and (
        default.upstream.urls.get(provider.protocol) == provider.url
    ):
        return default
    try:
        upstream = UpstreamOptions(
            provider=find_catalogue_provider(provider.url, provider.name),
            url=provider.url,
            protocols=[provider.protocol],
        )
    except ValidationError:
        # The URL is not quoted, because it may contain a key.
        raise UnknownProviderError("its base URL is not an HTTP URL without a password or a query") from None
    # The name depends on the URL, so a client never reaches another host through a name that it was given.
    digest = sha256(f"{upstream.url} {provider.protocol}".encode()).hexdigest()[:8]
    return default.derive_route(f"{client_name}-{digest}", upstream)
