"""A route's history of improvement runs, which determines its active instructions.

The history is a file and not a table in the store, because a run is a separate process that needs no running
proxy.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from msgspec import Struct, field

from gearbox_app.trials import TrialError
from gearbox_app.trials.comparison import Comparison
from gearbox_app.trials.episode import Spend
from gearbox_app.trials.improve.gate import TaskSplit
from gearbox_app.trials.improve.procedure import Phase
from gearbox_app.trials.json_file import read_json, write_json
from policies.learned.active_runs import RunOutcome, RunStatus, get_history_path, select_active_runs
from policies.learned.binding import Binding
from proxy.utils.reasons import Reason, ReasonCode, get_reason_code, make_reason

Trigger = Literal["command", "api", "auto"]


class RunInProgressError(TrialError):
    def __init__(self, route: str) -> None:
        super().__init__(f"A run is already in progress on route {route!r}")


class PhaseCost(Struct):
    episodes: int = 0
    """The number of finished episodes."""
    charged: float = 0
    """The amount that counts against the budget."""
    spend: Spend = field(default_factory=Spend)
    """The usage and cost. `least` and `most` bound the cost if some usage is unknown."""


class Run(RunOutcome, kw_only=True):
    trigger: Trigger = "command"
    """What started the run."""
    reason: str | None = None
    """The explanation of `status`, in English."""
    reason_code: ReasonCode | None = None
    """The code of `reason`."""
    started: float = field(default_factory=time.time)
    """The start time."""
    ended: float | None = None
    """The end time."""
    rolled_back: float | None = None
    """The time of the rollback."""
    budget: float = 0
    """The cost limit."""
    charged: float = 0
    """The amount that counts against `budget`."""
    phase: Phase | None = None
    """The current phase."""
    episodes: int = 0
    """The number of finished episodes."""
    max_episodes: int = field(default=0, name="most_episodes")
    """The maximum number of episodes."""
    phases: dict[Phase, PhaseCost] = {}
    """The costs, by phase."""
    split: TaskSplit | None = None
    """The seed, and the task names of each set."""
    incumbent: str | None = None
    """The instruction that was active at the start."""
    proposals: list[str] = []
    """All proposed instructions."""
    test: Comparison | None = None
    """The comparison of `candidate` with `incumbent`."""

    def set_outcome(self, status: RunStatus, reason: Reason | str) -> None:
        self.status, self.reason, self.reason_code = status, str(reason), get_reason_code(reason)


class RunHistory(Struct):
    runs: list[Run] = []

    def get_active_runs(self) -> dict[Binding, Run]:
        return select_active_runs(self.runs)

    def get_instruction(self, binding: Binding) -> str | None:
        run = self.get_active_runs().get(binding)
        return run.candidate if run else None

    def list_unfinished_runs(self) -> list[Run]:
        return [run for run in self.runs if run.status == "running"]

    def fail_abandoned_runs(self) -> None:
        """Marks unfinished runs as failed. Call this only when no process holds the run lock."""
        for run in self.list_unfinished_runs():
            run.set_outcome("failed", make_reason("run.abandoned", "its process ended without a result"))

    def count_test_attempts(self, binding: Binding, tasks: list[str]) -> int:
        """Counts the runs for `binding` whose TEST tasks overlap `tasks`.

        A run that started its TEST phase counts regardless of its outcome; otherwise cancelling would allow
        an uncounted attempt.
        """
        tested_splits = (run.split for run in self.runs if run.candidate and run.binding == binding)
        return sum(bool(split and set(split.test) & set(tasks)) for split in tested_splits)


class HistoryFile:
    def __init__(self, data_dir: Path, route: str) -> None:
        self.route = route
        self.path = get_history_path(data_dir, route)
        self.cancel_path = self.path.with_suffix(".cancel")

    def read_history(self) -> RunHistory:
        return read_json(self.path, RunHistory) or RunHistory()

    @contextmanager
    def edit_history(self) -> Iterator[RunHistory]:
        with FileLock(self.path.with_suffix(".lock")):
            history = self.read_history()
            yield history
            write_json(self.path, history)

    @contextmanager
    def hold_run_lock(self) -> Iterator[None]:
        """Holds the lock for a whole run. Unlike a stored PID, it is released when the process dies."""
        try:
            # The timeout is not 0 because `is_running` holds the lock briefly.
            lock = FileLock(self.path.with_suffix(".run"), thread_local=False).acquire(timeout=0.5)
        except Timeout:
            raise RunInProgressError(self.route) from None
        with lock:
            self.cancel_path.unlink(missing_ok=True)
            yield

    def is_running(self) -> bool:
        if not self.path.with_suffix(".run").exists():
            return False
        try:
            with FileLock(self.path.with_suffix(".run"), timeout=0.1):
                return False
        except Timeout:
            return True
