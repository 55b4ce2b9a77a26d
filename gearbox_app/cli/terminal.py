"""Prints untrusted text, such as a session title, with terminal control characters escaped."""

import json
import re
from collections.abc import Sequence

import typer

UNKNOWN = "unknown"

# Control characters, line separators, bidirectional marks and lone surrogates.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    text, encoding = (
        "\n".join(map(escape_control_characters, lines)),
        typer.get_text_stream("stdout").encoding,
    )
    # On Windows, redirected output uses a code page that lacks most characters.
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def print_json(value: object) -> None:
    import msgspec

    typer.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Returns aligned lines. Cells are not truncated or wrapped, so that an ID can be copied."""
    from rich.cells import cell_len

    cells = [
        [UNKNOWN if cell is None else escape_control_characters(str(cell)) for cell in row] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return ["  ".join(row).rstrip() for row in padded]
