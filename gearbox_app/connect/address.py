"""Parses and compares the base URLs at which a client reaches Gearbox."""

import re
from urllib.parse import urlsplit

from gearbox_app.config_editor.files import SettingsError

_TOKEN_SEGMENT = re.compile(r"/t/[^/]+")


def parse_base_url(url: str) -> str:
    base_url = url.strip().rstrip("/").removesuffix("/v1")
    is_plain = base_url.isascii() and base_url.isprintable() and re.fullmatch(r"https?://[^\s?#@]+", base_url)
    if not is_plain or not _normalize_address(base_url) or "/r/" in base_url:
        raise SettingsError("--url must look like http://HOST:PORT or http://HOST:PORT/t/TOKEN")
    return base_url


def get_relative_path(url: str, base_url: str) -> str | None:
    """Returns the part of `url` after `base_url`, ignoring tokens, or None if `url` is not below it."""
    address, base_address = _normalize_address(url), _normalize_address(base_url)
    if address and base_address and f"{address}/".startswith(f"{base_address}/"):
        return address.removeprefix(base_address)
    return None


def get_route_name(relative_path: str) -> str | None:
    return relative_path.split("/")[2] if relative_path.startswith("/r/") else None


def find_token_segment(url: str) -> str | None:
    match = _TOKEN_SEGMENT.search(url)
    return match[0] if match else None


def redact_token(url: str) -> str:
    return _TOKEN_SEGMENT.sub("/t/TOKEN", url)


def _normalize_address(url: str) -> str | None:
    """Returns `HOST:PORT/PATH` without the token, or None if `url` is invalid."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    host = "127.0.0.1" if parts.hostname in ("localhost", "::1") else parts.hostname
    return f"{host}:{port}{_TOKEN_SEGMENT.sub('', parts.path, count=1).rstrip('/')}" if host else None
