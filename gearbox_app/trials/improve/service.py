"""Starts improvement runs as child processes of the server."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gearbox_app.trials import child
from gearbox_app.trials.improve.history import HistoryFile, RunHistory, RunInProgressError, Trigger
from gearbox_app.trials.trial_config import write_config_snapshot
from policies.learned.active_runs import ActiveRunCache
from proxy.config.paths import get_config_path
from proxy.gateway.gateway import Gateway
from proxy.pipeline.route import Route


class FailedStart(NamedTuple):
    route: Route
    time: float


async def load_history(gateway: Gateway, route: str) -> RunHistory:
    """Reads the history of `route` and updates the cache of the `learned` stage with it."""
    history = await asyncio.to_thread(HistoryFile(gateway.data_dir, route).read_history)
    gateway.shared(ActiveRunCache).store_runs(route, history.runs)
    return history


class ImprovementService:
    def __init__(self) -> None:
        self.failed_starts: dict[str, FailedStart] = {}
        """The last automatic run that could not start, keyed by route name."""
        self._workers: list[asyncio.subprocess.Process] = []
        self._start_lock = asyncio.Lock()

    async def start_run(self, gateway: Gateway, route: str, trigger: Trigger, options: Sequence[str]) -> None:
        """Spawns `gearbox improve start`, and returns when the run is in the history.

        The run gets the routes that the server uses, even if the config file on disk is now invalid.
        """
        history_file, config_path = HistoryFile(gateway.data_dir, route), gateway.config.path
        command = ["improve", "start", f"--route={route}", f"--trigger={trigger}", *options]
        command.append(f"--data-dir={gateway.data_dir}")

        def prepare_run(snapshot_path: Path) -> int:
            if history_file.is_running():
                raise RunInProgressError(route)
            if config_path.exists() or config_path != get_config_path():
                command.append(f"--config={config_path}")
            history_file.path.parent.mkdir(parents=True, exist_ok=True)
            write_config_snapshot(gateway.config.routes, snapshot_path)
            command.append(f"--config-snapshot={snapshot_path}")
            return len(history_file.read_history().runs)

        async with self._start_lock:
            with TemporaryDirectory(prefix="gearbox-") as directory:
                run_count = await asyncio.to_thread(prepare_run, Path(directory, "config.yaml"))
                log_path = history_file.path.with_suffix(".log")
                worker = await child.spawn_process(command, log_path)
                self._workers = [worker, *(other for other in self._workers if other.returncode is None)]
                await child.wait_until_started(
                    worker, log_path, lambda: history_file.read_history().runs[run_count:]
                )

    async def close(self) -> None:
        await asyncio.gather(*map(child.stop_process, self._workers))
