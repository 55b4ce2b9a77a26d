"""Serves the dashboard's static files."""

import asyncio
from functools import cache
from pathlib import Path

from aiohttp import web

from proxy.server.app_keys import ACCESS_CONTROL
from proxy.utils.errors import NotFoundError

routes = web.RouteTableDef()

# Not from `mimetypes`: the Windows registry may map .js to text/plain, which browsers do not execute.
_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",  # The URL may contain the token.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@routes.get("/")
@routes.get("/gearbox/static/{name}")
async def get_static_file(request: web.Request) -> web.Response:
    name, files = request.match_info.get("name", "index.html"), await asyncio.to_thread(_read_static_files)
    if name not in files:
        raise NotFoundError("The dashboard has no such file")
    content_type = _CONTENT_TYPES[Path(name).suffix]
    # With 401, the page shows the sign-in form.
    status = 401 if name == "index.html" and not request.app[ACCESS_CONTROL].is_owner(request) else 200
    return web.Response(
        status=status, body=files[name], content_type=content_type, charset="utf-8", headers=_HEADERS
    )


@cache
def _read_static_files() -> dict[str, bytes]:
    directory = Path(__file__).with_name("static")
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.suffix in _CONTENT_TYPES}
