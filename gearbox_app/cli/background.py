"""`gearbox start`, `stop`, `status`, `open` and `run`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    exit_with_error,
    is_config_explicit,
    resolve_config_path,
)
from gearbox_app.cli.terminal import escape_control_characters, print_lines
from gearbox_app.connect.registry import LAUNCHERS, create_launcher

if TYPE_CHECKING:
    from gearbox_app.background.server import RunningServer

ServerPortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, help="Default: the config's, else 4327.")
]


def start_server(
    config: ConfigOption = None, port: ServerPortOption = None, data_dir: DataDirOption = None
) -> None:
    """Start the proxy in the background, unless it is running."""
    server, is_new = _ensure_server(config, port, data_dir)
    print_lines(f"Gearbox {'started' if is_new else 'is already running'} at {server.display_url}")


def stop_server(
    config: ConfigOption = None,
    port: ServerPortOption = None,
    data_dir: DataDirOption = None,
    force: Annotated[bool, typer.Option("--force", help="Cancel open requests.")] = False,
) -> None:
    """Stop the proxy after its open requests have finished."""
    from gearbox_app.background import server
    from proxy.config.paths import get_data_directory

    _find_server(config, port, data_dir)
    with _exit_on_error():
        was_running = server.stop_server(
            get_data_directory(data_dir),
            force=force,
            on_wait=lambda: _print_notice("Waiting for open requests; `gearbox stop --force` cancels them"),
        )
    print_lines("Gearbox stopped" if was_running else "Gearbox is not running")


def show_status(
    config: ConfigOption = None, port: ServerPortOption = None, data_dir: DataDirOption = None
) -> None:
    """Show whether the proxy is running. The exit status is 1 if it is not."""
    from gearbox_app.background.server import LOG_FILE

    if not (server := _find_server(config, port, data_dir)):
        print_lines("Gearbox is not running; `gearbox start` starts it")
        raise typer.Exit(1)
    health = server.health
    log_file = Path(health.data_dir, LOG_FILE)
    print_lines(
        f"Gearbox {health.version} is running at {server.display_url}",
        f"  config: {health.config}",
        *([f"  log: {log_file}"] if log_file.exists() else []),
        *(f"  route {name} -> {next(iter(route.urls.values()))}" for name, route in health.routes.items()),
        *(f"  problem: {route.problem}" for route in health.routes.values() if route.problem),
        *(f"  problem: {message}" for message in health.problems.values()),
        *filter(None, [server.get_version_warning()]),
    )


def open_dashboard(
    config: ConfigOption = None, port: ServerPortOption = None, data_dir: DataDirOption = None
) -> None:
    """Open the dashboard in a browser, signed in. Starts the proxy if necessary."""
    import webbrowser

    from gearbox_app.connect.address import find_token_segment, redact_token
    from proxy.config.paths import append_token
    from proxy.server.access import TOKEN_FILE

    server, _ = _ensure_server(config, port, data_dir)
    url = server.url
    if not find_token_segment(url):
        with suppress(OSError):
            url = append_token(url, Path(server.health.data_dir, TOKEN_FILE).read_text().strip())
    if webbrowser.open(f"{url}/"):
        print_lines(f"Opened {redact_token(url)}/")
    else:
        print_lines(f"No browser was found. Open {url}/")


def run_client(
    client: Annotated[str, typer.Argument(help=f"One of: {', '.join(LAUNCHERS)}.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="Arguments for the client.")
    ] = None,
    route: Annotated[
        str | None, typer.Option(help="Default: `default` if it is configured, else the client's provider.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Default: the route's, else the client's.")] = None,
    config: ConfigOption = None,
    port: ServerPortOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Run a coding agent through Gearbox, without changing its settings."""
    from gearbox_app.background.client import execute_client, find_program, prepare_launch

    if client.lower() not in LAUNCHERS:
        raise typer.BadParameter(f"{client!r} is not one of: {', '.join(LAUNCHERS)}")
    launcher = create_launcher(client.lower(), arguments or ())
    with _exit_on_error():
        program = find_program(launcher)
        server, is_new = _ensure_server(config, port, data_dir)
        if is_new:
            _print_notice("Gearbox started in the background; `gearbox stop` stops it")
        execute_client(program, prepare_launch(launcher, server, route, model, _print_notice))


def _ensure_server(
    config: Path | None, port: int | None, data_dir: Path | None
) -> tuple[RunningServer, bool]:
    from gearbox_app.background.server import start_server
    from proxy.config.paths import get_data_directory

    with _exit_on_error():
        server, is_new = start_server(get_data_directory(data_dir), _get_explicit_config(config), port)
    if warning := server.get_version_warning():
        _print_notice(warning)
    return server, is_new


def _find_server(config: Path | None, port: int | None, data_dir: Path | None) -> RunningServer | None:
    """Exits if the data directory's server is not the one that `config` and `port` describe."""
    from gearbox_app.background.server import find_server
    from proxy.config.paths import get_data_directory

    if server := find_server(get_data_directory(data_dir)):
        with _exit_on_error():
            server.check_options(config and config.expanduser(), port)
    return server


def _get_explicit_config(option: Path | None) -> Path | None:
    return resolve_config_path(option) if is_config_explicit(option) else None


def _print_notice(text: str) -> None:
    """Writes to stderr, because stdout may be the client's output."""
    typer.echo(escape_control_characters(text), err=True)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from gearbox_app.background.server import ServerError
    from gearbox_app.config_editor.files import SettingsError
    from gearbox_app.diagnostics.api_client import ApiClientError
    from proxy.config.errors import ConfigError

    try:
        yield
    except (ServerError, SettingsError, ApiClientError, ConfigError, OSError) as error:
        exit_with_error(error)
