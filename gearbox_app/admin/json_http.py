"""Request parsing and JSON responses for the management API."""

import msgspec
from aiohttp import web

from proxy.config.errors import format_unknown_route
from proxy.server.app_keys import GATEWAY
from proxy.server.bodies import read_body
from proxy.utils.errors import NotFoundError, RequestError

MAX_PAGE_SIZE = 1000


def build_json_response(value: object, status: int = 200) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return web.Response(
        status=status, body=msgspec.json.encode(value), content_type="application/json", headers=headers
    )


async def read_json_body[T](request: web.Request, body_type: type[T]) -> T:
    try:
        return msgspec.json.decode(bytes(await read_body(request)), type=body_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RequestError(f"The request body is not valid: {error}") from None


def get_route_name(request: web.Request) -> str:
    """Returns the `route` path parameter, or raises `NotFoundError` if the config has no such route."""
    name, routes = request.match_info["route"], request.app[GATEWAY].config.routes
    if name not in routes:
        raise NotFoundError(format_unknown_route(name, routes))
    return name


def get_page_size(request: web.Request) -> int:
    return min(int(get_query_number(request, "limit", 100)), MAX_PAGE_SIZE)


def get_query_number(request: web.Request, name: str, default: float = 0) -> float:
    try:
        number = float(request.query.get(name, default))
    except ValueError:
        number = -1
    if not 0 <= number < 2**53:
        raise RequestError(f"`{name}` must be a number, 0 or more")
    return number
