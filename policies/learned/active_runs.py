"""Reads the active instructions from `improve/ROUTE.json`, which `gearbox improve` writes."""

import asyncio
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from policies.learned.binding import Binding

CACHE_TTL_SECONDS = 0.05
"""The maximum age of a cache entry. Another process writes the file, so it must be reloaded."""

RunStatus = Literal["running", "activated", "rejected", "cancelled", "over-budget", "failed", "rolled-back"]


class RunOutcome(msgspec.Struct, kw_only=True):
    """The fields of a stored run that determine whether its instruction is active."""

    id: int
    """The run's number on the route."""
    status: RunStatus = "running"
    """The run's state or outcome."""
    binding: Binding | None = None
    """The upstream, model and effort for which the instruction is learned."""
    candidate: str | None = None
    """The instruction under test. It is saved before the first TEST episode."""


class _StoredRuns(msgspec.Struct):
    runs: list[RunOutcome] = []


def get_history_path(data_dir: Path, route: str) -> Path:
    return data_dir / "improve" / f"{route}.json"


def select_active_runs[R: RunOutcome](runs: Iterable[R]) -> dict[Binding, R]:
    """Returns the newest activated run for each binding."""
    return {run.binding: run for run in runs if run.status == "activated" and run.binding}


class ActiveRunCache:
    """The state that the stage shares with the scheduler of improvement runs, keyed by route name."""

    def __init__(self) -> None:
        self.active_runs: dict[str, dict[Binding, RunOutcome]] = {}
        self.start_errors: dict[str, str] = {}
        """The reason that the scheduler could not start a run."""
        self._expiry_times: dict[str, float] = {}

    async def load_active_runs(self, data_dir: Path, route: str) -> dict[Binding, RunOutcome]:
        if time.monotonic() >= self._expiry_times.get(route, 0):
            self.store_runs(route, await asyncio.to_thread(read_runs, data_dir, route))
        return self.active_runs[route]

    def store_runs(self, route: str, runs: Iterable[RunOutcome]) -> None:
        self.active_runs[route] = select_active_runs(runs)
        self._expiry_times[route] = time.monotonic() + CACHE_TTL_SECONDS


def read_runs(data_dir: Path, route: str) -> list[RunOutcome]:
    """Raises `ValueError` if the history file is corrupt."""
    path = get_history_path(data_dir, route)
    try:
        return msgspec.json.decode(path.read_bytes(), type=_StoredRuns).runs
    except FileNotFoundError:
        return []
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is corrupt ({error}); repair or remove the file") from None
