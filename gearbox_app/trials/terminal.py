"""The progress bar and signal handling that `gearbox bench` and `gearbox improve` share."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def open_progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Yields a function that updates a progress bar.

    The bar uses stderr, so that stdout holds only the report. If stderr is not a terminal, each change is
    printed as one line.
    """
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id, last_line = bar.add_task("starting", total=None), ""

        def update_progress(completed: int, total: int, description: str) -> None:
            nonlocal last_line
            bar.update(task_id, completed=completed, total=total, description=description)
            if bar.disable and (line := f"{completed}/{total} {description}") != last_line:
                console.out(last_line := line, highlight=False)

        yield update_progress


def cancel_on_signal() -> None:
    """Cancels the current task on SIGINT, SIGTERM or SIGHUP.

    Later signals are ignored, so that they cannot interrupt the task while it saves its state.
    """
    task = asyncio.current_task()
    assert task
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        task.get_loop().add_signal_handler(signal_number, lambda: task.cancelling() or task.cancel())
