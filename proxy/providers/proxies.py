"""Finds the outgoing proxy for a host in the environment, and connects through SOCKS proxies."""

import urllib.request
from functools import lru_cache
from typing import Any

import aiohttp
from yarl import URL

from proxy.providers.transport import is_loopback
from proxy.utils.errors import UpstreamConnectError

_SOCKS_SCHEMES = ("socks", "socks4", "socks4a", "socks5", "socks5h")
_DEFAULT_SOCKS_PORT = 1080


@lru_cache(maxsize=256)
def find_proxy(scheme: str, host: str, port: int | None) -> URL | None:
    """Raises `UpstreamConnectError` for an invalid proxy URL, since a direct connection would bypass it."""
    # aiohttp's `trust_env` would look this up on a thread for every request, and send .netrc passwords.
    if is_loopback(host) or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    proxies = urllib.request.getproxies()
    key = scheme if scheme in proxies else "all"
    if not (text := proxies.get(key)):
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        proxy = URL()
    if not proxy.host or proxy.scheme not in ("http", "https", *_SOCKS_SCHEMES):
        raise UpstreamConnectError(f"${key.upper()}_PROXY is not an HTTP or SOCKS proxy URL (502)")
    return proxy


def is_socks_proxy(proxy: URL) -> bool:
    return proxy.scheme in _SOCKS_SCHEMES


def create_socks_connector(proxy: URL, **options: Any) -> aiohttp.TCPConnector:
    """The proxy resolves host names, except with `socks4`, whose requests carry only addresses."""
    import aiohttp_socks

    class SocksConnector(aiohttp_socks.ProxyConnector):
        async def connect(self, *arguments: Any, **keywords: Any) -> aiohttp.connector.Connection:
            try:
                return await super().connect(*arguments, **keywords)
            except (
                aiohttp_socks.ProxyError,
                aiohttp_socks.ProxyConnectionError,
                aiohttp_socks.ProxyTimeoutError,
                EOFError,
            ) as error:
                raise SocksProxyError(f"the SOCKS proxy failed: {error}") from None

    is_version_4 = proxy.scheme.startswith("socks4")
    return SocksConnector(
        proxy_type=aiohttp_socks.ProxyType.SOCKS4 if is_version_4 else aiohttp_socks.ProxyType.SOCKS5,
        host=proxy.host or "",
        port=proxy.port or _DEFAULT_SOCKS_PORT,
        username=proxy.user,
        password=proxy.password,
        rdns=proxy.scheme != "socks4",
        **options,
    )


class SocksProxyError(aiohttp.ClientError):
    """The message contains no credentials."""
