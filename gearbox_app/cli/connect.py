"""`gearbox connect` and `gearbox disconnect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    PortOption,
    UrlOption,
    check_address_options,
    exit_with_error,
    is_config_explicit,
)
from gearbox_app.cli.terminal import print_lines
from gearbox_app.connect.registry import LAUNCHERS, create_connector


def _parse_client_name(name: str) -> str:
    if name.lower() not in LAUNCHERS:
        raise typer.BadParameter(f"{name!r} is not one of: {', '.join(LAUNCHERS)}")
    return name.lower()


ClientArgument = Annotated[
    str, typer.Argument(callback=_parse_client_name, help=f"One of: {', '.join(LAUNCHERS)}.")
]
ProfileOption = Annotated[str | None, typer.Option(help="One DSH profile instead of all.")]


def run_connect(
    client: ClientArgument,
    config: ConfigOption = None,
    port: PortOption = None,
    profile: ProfileOption = None,
    url: UrlOption = None,
    data_dir: DataDirOption = None,
    route: Annotated[
        str | None, typer.Option(help="Default: `default` if it is configured, else the client's provider.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Default: the route's, else the client's.")] = None,
) -> None:
    """Edit a client's settings so that it uses Gearbox."""
    from gearbox_app.connect.install import connect_client
    from gearbox_app.connect.plan import ConnectOptions
    from proxy.config.paths import get_config_path, get_data_directory

    check_address_options(url, port)
    options = ConnectOptions(
        get_config_path(config), port, url, profile, get_data_directory(data_dir), route, model
    )
    with _exit_on_error():
        # An explicit config is created, because `serve` rejects one that does not exist.
        print_lines(
            *connect_client(create_connector(client), options, create_config=is_config_explicit(config))
        )


def run_disconnect(
    client: ClientArgument,
    config: ConfigOption = None,
    port: PortOption = None,
    profile: ProfileOption = None,
    url: UrlOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Undo what connect changed."""
    from gearbox_app.connect.plan import ConnectOptions
    from gearbox_app.connect.uninstall import disconnect_client
    from proxy.config.paths import get_config_path, get_data_directory

    check_address_options(url, port)
    options = ConnectOptions(get_config_path(config), port, url, profile, get_data_directory(data_dir))
    with _exit_on_error():
        print_lines(*disconnect_client(create_connector(client), options))


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from gearbox_app.config_editor.files import SettingsError
    from proxy.config.errors import ConfigError

    try:
        yield
    except (SettingsError, ConfigError, OSError) as error:
        exit_with_error(error)
