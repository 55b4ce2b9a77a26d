"""Access control: checks the Host and Origin headers, the token, and the OS user of a loopback client."""

import ipaddress
import os
import re
import secrets
import socket
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

from aiohttp import web

from proxy.config.paths import get_environment_token
from proxy.gateway.live_config import LiveConfig
from proxy.providers.transport import is_loopback
from proxy.server import paths
from proxy.server.peer import get_peer_uid, is_peer_lookup_available
from proxy.utils.errors import AuthenticationError, ForbiddenError

HEALTH_PATH = "/gearbox/api/health"
TOKEN_FILE = "token"

_TOKEN_REQUIRED = "Gearbox needs its token: use the base URL that it printed at start"
_OTHER_USER = (
    "Gearbox needs its token, since this connection is not from the OS user that runs it: "
    f"add /t/TOKEN to the base URL. The token is in the file `{TOKEN_FILE}` in the server's data directory"
)
_SIGN_IN_REQUIRED = (
    "This action needs Gearbox's token: run `gearbox open`, or send the header x-gearbox-token with "
    f"$GEARBOX_TOKEN or the content of the file `{TOKEN_FILE}` in the server's data directory"
)
_STATIC_PATH = re.compile(r"(/t/[^/]+)?/(gearbox/static/[\w.-]+)?")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")


class AccessControl:
    def __init__(
        self,
        config: LiveConfig,
        token: str | None,
        *,
        is_public: bool = False,
        exempts_owner: bool = False,
    ) -> None:
        """`is_public`: the server is bound beyond loopback.

        With `exempts_owner`, or without a `token`, root and the server's own OS user need no token.
        """
        self._config = config
        self._token = token
        self._is_public = is_public
        self.required_token = None if exempts_owner else token
        """The token, if every client has to send it."""
        self._is_owner_by_connection: WeakKeyDictionary[object, bool] = WeakKeyDictionary()

    def check(self, request: web.Request) -> None:
        headers = request.headers
        host = headers.get("Host", "").lower()
        if not self._is_allowed_host(host):
            raise ForbiddenError(
                "Gearbox does not accept this Host header; add the host name to `listen.names` to allow it"
            )
        origin = headers.get("Origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise ForbiddenError("Gearbox rejects requests from web pages of another origin")
        # A page can make a browser send a GET with no Origin. Following a link to the dashboard is harmless.
        if headers.get("Sec-Fetch-Site", "none") not in (
            "none",
            "same-origin",
        ) and not _is_dashboard_navigation(request):
            raise ForbiddenError("Gearbox rejects requests from web pages of another origin")
        if not self.is_owner(request) and request.path != HEALTH_PATH and not _is_static_file(request):
            raise AuthenticationError(_TOKEN_REQUIRED if self.required_token else _OTHER_USER)

    def is_owner(self, request: web.Request) -> bool:
        if not self.required_token and self._is_owner_connection(request):
            return True
        return self.has_token(request)

    def require_token(self, request: web.Request) -> None:
        """Raises `AuthenticationError` without the token, even for the server's own OS user.

        An agent's shell runs as that user, and must not redirect or read requests with one HTTP call.
        """
        if not self.has_token(request):
            raise AuthenticationError(_SIGN_IN_REQUIRED)

    def has_token(self, request: web.Request) -> bool:
        if not self._token:
            return False
        client_token = paths.parse_path(request.rel_url.raw_path).token or request.headers.get(
            "x-gearbox-token", ""
        )
        return secrets.compare_digest(
            client_token.encode(errors="replace"), self._token.encode(errors="replace")
        )

    def _is_owner_connection(self, request: web.Request) -> bool:
        if sys.platform != "linux":
            return True
        connection = request.task  # aiohttp runs one task for each connection
        if connection not in self._is_owner_by_connection:
            peer, local = request.get_extra_info("peername"), request.get_extra_info("sockname")
            uid = get_peer_uid(peer, local) if peer and local else None
            self._is_owner_by_connection[connection] = uid in (0, os.geteuid())
        return self._is_owner_by_connection[connection]

    def _is_allowed_host(self, host: str) -> bool:
        name, is_loopback_host, is_private_host = _classify_host(host)
        return (
            is_loopback_host
            or (is_private_host and self._is_public)
            or name in map(str.lower, self._config.current.listen.names)
        )


def create_access_control(config: LiveConfig, host: str, data_dir: Path) -> AccessControl:
    """For a server bound to `host`. Raises `OSError` if a required token cannot be stored."""
    is_public = not is_loopback(host)
    if token := get_environment_token():
        return AccessControl(config, token, is_public=is_public)
    if is_public or (sys.platform == "linux" and not is_peer_lookup_available()):
        return AccessControl(config, _load_or_create_token(data_dir), is_public=is_public)
    with suppress(OSError):  # The owner needs no token, so a read-only `data_dir` only excludes other users.
        token = _load_or_create_token(data_dir)
    return AccessControl(config, token, exempts_owner=True)


def _load_or_create_token(data_dir: Path) -> str:
    file = data_dir / TOKEN_FILE
    if not file.exists() or not file.read_text(errors="replace").strip():
        file.touch(mode=0o600)
        file.write_text(secrets.token_urlsafe(24))
    return file.read_text(errors="replace").strip()


@lru_cache(maxsize=64)
def _classify_host(host: str) -> tuple[str, bool, bool]:
    """The name in a Host header, whether it is loopback, and whether it is outside public DNS."""
    match = _HOST.fullmatch(host)
    if not match:
        return "", False, False
    name = match[1] or match[2]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return (
            name,
            is_loopback(name),
            "." not in name or name in ("host.docker.internal", socket.gethostname().lower()),
        )
    return name, is_loopback(name), True


def _is_static_file(request: web.Request) -> bool:
    """The dashboard's files contain no user data, and the sign-in page needs them."""
    return request.method == "GET" and bool(_STATIC_PATH.fullmatch(request.rel_url.raw_path))


def _is_dashboard_navigation(request: web.Request) -> bool:
    is_page = re.fullmatch(r"(/t/[^/]+)?/?", request.rel_url.raw_path)
    return bool(is_page) and request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
