"""`gearbox route add`, `list`, `test` and `remove`. They edit the config file, which a server reloads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    PortOption,
    exit_with_error,
    is_config_explicit,
    resolve_config_path,
)
from gearbox_app.cli.terminal import escape_control_characters, format_table, print_json, print_lines

app = typer.Typer(name="route", help="Add, list, test or remove routes.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The route's name, such as `default`.")]


@app.command("add")
def add_route(
    name: NameArgument,
    provider: Annotated[str | None, typer.Option(help="A provider in the catalogue.")] = None,
    url: Annotated[str | None, typer.Option(help="The base URL, instead of the provider's.")] = None,
    model: Annotated[str | None, typer.Option(help="The model that replaces the client's.")] = None,
    protocol: Annotated[
        list[str] | None, typer.Option(help="A protocol that the upstream supports. Repeatable.")
    ] = None,
    api_key_stdin: Annotated[
        bool, typer.Option("--api-key-stdin", help="Read the keys from stdin, one on each line.")
    ] = False,
    config: ConfigOption = None,
    port: PortOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Add a route, or change its upstream. On a terminal, it asks for what is missing."""
    from gearbox_app.cli.route_prompts import AddOptions, build_draft
    from gearbox_app.route_management import editing
    from proxy.config.paths import get_config_path
    from proxy.gateway.live_config import LiveConfig

    with _exit_on_error():
        path = _find_server_config(config, port, data_dir) or get_config_path(config)
        saved = editing.get_saved_upstream(LiveConfig(path).current, name)
        api_key = sys.stdin.read().removeprefix("\ufeff") if api_key_stdin else None
        draft = build_draft(name, AddOptions(provider, url, model, protocol, api_key), saved)
        options = editing.save_route(path, name, draft)
    print_lines(
        f"Saved the route {name} in {path}",
        f"  upstream: {options.base_url}",
        f"  model: {options.model or "the client's"}",
        f"  key: {options.key_source or 'none of its own'}",
    )
    if saved and saved.origin != options.origin and (saved.key_source or saved.headers or saved.query):
        print_lines(f"The key, headers and query for {saved.origin} were discarded.")
    if name != "default":
        print_lines(f"Select it with `gearbox run CLIENT --route {name}`, or `/route {name}` in the chat.")


@app.command("list")
def list_routes(
    as_json: JsonOption = False,
    config: ConfigOption = None,
    port: PortOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """List each route's upstream, model and key source, and its health if a server is running."""
    from gearbox_app.route_management import editing
    from proxy.gateway.live_config import LiveConfig

    with _exit_on_error():
        config_file = _find_config(config, port, data_dir)
        routes = editing.list_routes(LiveConfig(config_file).current).routes
    if as_json:
        print_json(routes)
        return
    rows = [
        (name, route.base_url, route.upstream.model or "the client's", route.key_source or "none of its own")
        for name, route in routes.items()
    ]
    table_lines = format_table([("ROUTE", "UPSTREAM", "MODEL", "KEY"), *rows])
    print_lines(*table_lines, *_format_route_health(config_file, data_dir))


def _format_route_health(config_file: Path, data_dir: Path | None) -> Iterator[str]:
    """Yields a line for each route that has been called, if a running server uses `config_file`."""
    from gearbox_app.background.server import ServerError, find_server
    from gearbox_app.diagnostics.call_health import format_call_health
    from proxy.config.paths import get_data_directory

    try:
        server = find_server(get_data_directory(data_dir))
    except ServerError:
        return
    if server and Path(server.health.config).resolve() == config_file.resolve():
        for name, route in server.health.routes.items():
            if route.upstream.last_success or route.upstream.last_failure:
                yield f"{name}: {format_call_health(route.upstream)}"


@app.command("test")
def probe_route(
    name: NameArgument,
    model: Annotated[str | None, typer.Option(help="Default: the route's, else the first listed.")] = None,
    config: ConfigOption = None,
    port: PortOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Make one minimal model call through a route."""
    from gearbox_app.cli.route_prompts import run_model_call
    from proxy.config.errors import format_unknown_route
    from proxy.gateway.live_config import LiveConfig

    with _exit_on_error():
        routes = LiveConfig(_find_config(config, port, data_dir)).current.routes
    if name not in routes:
        exit_with_error(format_unknown_route(name, routes))
    if not run_model_call(name, routes[name].upstream, model):
        raise typer.Exit(1)


@app.command("remove")
def remove_route(
    name: NameArgument, config: ConfigOption = None, port: PortOption = None, data_dir: DataDirOption = None
) -> None:
    """Remove a route, and the key that was saved for it."""
    from gearbox_app.route_management import editing

    with _exit_on_error():
        editing.remove_route(_find_config(config, port, data_dir), name)
    print_lines(f"Removed the route {name}")


def _find_config(config: Path | None, port: int | None, data_dir: Path | None) -> Path:
    return _find_server_config(config, port, data_dir) or resolve_config_path(config)


def _find_server_config(config: Path | None, port: int | None, data_dir: Path | None) -> Path | None:
    """Returns the running server's config file, unless the user specified one."""
    from gearbox_app.background.server import find_server
    from proxy.config.paths import get_data_directory

    if is_config_explicit(config) or not (server := find_server(get_data_directory(data_dir))):
        return None
    server.check_options(None, port)
    return Path(server.health.config)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from gearbox_app.background.server import ServerError
    from gearbox_app.config_editor.route_edits import EditError
    from proxy.config.errors import ConfigError

    try:
        yield
    except (EditError, ConfigError, ServerError) as error:
        exit_with_error("\n".join(map(escape_control_characters, str(error).splitlines())))
    except UnicodeDecodeError:
        exit_with_error("stdin is not UTF-8 text")
