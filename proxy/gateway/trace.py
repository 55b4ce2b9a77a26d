"""Collects what happens during a request. `accounting.build_record` turns a trace into a record."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from proxy.gateway.client_request import ClientRequest
from proxy.gateway.context import RequestContext
from proxy.gateway.prepare import PreparedRequest
from proxy.messages.quirks import ProtocolName
from proxy.pipeline.reply import Responder
from proxy.pipeline.services import CallOrigin
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.summary import ReplyRecorder, ReplySummary
from proxy.providers.errors import ProviderError
from proxy.providers.transport import HttpResponse, Transmission
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.utils.reasons import Reason
from proxy.wire.serializer import Chunks


@dataclass(slots=True)
class Delivery:
    """The timing and the outcome of the response to the client."""

    arrival_time: float = field(default_factory=time.time)
    start: float = field(default_factory=time.perf_counter)
    """The `perf_counter` value at the end of the request body."""
    status: int | None = None
    outcome: Literal["ok", "failed", "cut", "left"] = "left"
    error: str | None = None
    overhead_ms: float | None = None
    first_byte_ms: float | None = None
    is_in_tool_loop: bool = False
    """Whether internal tools are running, so that the end of a model call is not the end of the response."""

    def get_elapsed_ms(self, excluded_seconds: float = 0) -> float:
        return round((time.perf_counter() - self.start - excluded_seconds) * 1000, 2)


class StageRun(NamedTuple):
    """One run of the stages for one target."""

    route_name: str
    model_name: str
    applied: dict[str, str]
    aside: dict[str, Reason | str]


class RouteResult(NamedTuple):
    """The source of the reply that the client gets."""

    route_name: str
    answered_by: Responder


@dataclass
class ModelCall:
    prepared: PreparedRequest
    is_tool_round: bool
    """Whether the call continues a reply with the results of internal tools."""
    transmissions: list[Transmission]
    request_chunks: Chunks
    key_label: str | None
    wait_seconds: float = 0
    """The time until the response headers arrived."""
    response: HttpResponse | None = None
    recorder: ReplyRecorder | None = None
    """Set if the provider accepted the call."""
    rejection: ProviderError | None = None
    first_byte_time: float | None = None
    """The `perf_counter` value at the first chunk of an accepted response."""
    received_bytes: int = 0
    is_budgeted: bool = False
    on_end: Callable[[ModelCall], None] | None = None
    """Runs once, when the reply has ended or the call is closed."""
    _is_closed: bool = False

    @cached_property
    def summary(self) -> ReplySummary:
        """Read this only after the response has ended or failed."""
        return self.recorder.summarize() if self.recorder else ReplySummary()

    def report_end(self) -> None:
        callback, self.on_end = self.on_end, None
        if callback:
            callback(self)

    def close(self) -> None:
        """Cancels the call if it is still in progress."""
        self.report_end()
        if self.response and not self._is_closed:
            self._is_closed = True
            self.response.release(is_finished=self.summary.finished)


@dataclass(slots=True)
class RequestTrace:
    """The trace of a model request. The lists are append-only; `context` and `result` are set once."""

    client_request: ClientRequest
    protocol: ProtocolAdapter
    context: RequestContext | None = None
    """None if the body could not be read or parsed."""
    origin: CallOrigin | None = None
    """For a subrequest, the client request that caused it."""
    body: ChunkedBytes | None = None
    """The client's body. None for a subrequest."""
    runs: list[StageRun] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)
    """The cause of each provider rejection that was retried with an override."""
    route_errors: dict[str, str] = field(default_factory=dict)
    """The cause of each route failure that has no provider response, by route name."""
    result: RouteResult | None = None
    delivery: Delivery = field(default_factory=Delivery)

    @property
    def applied(self) -> dict[str, str]:
        return self.runs[-1].applied if self.runs else {}


@dataclass(slots=True)
class RelayTrace:
    """The trace of a request that is relayed without running stages, such as `count_tokens`."""

    protocol: ProtocolName
    route: str
    client: str
    session: str | None = None
    model: str | None = None
    route_names: tuple[str, ...] = ()
    """The routes that the request passed through."""
    applied: dict[str, str] = field(default_factory=dict)
    transmissions: list[Transmission] = field(default_factory=list)
    delivery: Delivery = field(default_factory=Delivery)
