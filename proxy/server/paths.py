"""Parses a request's path into its token, its route name and the upstream path."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web

from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.registry import find_endpoint_protocol, infer_path_protocol

TOKEN_PREFIX = "/{token:(?:t/[^/]+/)?}"
"""In aiohttp's patterns: `/`, or `/t/TOKEN/`."""

# Clients add `/v1` to a base URL that may already end in it.
_PATH = re.compile(r"(?:/t/([^/]+))?(?:/r/([^/]+))?(/anthropic(?![^/]))?(?:/v1(?![^/]))*(.*)", re.DOTALL)


class RequestPath(NamedTuple):
    token: str | None
    route: str
    path: str
    """The path after the base URL, still percent-encoded."""
    endpoint: ProtocolAdapter | None
    """The protocol, if the path is a model endpoint."""
    has_anthropic_prefix: bool


@lru_cache(maxsize=64)
def parse_path(raw_path: str) -> RequestPath:
    match = _PATH.fullmatch(re.sub("//+", "/", raw_path))
    assert match
    token, route, anthropic_prefix, path = match.groups()
    endpoint = find_endpoint_protocol(path)
    return RequestPath(
        token and unquote(token), unquote(route or "default"), path, endpoint, bool(anthropic_prefix)
    )


def detect_protocol(request: web.Request) -> ProtocolAdapter:
    """The client's protocol, inferred from the path and the headers."""
    parsed_path = parse_path(request.rel_url.raw_path)
    return infer_path_protocol(
        parsed_path.path, parsed_path.has_anthropic_prefix or "anthropic-version" in request.headers
    )
