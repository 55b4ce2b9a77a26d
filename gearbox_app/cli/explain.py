"""`gearbox explain`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    JsonOption,
    exit_with_error,
    redirect_log_to_stderr,
    resolve_config_path,
)
from gearbox_app.cli.terminal import escape_control_characters, format_table, print_json, print_lines

if TYPE_CHECKING:
    from gearbox_app.diagnostics.explanation import Explanation

_MAX_OLD_VALUE_LENGTH, _MAX_NEW_VALUE_LENGTH = 200, 4000
"""The number of characters that are shown. The request file contains the whole old value."""


def run_explain(
    request: Annotated[Path, typer.Argument(metavar="REQUEST.json", help="The body of a request.")],
    config: ConfigOption = None,
    route: Annotated[str, typer.Option(help="The route that the client's base URL names.")] = "default",
    protocol: Annotated[
        Literal["messages", "chat", "responses"] | None,
        typer.Option(case_sensitive=False, help="Default: inferred from the body."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(help="A request header, as 'NAME: VALUE'. It may identify the client.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what each stage would change, calling no provider."""
    import asyncio

    from gearbox_app.diagnostics import explanation
    from proxy.config.errors import ConfigError
    from proxy.gateway.live_config import LiveConfig

    redirect_log_to_stderr()
    try:
        report = asyncio.run(
            explanation.explain_request(
                request, LiveConfig(resolve_config_path(config)), route, protocol, header or ()
            )
        )
    except ConfigError as error:
        exit_with_error(error)
    except explanation.ExplainError as error:
        exit_with_error(escape_control_characters(str(error)))
    if as_json:
        print_json(report)
    else:
        print_lines(*_format_report(report))


def _format_report(report: Explanation) -> Iterator[str]:
    yield f"Protocol {report.protocol}, purpose {report.purpose}, route {report.route}, model {report.model}"
    yield from (f"Note: {note}" for note in report.notes)
    yield ""
    yield from format_table([(row.stage, row.applied or f"skipped: {row.aside}") for row in report.stages])
    yield ""
    if report.answer is not None:
        yield "Gearbox would reply locally:"
        yield from _format_value(" ", report.answer, _MAX_NEW_VALUE_LENGTH)
        return
    translation_note = f", translated to {report.upstream_protocol}" * (
        report.upstream_protocol != report.protocol
    )
    summary = (
        "byte for byte"
        if report.identical
        else "with these changes:"
        if report.changes
        else "with no value changed"
    )
    yield f"The request would go to {report.url}{translation_note}, {summary}"
    for difference in report.changes:
        yield f"{difference.path}: {difference.change}"
        if difference.change in ("removed", "replaced"):
            yield from _format_value("-", difference.before, _MAX_OLD_VALUE_LENGTH)
        if difference.change != "removed":
            yield from _format_value("+", difference.after, _MAX_NEW_VALUE_LENGTH)


def _format_value(prefix: str, value: object, max_length: int) -> Iterator[str]:
    text = value.strip("\n") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > max_length:
        text = f"{text[:max_length]}... ({len(text) - max_length:,} more characters)"
    return (f"  {prefix} {line}".rstrip() for line in text.split("\n"))
