"""Finds the running server and calls its management API."""

import json
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from gearbox_app.api_models import DeletedSessions, ErrorResponse, Health, SessionState
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect import address
from proxy.config.paths import ADDRESS_FILE, build_local_url
from proxy.records.stats import Stats

TIMEOUT_SECONDS = 10


class ApiClientError(Exception):
    """The message is one line with the cause and the fix. It never contains the token."""


class ServerNotRunningError(ApiClientError):
    """The connection was refused."""


def find_server_url(url: str | None, port: int | None, data_dir: Path, config_file: Path) -> str:
    """Returns `url`, else the address in `data_dir`, else the address from `port` or the config."""
    if url:
        try:
            return address.parse_base_url(url)
        except SettingsError as error:
            raise ApiClientError(error) from None
    with suppress(OSError, ValueError, SettingsError):
        last_url = address.parse_base_url((data_dir / ADDRESS_FILE).read_text(encoding="utf-8-sig"))
        if port in (None, urlsplit(last_url).port):
            return last_url
    if port:
        return build_local_url("127.0.0.1", port)
    # These imports are deferred, because loading the stages takes longer than the rest of a command.
    from proxy.config.errors import ConfigError
    from proxy.config.loader import load_config
    from proxy.pipeline.stage import load_installed_stages

    try:
        listen = load_config(config_file, load_installed_stages()).listen
    except ConfigError as error:
        raise ApiClientError(f"{error.problems[0]} (or give --port, and the config is not read)") from None
    return build_local_url(listen.host, listen.port)


def _build_session_path(session_id: str) -> str:
    return f"sessions/{quote(session_id, safe='', errors='replace')}"


class ApiClient:
    """A method that returns a tuple returns the decoded body and the raw JSON value, for `--json`."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url

    def get_health(self) -> Health:
        return self._request_json("health", Health)[0]

    def list_sessions(self, limit: int, search_text: str = "") -> tuple[list[SessionState], object]:
        query = urlencode({"limit": limit, "q": search_text}, errors="replace")
        return self._request_json(f"sessions?{query}", list[SessionState])

    def delete_session(self, session_id: str) -> tuple[DeletedSessions, object]:
        return self._request_json(_build_session_path(session_id), DeletedSessions, "DELETE")

    def find_latest_session_id(self) -> str:
        """Skips subagents, which are often active later than the session that the user works in."""
        for session in self.list_sessions(1000)[0]:
            if session.updated and not session.parent:
                return session.id
        raise ApiClientError(
            "There is no session yet; send a request through Gearbox first, or give --session"
        )

    def update_session(
        self, session_id: str, changes: Mapping[str, str | None]
    ) -> tuple[SessionState, object]:
        """Only reads the session if `changes` is empty."""
        method = "PATCH" if changes else "GET"
        return self._request_json(_build_session_path(session_id), SessionState, method, changes or None)

    def get_stats(self, hours: float, since: str | None = None) -> tuple[Stats, object]:
        query = {"hours": hours} | ({} if since is None else {"since": since})
        return self._request_json(f"stats?{urlencode(query, errors='replace')}", Stats)

    def _request_json[T](
        self, path: str, body_type: type[T], method: str = "GET", payload: object = None
    ) -> tuple[T, object]:
        url = address.redact_token(self._base_url)
        try:
            status, body = self._send_request(method, path, payload)
            if status == 200:
                return msgspec.json.decode(body, type=body_type), msgspec.json.decode(body)
            raise ApiClientError(f"{url}: {msgspec.json.decode(body, type=ErrorResponse).error.message}")
        except HTTPException, ValueError, msgspec.DecodeError:
            raise ApiClientError(f"The server at {url} is not Gearbox; give --port or --url") from None
        except ConnectionRefusedError:
            raise ServerNotRunningError(
                f"No Gearbox is running at {url}; start `gearbox serve`, or give --port or --url"
            ) from None
        except OSError as error:
            raise ApiClientError(f"No Gearbox responds at {url}: {error.strerror or error}") from None

    def _send_request(self, method: str, path: str, payload: object) -> tuple[int, bytes]:
        """Uses `http.client`, which ignores HTTP_PROXY and redirects, so the token reaches no other host."""
        parts, headers = urlsplit(self._base_url), {"Content-Type": "application/json"}
        token = os.environ.get("GEARBOX_TOKEN", "").strip()
        if token and not address.find_token_segment(self._base_url):
            headers["x-gearbox-token"] = token
        body = None if payload is None else json.dumps(payload)
        connection_type = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(connection_type(parts.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, f"{parts.path}/gearbox/api/{path}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()
