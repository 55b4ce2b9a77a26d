"""Keeps the request bodies of selected sessions in bounded memory. It writes nothing to disk."""

from dataclasses import dataclass
from itertools import count

from proxy.gateway.trace import RequestTrace
from proxy.messages.quirks import ProtocolName
from proxy.records.record import Record
from proxy.utils.errors import ConflictError

MAX_SESSIONS = 16
MAX_REQUESTS_PER_SESSION = 20
MAX_TOTAL_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class CapturedRequest:
    """The client's key and the secrets of every route are masked in each field."""

    id: int
    time: float
    """The `time` of the request's record."""
    protocol: ProtocolName
    base_route: str
    headers: dict[str, str]
    """Only the headers that identify the client."""
    client_body: bytes | None
    """None if the bodies exceed `MAX_TOTAL_BYTES`."""
    upstream_body: bytes | None
    """Also None if no provider was called."""

    @property
    def size(self) -> int:
        return len(self.client_body or b"") + len(self.upstream_body or b"")


class RequestCaptures:
    def __init__(self) -> None:
        self.sessions: dict[str, list[CapturedRequest]] = {}
        """By the ID of each session that has capture enabled. The oldest request is first."""
        self._ids = count(1)

    def start_capture(self, session_id: str) -> None:
        if session_id not in self.sessions and len(self.sessions) >= MAX_SESSIONS:
            raise ConflictError(f"Capture is already on for {MAX_SESSIONS} sessions; stop it for one of them")
        self.sessions.setdefault(session_id, [])

    def stop_capture(self, session_id: str) -> None:
        """Also discards the captured requests."""
        self.sessions.pop(session_id, None)

    def add_request(self, trace: RequestTrace, record: Record) -> None:
        """Does nothing unless capture is enabled for the record's session."""
        requests = self.sessions.get(record.session or "")
        # The body of a subrequest is not a client's.
        if requests is None or not (context := trace.context) or not trace.body:
            return
        calls = [call for call in trace.calls if not call.is_tool_round]
        # If every route fails, the client gets the failure of the first one.
        chunks = next(
            (call.request_chunks for call in calls[::-1] if call.prepared.target.route.name == record.route),
            None,
        )
        is_within_limit = trace.body.size + sum(map(len, chunks or ())) <= MAX_TOTAL_BYTES
        headers = trace.client_request.headers
        requests.append(
            CapturedRequest(
                id=next(self._ids),
                time=record.time,
                protocol=record.protocol,
                base_route=trace.client_request.route.name,
                headers={
                    name: context.redact_text(headers[name])
                    for name in ("user-agent", *context.view.client_adapter.identifying_headers)
                    if name in headers
                },
                client_body=context.redact_body(bytes(trace.body)) if is_within_limit else None,
                upstream_body=context.redact_body(b"".join(chunks)) if chunks and is_within_limit else None,
            )
        )
        del requests[:-MAX_REQUESTS_PER_SESSION]
        self._evict_oldest_requests()

    def _evict_oldest_requests(self) -> None:
        total_bytes = sum(request.size for requests in self.sessions.values() for request in requests)
        while total_bytes > MAX_TOTAL_BYTES:
            requests = min(filter(None, self.sessions.values()), key=lambda requests: requests[0].id)
            total_bytes -= requests.pop(0).size
