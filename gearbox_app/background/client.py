"""Prepares and starts the client of `gearbox run`."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from gearbox_app.background import control_files
from gearbox_app.background.server import CONTROL_TIMEOUT_SECONDS, RunningServer, ServerError, wait_until
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.connect.endpoint import build_endpoint, select_route
from gearbox_app.connect.launcher import Launch, Launcher, split_option
from gearbox_app.diagnostics.api_client import ApiClient
from proxy.gateway.live_config import LiveConfig
from proxy.pipeline.route import Route
from proxy.utils.atomic_file import write_atomically


def find_program(launcher: Launcher) -> str:
    """Searches PATH, then Gearbox's own Python environment, in which an extra may install a client."""
    program = shutil.which(launcher.name) or shutil.which(launcher.name, path=sysconfig.get_path("scripts"))
    if not program:
        raise SettingsError(
            f"{launcher.title} is not installed: `{launcher.name}` is not on PATH. "
            f"Install it with: {launcher.install_command}"
        )
    return program


def prepare_launch(
    launcher: Launcher,
    server: RunningServer,
    route_name: str | None,
    model: str | None,
    report: Callable[[str], None],
) -> Launch:
    """Writes the launch's files, and passes the destination of the requests to `report`."""
    models, launcher.arguments = split_option(launcher.arguments, *launcher.model_options)
    model = models[-1] if models else model
    data_directory, routes = Path(server.health.data_dir), LiveConfig(Path(server.health.config)).routes
    selection = select_route(launcher, routes, [server.url], route_name, model)
    route, is_temporary = selection.route, selection.is_temporary
    endpoint, target = build_endpoint(selection, routes, server.url, data_directory, model)
    directory = control_files.create_run_directory(data_directory)
    launch = launcher.build_launch(endpoint, directory)
    for path, text in launch.files.items():
        write_atomically(path, text.encode(), mode=0o600)
    if is_temporary:
        control_files.write_temporary_route(directory, route.name, route.options.upstream)
    for required_route in {route, target}:
        _wait_for_route(server, required_route, checks_key=required_route is target)
    label = f"temporary route {route.name}" if is_temporary else f"route {target.name}"
    report(f"{launcher.title} -> Gearbox at {server.display_url} -> {target.upstream.url} ({label})")
    if not selection.keeps_credentials and not target.has_own_key:
        report(
            f"Requests have no API key, because {launcher.title} is not set up for that host. "
            "If the host needs one, set `upstream.api_key_env` in the route."
        )
    return launch


def execute_client(program: str, launch: Launch) -> NoReturn:
    """Replaces this process, so that the client has its terminal, signals and exit status."""
    command, environment = [program, *launch.arguments], os.environ | dict(launch.environment)
    if sys.platform == "win32":
        # Windows cannot replace a process. Its console sends Ctrl+C to the client as well.
        for signal_number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(signal_number, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    # Python ignores these signals, and the client would inherit that.
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    os.execve(program, command, environment)


def _wait_for_route(server: RunningServer, route: Route, *, checks_key: bool) -> None:
    """The key decision was made for `route`, so the server must have loaded that version of it."""
    api = ApiClient(server.url)

    def is_loaded() -> bool:
        health = api.get_health().routes.get(route.name)
        return health is not None and health.urls == route.upstream.urls

    if not wait_until(is_loaded, CONTROL_TIMEOUT_SECONDS):
        raise ServerError(
            f"The running server has not loaded the route {route.name!r}; it may be an older version. "
            "Stop it, and run this command again"
        )
    if checks_key and (problem := api.get_health().routes[route.name].problem):
        raise ServerError(f"{problem}. Set it, run `gearbox stop`, and run this command again")
