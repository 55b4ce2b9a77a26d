"""Options and error handling that the commands share."""

import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        help="The config file. Default: $GEARBOX_CONFIG, else config.yaml in your config directory.",
    ),
]
DataDirOption = Annotated[
    Path | None,
    typer.Option(
        "--data-dir", help="The state directory. Default: $GEARBOX_DATA_DIR, else your data directory."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PortOption = Annotated[int | None, typer.Option(min=1, max=65535, help="Gearbox's port on this machine.")]
UrlOption = Annotated[str | None, typer.Option(help="The base URL, with its token, that serve prints.")]


def exit_with_error(message: object) -> NoReturn:
    typer.echo(str(message), err=True)
    raise typer.Exit(1)


def redirect_log_to_stderr() -> None:
    """Keeps the log of a failed stage out of the JSON on stdout."""
    import structlog

    structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))


def check_address_options(url: str | None, port: int | None) -> None:
    if url and port:
        raise typer.BadParameter("give --url or --port, not both")


def is_config_explicit(option: Path | None) -> bool:
    """Returns whether the user specified the config file, which must then exist."""
    return bool(option or os.environ.get("GEARBOX_CONFIG"))


def resolve_config_path(option: Path | None) -> Path:
    """Exits if an explicit path is missing, because a typo would otherwise select the DeepSeek default."""
    from proxy.config.paths import get_config_path

    path = get_config_path(option)
    if is_config_explicit(option) and not path.is_file():
        exit_with_error(f"{path}: there is no such config file")
    return path
