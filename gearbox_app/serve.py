"""The composition root: builds the server, runs it, and drains open requests at shutdown."""

import asyncio
import errno
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from aiohttp import web
from filelock import FileLock, Timeout

from gearbox_app import log_output
from gearbox_app.admin import (
    access_api,
    dashboard,
    health_api,
    improve_api,
    inspector_api,
    records_api,
    routes_api,
    sessions_api,
    settings_api,
)
from gearbox_app.background import control_files
from proxy.config.paths import ADDRESS_FILE, append_token, build_local_url
from proxy.gateway.gateway import Gateway
from proxy.gateway.live_config import LiveConfig
from proxy.server.access import AccessControl, create_access_control
from proxy.server.app import create_app, create_runner
from proxy.storage.migrations import NewerFormatError

log = structlog.get_logger()

API_ROUTE_TABLES = tuple(
    api.routes
    for api in (
        sessions_api,
        records_api,
        health_api,
        inspector_api,
        settings_api,
        routes_api,
        improve_api,
        access_api,
    )
)

DRAIN_SECONDS = 600
"""The time that open requests get to finish after a stop signal. A second signal cancels them."""
CONTROL_POLL_SECONDS = 0.2
LOCK_TIMEOUT_SECONDS = 0.5
"""`start` and `stop` hold the data directory's lock briefly, to test whether a server runs."""


class StartupError(Exception):
    """Its message is one line with the cause and the fix."""


def serve(config_file: Path, data_dir: Path, host: str | None, port: int | None) -> None:
    config = LiveConfig(config_file)
    listen, log_writer = config.current.listen, log_output.configure_logging()
    try:
        with _lock_data_directory(data_dir), asyncio.Runner(loop_factory=_create_event_loop) as runner:
            runner.run(
                _run_server(config, data_dir, host or listen.host, listen.port if port is None else port)
            )
    finally:
        log_writer.close()


def build_app(gateway: Gateway, access_control: AccessControl) -> web.Application:
    """Returns the proxy with the management API and the dashboard mounted."""
    app = create_app(gateway, access_control, (*API_ROUTE_TABLES, dashboard.routes))
    app.cleanup_ctx.append(improve_api.schedule_automatic_runs)
    return app


async def _run_server(config: LiveConfig, data_dir: Path, host: str, port: int) -> None:
    try:
        access_control = create_access_control(config, host, data_dir)
        gateway = Gateway(config, data_dir)
    except OSError as error:
        raise StartupError(
            f"The token cannot be stored in {data_dir} ({error.strerror}); set $GEARBOX_TOKEN"
        ) from None
    except NewerFormatError as error:
        raise StartupError(f"The store in {data_dir} cannot be used: {error}") from None
    runner = create_runner(build_app(gateway, access_control), DRAIN_SECONDS)
    await runner.setup()
    background_tasks: list[asyncio.Task[object]] = [
        asyncio.create_task(coroutine) for coroutine in (config.watch(), gateway.run_flush_loop())
    ]
    try:
        await gateway.load_state()
        stop_event = _install_signal_handlers()
        # A stop request that an earlier server left is not meant for this one.
        control_files.consume_stop_request(data_dir)
        config.set_temporary_routes(control_files.collect_temporary_routes(data_dir))
        background_tasks.append(asyncio.create_task(_poll_control_files(config, data_dir, stop_event)))
        await _start_listening(runner, host, port)
        _publish_address(gateway, host, runner.addresses[0][1], access_control.required_token)
        # The objects created so far are permanent, so the garbage collector need not traverse them.
        gc.freeze()
        gc.set_threshold(10_000)
        # A CPU-bound thread then blocks the event loop for 1 ms at a time instead of 5 ms.
        sys.setswitchinterval(0.001)
        await stop_event.wait()
        stop_event.clear()
        log.info("stopping once open requests have finished")
        background_tasks += asyncio.create_task(runner.cleanup()), asyncio.create_task(stop_event.wait())
        await asyncio.wait(background_tasks[-2:], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in background_tasks:
            task.cancel()
        await gateway.close()
        with suppress(OSError):
            (data_dir / ADDRESS_FILE).unlink()


async def _poll_control_files(config: LiveConfig, data_dir: Path, stop_event: asyncio.Event) -> None:
    while True:
        await asyncio.sleep(CONTROL_POLL_SECONDS)
        config.set_temporary_routes(await asyncio.to_thread(control_files.collect_temporary_routes, data_dir))
        if await asyncio.to_thread(control_files.consume_stop_request, data_dir):
            stop_event.set()


async def _start_listening(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} on {host} is already in use; stop what holds it, or give --port"
            ) from None
        raise StartupError(f"Gearbox cannot listen on {host}, port {port}: {error.strerror}") from None


def _publish_address(gateway: Gateway, host: str, port: int, token: str | None) -> None:
    url = append_token(build_local_url(host, port), token)
    with suppress(OSError):
        (gateway.data_dir / ADDRESS_FILE).touch(mode=0o600)
        (gateway.data_dir / ADDRESS_FILE).write_text(url)
    log.info(f"Gearbox {health_api.VERSION} is ready", base_url=url, dashboard=f"{url}/")
    for route in gateway.config.routes.values():
        upstream = route.options.upstream
        key = upstream.key_source or "passed-on"
        log.info(
            "route",
            name=route.name,
            to=route.upstream.url,
            key=key,
            **upstream.model_dump(include={"model"}, exclude_none=True),
        )
        if key_error := route.get_missing_key_error():
            log.warning(str(key_error))


def _install_signal_handlers() -> asyncio.Event:
    stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
    return stop_event


@contextmanager
def _lock_data_directory(data_dir: Path) -> Iterator[None]:
    lock = FileLock(data_dir / control_files.SERVER_LOCK_FILE, timeout=LOCK_TIMEOUT_SECONDS)
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise StartupError(
            f"Another Gearbox is already using {data_dir}; stop it, or give --data-dir"
        ) from None
    except FileExistsError, NotADirectoryError:
        raise StartupError(f"{data_dir} is not a directory; give another --data-dir") from None
    except OSError:
        pass  # A read-only directory needs no lock. The store reports the error, and proxying works.
    try:
        yield
    finally:
        lock.release()


def _create_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()
