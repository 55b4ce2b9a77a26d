"""`gearbox serve` and `gearbox check`."""

import gc
import sys
from typing import Annotated

import typer

from gearbox_app.cli.options import ConfigOption, DataDirOption, exit_with_error, resolve_config_path


def run_server(
    config: ConfigOption = None,
    host: Annotated[str | None, typer.Option(help="Default: the config's, else 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the config's, else 4327.")
    ] = None,
    data_dir: DataDirOption = None,
) -> None:
    """Run the proxy."""
    gc.set_threshold(1_000_000)  # Start-up creates little garbage. `serve` lowers this once it listens.
    _import_structlog()
    from gearbox_app import serve
    from proxy.config import paths
    from proxy.config.errors import ConfigError

    try:
        serve.serve(resolve_config_path(config), paths.get_data_directory(data_dir), host, port)
    except (ConfigError, serve.StartupError) as error:
        exit_with_error(error)


def _import_structlog() -> None:
    """Hides Rich, which structlog would import for a traceback format that the server does not use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            import structlog  # noqa: F401
        finally:
            del sys.modules["rich"]


def check_config(config: ConfigOption = None) -> None:
    """Validate the config."""
    from proxy.config.errors import ConfigError
    from proxy.gateway.live_config import LiveConfig

    path = resolve_config_path(config)
    try:
        routes = LiveConfig(path).routes
    except ConfigError as error:
        exit_with_error(error)
    typer.echo(f"{path} is valid." if path.exists() else f"There is no {path}, so the defaults apply.")
    for route in routes.values():
        typer.echo(f"  {route.name} -> {route.upstream.url}")
