"""A transport that opens no socket, for dry runs and tests."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable

from multidict import CIMultiDict, MultiMapping

from proxy.providers.transport import HttpRequest, Transmission


class BufferedResponse:
    def __init__(self, chunks: Iterable[bytes] = (), is_streamed: bool = False, status: int = 200) -> None:
        self.status = status
        self.headers: MultiMapping[str] = CIMultiDict(
            {"Content-Type": "text/event-stream" if is_streamed else "application/json"}
        )
        self._chunks = deque(chunks)

    async def iter_chunks(self, transform: Callable[[bytes], bytes] = bytes) -> AsyncIterator[bytes]:
        while chunk := transform(self._chunks.popleft() if self._chunks else b""):
            yield chunk

    def is_consumed(self) -> bool:
        return not self._chunks

    def release(self, is_finished: bool = False) -> None:
        self._chunks.clear()


class RecordingTransport:
    """Appends each request to `requests`, and returns the response from `respond`."""

    requires_api_key = False

    def __init__(self, respond: Callable[[HttpRequest], BufferedResponse]) -> None:
        self.requests: list[HttpRequest] = []
        self._respond = respond

    async def send(self, request: HttpRequest) -> BufferedResponse:
        self.requests.append(request)
        request.transmissions.append(Transmission(was_written=True))
        return self._respond(request)

    async def close(self) -> None:
        pass
