"""Checks whether a base URL in a client's settings reaches the intended route of this Gearbox."""

from urllib.parse import urlsplit

from gearbox_app.connect import address
from gearbox_app.connect.connector import RouteUrls
from gearbox_app.connect.journal import Journal
from gearbox_app.connect.routes import has_name_conflict


def check_client_url(
    client_name: str, url: str, base_url: str, route_urls: RouteUrls | None, journal: Journal
) -> tuple[str, str] | tuple[None, None]:
    """Returns the error message and its fix, or two Nones if `url` is correct."""
    token_segment, command = address.find_token_segment(base_url), f"gearbox connect {client_name}"
    fix = (
        f"Run `{command} --url URL` with the base URL that serve prints"
        if token_segment
        else f"Run `{command} --port {urlsplit(base_url).port}`"
    )
    if (path := address.get_relative_path(url, base_url)) is None:
        return "it does not use this Gearbox", fix
    if token_segment not in (None, address.find_token_segment(url)):
        return "its token is missing or out of date", fix
    if route_urls is not None and (route := address.get_route_name(path)):
        fix = f"Run `{command}` with the server's --config"
        if route not in route_urls:
            return f"Gearbox has no route {route!r}", fix
        if has_name_conflict(journal.routes, route, route_urls[route]):
            return f"route {route!r} now has another upstream, which would receive the client's key", fix
    return None, None
