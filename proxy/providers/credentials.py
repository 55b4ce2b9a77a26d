"""Selects the headers, query parameters and API key that an upstream receives."""

import re
from functools import lru_cache
from hashlib import sha256

from multidict import CIMultiDict, MultiMapping

from proxy.messages.quirks import ProtocolName
from proxy.protocols.registry import PROTOCOLS
from proxy.providers import azure
from proxy.providers.upstream import Upstream

PLACEHOLDER_KEY = "gearbox-placeholder-key"
"""A client sends this key to declare that none of its credentials is meant for the upstream."""
KEY_ORIGIN_HEADER = "x-gearbox-key-origin"
"""Names the only origin that may receive the client's credentials, even after its route is edited."""
KEY_DIGEST_HEADER = "x-gearbox-key-digest"
"""Identifies the start of the only keys that are meant for that origin. See `format_key_digest`."""

_HOP_BY_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# Bodies arrive decoded. Cookies and the referrer are meant for this machine, and may contain the token.
_LOCAL_REQUEST_HEADERS = _HOP_BY_HOP_HEADERS | {
    "host",
    "content-length",
    "content-encoding",
    "expect",
    "cookie",
    "origin",
    "referer",
}
_WITHHELD_REPLY_HEADERS = _HOP_BY_HOP_HEADERS | {
    "access-control-allow-origin",
    "set-cookie",
    "alt-svc",
    "strict-transport-security",
}
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SECRET_NAME = re.compile(r"key|token|auth|secret|credential|password|signature|account|^openai-(org|proj)")
_MIN_SECRET_LENGTH = 8


def get_client_key(headers: MultiMapping[str]) -> str | None:
    for name in KEY_HEADERS:
        if words := headers.get(name, "").split():
            return words[-1]
    return None


def format_key_digest(key_prefix: str) -> str:
    return f"{len(key_prefix)}-{sha256(key_prefix.encode(errors='replace')).hexdigest()[:16]}"


def matches_key_digest(key: str, digest: str) -> bool:
    length = re.match(r"[0-9]{1,5}", digest)
    return length is not None and format_key_digest(key[: int(length[0])]) == digest


def remove_unmatched_keys(headers: MultiMapping[str], digest: str) -> CIMultiDict[str]:
    """A client may send two keys for different hosts, such as a sign-in token and a key from the shell."""
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if name.lower() not in KEY_HEADERS or matches_key_digest("".join(value.split()[-1:]), digest)
    )


def build_request_headers(
    client_headers: MultiMapping[str],
    upstream: Upstream,
    protocol: ProtocolName,
    upstream_key: str | None,
    *,
    is_trusted: bool,
    is_translated: bool,
) -> CIMultiDict[str]:
    """`is_trusted` means that the client's credentials are meant for the origin of `upstream`."""
    headers = CIMultiDict(client_headers)
    extra_headers = upstream.extras.build_headers()
    has_own_key = upstream_key or not extra_headers.keys().isdisjoint(KEY_HEADERS)
    keeps_key = not (has_own_key or is_translated)
    for name in _list_withheld_headers(tuple(headers), is_trusted, keeps_key, upstream.withheld_headers):
        headers.popall(name, None)
    moves_client_key = is_trusted and not has_own_key and (is_translated or upstream.is_azure)
    if key := upstream_key or (moves_client_key and get_client_key(client_headers)):
        headers.update(_build_auth_headers(key, upstream, protocol, "api-key" in client_headers))
    # A compressed stream arrives in bursts, and would have to be decoded to read its usage.
    headers["Accept-Encoding"] = "identity"
    if is_translated:
        for name in ("anthropic-beta", "anthropic-version", "openai-beta"):
            headers.popall(name, None)
        headers.update(PROTOCOLS[protocol].version_headers)
    if "anthropic-beta" in extra_headers:  # The client's body may depend on its own beta features.
        betas = *headers.getall("anthropic-beta", ()), extra_headers["anthropic-beta"]
        extra_headers["anthropic-beta"] = ",".join(betas)
    headers.update(extra_headers)
    return headers


def _build_auth_headers(
    key: str, upstream: Upstream, protocol: ProtocolName, is_azure_client: bool
) -> dict[str, str]:
    if upstream.is_azure:
        return azure.build_auth_headers(key)
    headers = PROTOCOLS[protocol].build_auth_headers(key, upstream.provider.name)
    # A gateway in front of Azure has a host name of its own, and may read either header.
    may_be_azure = is_azure_client or azure.VERSION_PARAMETER in upstream.extras.query
    return headers | azure.build_auth_headers(key) if may_be_azure or upstream.has_azure_path else headers


def remove_secret_parameters(query: str) -> str:
    return "&".join(pair for pair in query.split("&") if not _SECRET_NAME.search(pair.lower()))


def redact_keys(body: bytes, *keys: str | None) -> bytes:
    """Masks each key with text of the same length, so that Content-Length stays correct."""
    for key in sorted(filter(None, keys), key=len, reverse=True):  # One key may contain another.
        if len(key) >= _MIN_SECRET_LENGTH:
            secret = key.encode(errors="replace")
            body = body.replace(secret, b"*" * len(secret))
    return body


@lru_cache(maxsize=64)
def _list_withheld_headers(
    names: tuple[str, ...], is_trusted: bool, keeps_key: bool, private_headers: tuple[str, ...]
) -> list[str]:
    return [
        name
        for name in map(str.lower, names)
        if name in _LOCAL_REQUEST_HEADERS
        or name.startswith("x-gearbox-")
        or name in private_headers
        or (name in KEY_HEADERS and not keeps_key)
        or (not is_trusted and _SECRET_NAME.search(name))
    ]


def filter_reply_headers(reply_headers: MultiMapping[str]) -> CIMultiDict[str]:
    """The provider's headers, without those that a client would apply to Gearbox's own origin."""
    headers = CIMultiDict(reply_headers)
    for name in _WITHHELD_REPLY_HEADERS:
        headers.popall(name, None)
    if headers.popall("Content-Encoding", None):  # aiohttp has decoded the body
        headers.popall("Content-Length", None)
    return headers
