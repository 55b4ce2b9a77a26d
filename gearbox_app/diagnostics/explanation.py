"""Reports each stage's outcome for a saved request, and the resulting changes to its body."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from gearbox_app.diagnostics.differences import Difference, find_differences
from gearbox_app.diagnostics.dry_run import DryRunReport, run_dry_run
from proxy.config.errors import format_unknown_route
from proxy.config.options import read_text
from proxy.gateway.live_config import LiveConfig
from proxy.messages.quirks import ProtocolName
from proxy.protocols.detection import infer_body_protocol
from proxy.protocols.registry import PROTOCOLS
from proxy.server.bodies import MAX_BODY_BYTES
from proxy.utils.errors import RequestError

_APPLIED_LABELS = {"commands": "command", "vision": "images"}
"""Stages whose label in `x-gearbox-applied` is not their key."""


class ExplainError(Exception):
    """The message is one line that names the cause."""


class StageOutcome(Struct):
    stage: str
    applied: str | None
    """The entry in `x-gearbox-applied`."""
    aside: str | None
    """The reason that the stage was skipped."""


class Explanation(Struct, kw_only=True):
    protocol: ProtocolName
    purpose: str | None
    route: str
    rule: str | None
    """The rule that selected `route`."""
    model: str | None
    url: str | None
    upstream_protocol: ProtocolName | None
    stages: list[StageOutcome]
    changes: list[Difference]
    identical: bool
    """Whether the provider would receive the original bytes."""
    answer: str | None
    """The text of the local reply. If it is set, nothing would be sent upstream."""
    notes: list[str]
    body: object


async def explain_request(
    file: Path, config: LiveConfig, route: str, protocol: ProtocolName | None, headers: Iterable[str] = ()
) -> Explanation:
    if route not in config.routes:
        raise ExplainError(format_unknown_route(route, config.routes))
    data, request = _read_request(file)
    try:
        protocol, is_unambiguous = (protocol, True) if protocol else infer_body_protocol(request)
        report = await run_dry_run(config, route, PROTOCOLS[protocol], data, map(_parse_header, headers))
    except RequestError as error:
        raise ExplainError(f"{file}: {error}") from None
    record, notes = report.record, []
    if not is_unambiguous:
        notes.append(
            f"the body is ambiguous between messages and chat, and was read as {protocol}; see --protocol"
        )
    if report.withheld_calls:
        notes.append("the reader route was not called; this report shows the result of a failed reader call")
    if key_error := config.routes[record.route].get_missing_key_error():
        notes.append(key_error.message)
    body = report.body and json.loads(report.body)
    return Explanation(
        protocol=protocol,
        purpose=record.purpose,
        route=record.route,
        rule=record.rule,
        model=record.model,
        url=report.url,
        upstream_protocol=report.upstream_protocol,
        stages=list(_list_stage_outcomes(report)),
        changes=list(find_differences(request, body)) if body else [],
        identical=report.body == data,
        answer=report.answer,
        notes=notes,
        body=body,
    )


def _parse_header(line: str) -> tuple[str, str]:
    name, separator, value = line.partition(":")
    if not (separator and name.strip()):
        raise ExplainError("--header must have the form 'NAME: VALUE'")
    return name.strip(), value.strip()


def _read_request(file: Path) -> tuple[bytes, dict[str, object]]:
    if file.is_file() and file.stat().st_size > MAX_BODY_BYTES:
        raise ExplainError(f"{file}: a request may be {MAX_BODY_BYTES // 2**20} MiB at most")
    try:
        text = read_text(file)
        request = json.loads(text)
    except json.JSONDecodeError as error:
        raise ExplainError(f"{file}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise ExplainError(f"{file}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise ExplainError(error) from None
    if not isinstance(request, dict):
        raise ExplainError(f"{file}: expected one JSON object, the body of a request")
    return text.encode(), request


def _list_stage_outcomes(report: DryRunReport) -> Iterator[StageOutcome]:
    applied, aside = dict(report.record.applied), report.record.aside
    for stage, capability in report.capabilities.items():
        if (label := _APPLIED_LABELS.get(stage, stage)) in applied:
            yield StageOutcome(stage, f"{label}={applied.pop(label)}", None)
        else:
            default_reason = (
                "it reported no change" if capability.state == "applied" else str(capability.reason)
            )
            yield StageOutcome(stage, None, aside.get(stage, default_reason))
    yield from (StageOutcome(label, f"{label}={value}", None) for label, value in applied.items())
