"""The HTTP client: pooled connections, no total timeout, and one retry on a stale socket."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from multidict import MultiMapping
from yarl import URL

from proxy.providers.proxies import SocksProxyError, create_socks_connector, find_proxy, is_socks_proxy
from proxy.providers.transport import HttpRequest, Transmission, is_loopback
from proxy.providers.watchdog import Watchdog
from proxy.utils.errors import UpstreamConnectError, UpstreamReplyError
from proxy.utils.time_slice import TimeSlice
from proxy.wire.serializer import Chunks

CONNECT_TIMEOUT_SECONDS = 20
READ_TIMEOUT_SECONDS = 15 * 60
"""DeepSeek may keep a request waiting for ten minutes."""
KEEPALIVE_TIMEOUT_SECONDS = 110
"""Long enough for an idle connection to outlast a tool call, but shorter than a typical NAT timeout."""

_RELEASE_DELAY_SECONDS = 1
# Up to this size, copying chunks together is cheaper than one more write to the socket.
_MAX_JOINED_BYTES = 2**17
_CHUNKS_PER_WRITE = 8


class _ChunkedPayload(aiohttp.Payload):
    """Writes the chunks without joining them, so that a long history is never copied."""

    _autoclose = True

    def __init__(
        self, chunks: Chunks, used_connections: WeakSet[object], transmissions: list[Transmission]
    ) -> None:
        super().__init__(chunks, content_type="application/json")
        self._size: int = sum(map(len, chunks))
        self._used_connections = used_connections
        self._transmissions = transmissions
        self.is_new_connection = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        connection = writer.protocol  # type: ignore[attr-defined]
        self.is_new_connection = connection not in self._used_connections
        self._used_connections.add(connection)
        self._transmissions[-1].was_written = True
        if self._size <= _MAX_JOINED_BYTES:
            await writer.write(b"".join(self._value))
            return
        await writer.write(self._value[0])  # with the headers
        time_slice = TimeSlice()
        for start in range(1, len(self._value), _CHUNKS_PER_WRITE):
            if not (transport := connection.transport) or transport.is_closing():
                raise ConnectionResetError
            transport.writelines(self._value[start : start + _CHUNKS_PER_WRITE])
            await writer.drain()
            await time_slice.yield_if_expired()  # `drain` does not yield to a fast provider

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)


class AiohttpResponse:
    def __init__(
        self, response: aiohttp.ClientResponse, watchdog: Watchdog, transmission: Transmission
    ) -> None:
        self.status = transmission.status = response.status
        self.headers: MultiMapping[str] = response.headers
        self._response = response
        self._watchdog = watchdog
        self._transmission = transmission
        response.content.on_eof(transmission.set_end)

    async def iter_chunks(self, transform: Callable[[bytes], bytes] = bytes) -> AsyncIterator[bytes]:
        content, reset_timer = self._response.content, self._watchdog.reset_timer
        reset_timer(on_timeout := partial(content.set_exception, TimeoutError()))
        try:
            with _detect_framing_errors(self._response):
                while chunk := transform(await content.readany()):
                    yield chunk
                    reset_timer(on_timeout)
        except (aiohttp.ClientError, HttpProcessingError, TimeoutError, RuntimeError) as error:
            # aiohttp raises RuntimeError if it has just closed the connection itself.
            raise UpstreamReplyError(f"The provider's reply was cut short ({type(error).__name__})") from None
        finally:
            self._watchdog.cancel_timer(on_timeout)

    def is_consumed(self) -> bool:
        return self._response.content.at_eof()

    def release(self, is_finished: bool = False) -> None:
        if not self._response.content.is_eof():
            self._transmission.set_end()
            if is_finished:
                # Some clients disconnect on the last event, just before the provider ends the body. The
                # delay keeps the connection reusable.
                asyncio.get_running_loop().call_later(_RELEASE_DELAY_SECONDS, self._response.release)
                return
        self._response.release()


class AiohttpTransport:
    requires_api_key = True

    def __init__(self) -> None:
        self._sessions: dict[tuple[URL | None, bool], aiohttp.ClientSession] = {}
        """By SOCKS proxy, and by whether connections are pooled."""
        self._watchdog = Watchdog(READ_TIMEOUT_SECONDS)
        self._used_connections: WeakSet[object] = WeakSet()

    async def send(self, request: HttpRequest) -> AiohttpResponse:
        method, url, chunks, transmissions = (
            request.method,
            request.url,
            request.chunks,
            request.transmissions,
        )
        proxy, socks_proxy = find_proxy(url.scheme, url.host or "", url.port), None
        if proxy and is_socks_proxy(proxy):
            proxy, socks_proxy = None, proxy
        transmissions.append(Transmission())
        body = _ChunkedPayload(chunks, self._used_connections, transmissions) if any(chunks) else None

        options: Any = {"headers": request.headers, "data": body, "proxy": proxy, "allow_redirects": False}
        timeout = asyncio.timeout(None)
        self._watchdog.reset_timer(on_timeout := partial(timeout.reschedule, 0))
        try:
            async with timeout:
                try:
                    response = await self._get_session(socks_proxy, is_pooled=True).request(
                        method, url, **options
                    )
                except aiohttp.ClientConnectionError as error:
                    if not _is_stale(error) or (body and body.is_new_connection):
                        raise
                    transmissions[-1].set_failure(error)
                    transmissions.append(Transmission())
                    response = await self._get_session(socks_proxy, is_pooled=False).request(
                        method, url, **options
                    )
            return AiohttpResponse(response, self._watchdog, transmissions[-1])
        except (aiohttp.ClientError, TimeoutError) as error:
            transmissions[-1].set_failure(error)
            raise UpstreamConnectError(_format_connect_error(url, error)) from None
        finally:
            transmissions[-1].set_end()
            self._watchdog.cancel_timer(on_timeout)

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    def _get_session(self, socks_proxy: URL | None, *, is_pooled: bool) -> aiohttp.ClientSession:
        if not (session := self._sessions.get((socks_proxy, is_pooled))):
            create_connector: Callable[..., aiohttp.TCPConnector] = (
                partial(create_socks_connector, socks_proxy) if socks_proxy else aiohttp.TCPConnector
            )
            options = {"keepalive_timeout": KEEPALIVE_TIMEOUT_SECONDS} if is_pooled else {"force_close": True}
            session = _create_session(create_connector(limit=0, **options))
            self._sessions[socks_proxy, is_pooled] = session
        return session


@contextmanager
def _detect_framing_errors(response: aiohttp.ClientResponse) -> Iterator[None]:
    """aiohttp closes the connection on a malformed chunk, but raises no error in the body's reader."""
    connection = response.connection.protocol if response.connection else None

    def propagate_error(_: object = None) -> None:
        if connection is not None and isinstance(error := connection.exception(), HttpProcessingError):
            response.content.set_exception(error)

    closed = connection.closed if connection is not None else None
    if closed is None:
        propagate_error()
        yield
        return
    # The future outlives this reply, and asyncio logs an exception that is never retrieved.
    closed.remove_done_callback(asyncio.Future.exception)
    closed.add_done_callback(asyncio.Future.exception)
    closed.add_done_callback(propagate_error)
    try:
        yield
    finally:
        closed.remove_done_callback(propagate_error)


def _create_session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=2**15,  # aiohttp restarts its parser for each buffered event within this many bytes
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding"),
    )


def _is_stale(error: aiohttp.ClientConnectionError) -> bool:
    """Whether the provider closed the socket before any byte of a reply."""
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)
    return not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ServerTimeoutError)


def _format_connect_error(url: URL, error: Exception) -> str:
    # The error's own text may contain a URL with a key, or a proxy's password.
    cause = error.os_error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
    if isinstance(error, SocksProxyError):
        cause = str(error)
    message = f"Gearbox could not reach {url.origin()} (502): {cause or type(error).__name__}"
    if is_loopback(url.host or "") and _is_in_container():
        message += ". Inside a container that address is the container; the host is host.docker.internal"
    return message


def _is_in_container() -> bool:
    return "container" in os.environ or any(
        Path(marker_file).exists() for marker_file in ("/.dockerenv", "/run/.containerenv")
    )
