"""The interface through which Gearbox sends HTTP requests to providers."""

import ipaddress
import time
from collections.abc import AsyncIterator, Callable
from typing import Literal, Protocol

from msgspec import Struct, field
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from proxy.wire.serializer import Chunks


class Transmission(Struct):
    """One attempt to send an `HttpRequest`. `start` and `end` are `perf_counter` values."""

    start: float = field(default_factory=time.perf_counter)
    end: float = field(default_factory=time.perf_counter)
    was_written: bool = False
    """A connection was established and writing the body began."""
    status: int | None = None
    failure: Literal["unreachable", "disconnected", "timeout"] | None = None
    """Why no response headers arrived."""

    def set_end(self) -> None:
        self.end = time.perf_counter()

    def set_failure(self, error: Exception) -> None:
        self.set_end()
        if not self.was_written:
            self.failure = "unreachable"
        else:
            self.failure = "timeout" if isinstance(error, TimeoutError) else "disconnected"


class HttpRequest(Struct):
    method: str
    url: URL
    headers: CIMultiDict[str]
    chunks: Chunks
    transmissions: list[Transmission] = field(default_factory=list)
    """`Transport.send` appends one entry for each attempt, also if it raises or is cancelled."""


class HttpResponse(Protocol):
    status: int
    headers: MultiMapping[str]

    def iter_chunks(self, transform: Callable[[bytes], bytes] = bytes) -> AsyncIterator[bytes]:
        """Passes each chunk through `transform`, including the empty chunk that marks the end.

        Raises `UpstreamReplyError` if the body is truncated.
        """

    def is_consumed(self) -> bool:
        """Whether the whole body has been read."""

    def release(self, is_finished: bool = False) -> None:
        """Cancels the rest of the body, unless `is_finished` says that only its terminator is missing."""


class Transport(Protocol):
    requires_api_key: bool
    """False if requests reach no provider, so that a route's missing API key is not an error."""

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Returns when the response headers arrive. Raises `UpstreamConnectError`."""

    async def close(self) -> None: ...


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
