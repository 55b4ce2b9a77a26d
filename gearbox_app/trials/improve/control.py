"""Status, cancellation and rollback for the CLI and the API.

These functions block, so the server calls them in a thread.
"""

import time

from msgspec import Struct

from gearbox_app.trials import TrialError
from gearbox_app.trials.improve.history import HistoryFile, Run
from gearbox_app.trials.polling import POLL_INTERVAL_SECONDS
from policies.learned.binding import Binding

CANCEL_TIMEOUT_SECONDS = 30


class ActiveInstruction(Struct, frozen=True):
    text: str
    run: int
    since: float | None
    binding: Binding


class RouteStatus(Struct, frozen=True):
    route: str
    """The route's name."""
    active: list[ActiveInstruction]
    """The active instructions, the newest last. Each `binding` (upstream, model, effort) has one."""
    running: Run | None
    """The run in progress."""
    runs: list[Run]
    """Every run, the newest first."""
    error: str | None = None
    """Why the route's history file cannot be read. The lists are then empty."""


class RunDefaults(Struct):
    budget: float
    """The spending cap, from `learned.budget`."""
    model: str
    """The route's model, or else DSH's default."""
    is_model_fixed: bool
    """Whether the route replaces any model that a run names."""
    effort: str
    """The effort that DSH requests."""
    efforts: tuple[str, ...]
    """The valid values of `effort`."""


def get_status(history_file: HistoryFile) -> RouteStatus:
    history = history_file.read_history()
    if history.list_unfinished_runs() and not history_file.is_running():
        # The run may have finished between the read and the lock check.
        history = history_file.read_history()
        history.fail_abandoned_runs()
    active = [
        ActiveInstruction(run.candidate or "", run.id, run.ended, binding)
        for binding, run in history.get_active_runs().items()
    ]
    active.sort(key=lambda instruction: instruction.run)
    return RouteStatus(
        history_file.route, active, next(iter(history.list_unfinished_runs()), None), history.runs[::-1]
    )


def cancel_run(history_file: HistoryFile) -> None:
    """Requests cancellation and returns when the run has stopped its worker processes."""
    if not history_file.is_running():
        raise TrialError(f"No run is in progress on route {history_file.route!r}")
    deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
    while history_file.is_running():
        history_file.cancel_path.touch()
        if time.monotonic() > deadline:
            raise TrialError(
                f"The run has not stopped after {CANCEL_TIMEOUT_SECONDS} s; it will activate nothing"
            )
        time.sleep(POLL_INTERVAL_SECONDS)


def roll_back_instruction(history_file: HistoryFile) -> Run:
    """Deactivates the newest instruction, which restores the instruction that it replaced."""
    if history_file.is_running():
        raise TrialError("A run is measuring against the active instruction; cancel it first")
    with history_file.edit_history() as history:
        newest_run = max(history.get_active_runs().values(), key=lambda run: run.id, default=None)
        if not newest_run:
            raise TrialError(f"Route {history_file.route!r} has no learned instruction to roll back")
        newest_run.status, newest_run.rolled_back = "rolled-back", time.time()
    return newest_run
