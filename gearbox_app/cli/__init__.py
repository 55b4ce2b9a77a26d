"""The `gearbox` command. Each command defers its imports, so that `--help` is fast."""

from collections.abc import Callable
from typing import Annotated

import typer

from gearbox_app.cli import (
    background,
    bench,
    connect,
    doctor,
    explain,
    improve,
    route,
    serve,
    state,
    statusline,
)

app = typer.Typer(
    name="gearbox",
    help="A local proxy that rewrites LLM requests in flight, without breaking the prompt cache.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"gearbox {version('dsh-gearbox')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=print_version, is_eager=True)
    ] = False,
    exit_with_parent: Annotated[bool, typer.Option("--exit-with-parent", hidden=True)] = False,
) -> None:
    if exit_with_parent:
        from gearbox_app.trials import child

        child.exit_with_parent()


COMMANDS: dict[str, Callable[..., None]] = {
    "run": background.run_client,
    "start": background.start_server,
    "stop": background.stop_server,
    "status": background.show_status,
    "open": background.open_dashboard,
    "serve": serve.run_server,
    "check": serve.check_config,
    "connect": connect.run_connect,
    "disconnect": connect.run_disconnect,
    "doctor": doctor.run_doctor,
    "explain": explain.run_explain,
    "sessions": state.list_sessions,
    "gear": state.set_gear,
    "stats": state.show_stats,
    "statusline": statusline.print_status_line,
    "bench": bench.run_bench,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(route.app)
app.add_typer(improve.app)


def main() -> None:
    app()
