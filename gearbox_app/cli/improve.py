"""The `gearbox improve` commands: start, status, cancel and rollback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gearbox_app.cli.bench import (
    EXIT_INTERRUPTED,
    EXIT_UNFINISHED,
    BudgetOption,
    EffortOption,
    ModelOption,
    RouteOption,
    TasksOption,
    TimeLimitOption,
)
from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    exit_with_error,
    resolve_config_path,
)
from gearbox_app.cli.terminal import print_json

if TYPE_CHECKING:
    from gearbox_app.trials.improve.history import HistoryFile

app = typer.Typer(
    name="improve",
    help="Learn an instruction for one route, and adopt it only on evidence.",
    no_args_is_help=True,
)

_EXIT_CODES = {"failed": 1, "over-budget": EXIT_UNFINISHED, "cancelled": EXIT_INTERRUPTED}


@app.command("start")
def start_run(
    config: ConfigOption = None,
    route: RouteOption = "default",
    model: ModelOption = None,
    effort: EffortOption = "high",
    tasks: TasksOption = None,
    rounds: Annotated[int | None, typer.Option(min=1, max=10, help="Instructions to propose.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, max=25, help="Runs of each TEST task.")] = None,
    budget: BudgetOption = None,
    time_limit: TimeLimitOption = 600,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
    trigger: Annotated[Literal["command", "api", "auto"], typer.Option(hidden=True)] = "command",
    config_snapshot: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Propose and test an instruction. Tasks, rounds, repeats and budget default to the route's `learned`."""
    import asyncio

    from gearbox_app.trials.improve import summary
    from gearbox_app.trials.improve.command import improve_route
    from gearbox_app.trials.trial_config import TrialOptions
    from proxy.config import paths

    options = TrialOptions(
        resolve_config_path(config), route, model, effort, time_limit, paths.get_data_directory(data_dir)
    )
    overrides = {"tasks": tasks, "rounds": rounds, "repeats": repeats, "budget": budget}
    with _exit_on_error():
        run = asyncio.run(improve_route(options, overrides, trigger, config_snapshot))
    _print_result(run if as_json else None, summary.render_run(run))
    raise typer.Exit(_EXIT_CODES.get(run.status, 0))


@app.command("status")
def show_status(
    config: ConfigOption = None,
    route: RouteOption = "default",
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """Show the active instruction and the record of every run."""
    from gearbox_app.trials.improve import control, summary

    with _exit_on_error():
        route_status = control.get_status(_open_history_file(config, route, data_dir))
    _print_result(route_status if as_json else None, summary.render_route_status(route_status))


@app.command("cancel")
def cancel_run(
    config: ConfigOption = None, route: RouteOption = "default", data_dir: DataDirOption = None
) -> None:
    """Cancel the current run and stop its worker processes."""
    from gearbox_app.trials.improve import control

    with _exit_on_error():
        control.cancel_run(_open_history_file(config, route, data_dir))
    typer.echo("The run has ended.")


@app.command("rollback")
def roll_back_instruction(
    config: ConfigOption = None, route: RouteOption = "default", data_dir: DataDirOption = None
) -> None:
    """Deactivate the newest instruction and restore the previous one."""
    from gearbox_app.trials.improve import control

    with _exit_on_error():
        run = control.roll_back_instruction(_open_history_file(config, route, data_dir))
    typer.echo(f"New conversations no longer get the instruction of run {run.id}.")


def _open_history_file(config: Path | None, route: str, data_dir: Path | None) -> HistoryFile:
    from gearbox_app.trials.improve.history import HistoryFile
    from gearbox_app.trials.trial_config import find_route
    from proxy.config import paths

    history_file = HistoryFile(paths.get_data_directory(data_dir), route)
    # The config is loaded only if necessary, so that a run can be cancelled while the config is invalid.
    if Path(route).name != route or not history_file.path.exists():
        find_route(resolve_config_path(config), route)
    return history_file


def _print_result(json_value: object, renderable: object) -> None:
    from rich.console import Console

    if json_value:
        print_json(json_value)
    else:
        Console().print(renderable)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from asyncio import CancelledError

    from gearbox_app.trials import TrialError

    try:
        yield
    except (TrialError, OSError) as error:
        exit_with_error(error)
    except CancelledError:
        raise typer.Exit(EXIT_INTERRUPTED) from None
