"""The text of `gearbox statusline`. A client runs it after every message, so it has only fast imports."""

import json
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from proxy.config import paths

_TIMEOUT_SECONDS = 1
_RECORD_LIMIT = 20


def print_status_line(session_id: str | None, port: int | None, data_directory: Path | None) -> None:
    """Reports a failure in the line, because a client hides the output of a command that fails."""
    line = "Gearbox is not running"
    try:
        line = _build_line(_find_server_url(port, data_directory), session_id or _read_session_id())
    except ConnectionRefusedError, FileNotFoundError:
        pass
    except OSError, HTTPException, ValueError, LookupError, TypeError:
        line = "Gearbox does not respond"
    # A model's name is untrusted text, which may contain terminal control characters.
    print(line.encode("unicode_escape").decode())


def _find_server_url(port: int | None, data_directory: Path | None) -> str:
    address_file = paths.get_data_directory(data_directory) / paths.ADDRESS_FILE
    if port and not address_file.exists():
        return paths.find_base_url("127.0.0.1", port)
    url = address_file.read_text(encoding="utf-8").strip()
    return paths.find_base_url("127.0.0.1", port) if port and urlsplit(url).port != port else url


def format_status_line(session: dict[str, Any], model: str | None) -> str:
    """`session` is a `SessionState`. An unknown value is omitted, and a partial total is marked."""
    metrics = session["metrics"]
    parts = [model or "Gearbox", f"gear {session['gear']}"]
    if (cost := metrics["cost"]) is not None:
        parts.append(f"${cost:.{2 if cost >= 1 else 4}f}{' (partial)' if metrics['unpriced_calls'] else ''}")
    elif metrics["model_calls"]:
        parts.append("cost unknown")
    if (cached := metrics["cached_tokens"]) is not None and (
        total := cached + (metrics["fresh_tokens"] or 0)
    ):
        parts.append(
            f"cache {cached / total:.0%}{' (partial)' if metrics['calls_without_cached_tokens'] else ''}"
        )
    return " | ".join(parts)


def _read_session_id() -> str | None:
    if sys.stdin and not sys.stdin.isatty():
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(sys.stdin.buffer.read())["session_id"] or "")
    return None


def _build_line(url: str, session_id: str | None) -> str:
    if session_id:
        session = _get_json(url, f"sessions/{quote(session_id, safe='', errors='replace')}")
    else:
        sessions = _get_json(url, f"sessions?limit={_RECORD_LIMIT}")
        session = next((item for item in sessions if item["updated"] and not item["parent"]), None)
        if not session:
            return "Gearbox | no session yet"
    records = _get_json(url, f"requests?session={quote(session['id'], safe='')}&limit={_RECORD_LIMIT}")
    # After a fallback, only the record names the model that answered.
    models = (
        record["model"]
        for record in records
        if (record["purpose"], record["outcome"], record["answered_by"]) == ("main", "ok", "model")
    )
    return format_status_line(session, next(models, None))


def _get_json(url: str, path: str) -> Any:
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=_TIMEOUT_SECONDS)) as connection:
        connection.request("GET", f"{parts.path}/gearbox/api/{path}")
        return json.load(connection.getresponse())
