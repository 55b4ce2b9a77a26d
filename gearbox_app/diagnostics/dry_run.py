"""Runs one request through a temporary gateway whose transport records the request and sends nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory

from multidict import CIMultiDict

from proxy.gateway.accounting import build_record
from proxy.gateway.client_request import ClientRequest
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.gateway.reply_callbacks import read_completed_reply
from proxy.gateway.trace import RequestTrace
from proxy.messages.quirks import ProtocolName
from proxy.pipeline.chain import get_stage_health
from proxy.pipeline.stage import Capability, get_stages
from proxy.protocols.base import ProtocolAdapter
from proxy.providers.credentials import redact_keys
from proxy.providers.recording_transport import BufferedResponse, RecordingTransport
from proxy.records.record import Record
from proxy.utils.chunked_bytes import ChunkedBytes

_RESPONSE_STATUS = HTTPStatus.FAILED_DEPENDENCY
"""This status causes neither a retry nor a fallback."""


@dataclass
class DryRunReport:
    record: Record
    capabilities: dict[str, Capability]
    """The health of each stage of the primary route, in chain order."""
    withheld_calls: int
    """The number of calls that stages attempted, such as to a reader route."""
    upstream_protocol: ProtocolName | None = None
    effort: str | None = None
    url: str | None = None
    body: bytes | None = None
    """The upstream request's body. It is None if Gearbox replies locally."""
    answer: str | None = None
    """The text of the local reply."""


async def run_dry_run(
    config: LiveConfig,
    route_name: str,
    protocol: ProtocolAdapter,
    body: bytes,
    headers: Iterable[tuple[str, str]] = (),
) -> DryRunReport:
    """Raises `RequestError` for a request that Gearbox would reject."""
    transport = RecordingTransport(lambda _: BufferedResponse(status=_RESPONSE_STATUS))
    trace = RequestTrace(ClientRequest(config.routes[route_name], CIMultiDict(list(headers))), protocol)
    with TemporaryDirectory(prefix="gearbox-") as data_directory:
        gateway = Gateway(config, Path(data_directory), transport)
        try:
            reply = await gateway.handle_request(trace, ChunkedBytes(body))
            assert trace.context
            route = trace.context.primary_route
            capabilities = {stage.key: get_stage_health(stage, route, gateway) for stage in get_stages(route)}
            record = build_record(trace)
        finally:
            await gateway.close()
    report = DryRunReport(record, capabilities, withheld_calls=len(transport.requests) - len(trace.calls))
    if trace.calls:
        call = trace.calls[0]
        request = next(
            request for request in transport.requests if request.transmissions is call.transmissions
        )
        secrets = call.prepared.target.route.upstream.extras.list_secrets()
        report.url = redact_keys(str(request.url).encode(), *secrets).decode()
        report.body = redact_keys(b"".join(request.chunks), *secrets)
        report.upstream_protocol, report.effort = call.prepared.target.protocol, call.prepared.effort
    else:
        completed = await read_completed_reply(reply, protocol)
        report.answer = completed.text if completed else (await reply.read()).decode()
    return report
