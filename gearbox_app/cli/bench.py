"""The `gearbox bench` command."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearbox_app.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    exit_with_error,
    resolve_config_path,
)
from gearbox_app.cli.terminal import print_json

if TYPE_CHECKING:
    from gearbox_app.trials.bench import Bench

EXIT_UNFINISHED, EXIT_INTERRUPTED = 3, 130


def _validate_budget(amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise typer.BadParameter("must be a number of US dollars above 0")
    return amount


RouteOption = Annotated[str, typer.Option(help="The route.")]
ModelOption = Annotated[
    str | None, typer.Option(help="The model that DSH asks for. Default: deepseek-flash.")
]
EffortOption = Annotated[str, typer.Option(help="The effort that DSH asks for: off, low, high or max.")]
TasksOption = Annotated[Path | None, typer.Option(help="A task directory that replaces the built-in tasks.")]
TimeLimitOption = Annotated[int, typer.Option(min=1, help="The timeout of one episode, in seconds.")]
BudgetOption = Annotated[float | None, typer.Option(callback=_validate_budget, help="The cap in US dollars.")]


def run_bench(
    config: ConfigOption = None,
    route: RouteOption = "default",
    model: ModelOption = None,
    effort: EffortOption = "high",
    arms: Annotated[
        str, typer.Option(help="The arms, such as off,max,fast+plans=on. The first is the baseline.")
    ] = "off,max",
    tasks: TasksOption = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use this many of the tasks.")] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Runs of each task in each arm.")] = 1,
    seed: Annotated[int, typer.Option(help="Decides the tasks' order, and so those that --limit takes.")] = 0,
    budget: BudgetOption = 5,
    time_limit: TimeLimitOption = 600,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start again instead of resuming.")] = False,
    as_json: JsonOption = False,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a page with charts.")] = None,
    data_dir: DataDirOption = None,
) -> None:
    """Measure what helps on your route, by paired runs of DSH on checked tasks."""
    import asyncio

    from gearbox_app.trials import TrialError
    from gearbox_app.trials.bench import prepare_bench
    from gearbox_app.trials.trial_config import TrialOptions
    from proxy.config import paths

    config_path = resolve_config_path(config)
    if html and not html.parent.is_dir():
        exit_with_error(f"--html: the directory {html.parent} does not exist")

    assert budget
    options = TrialOptions(config_path, route, model, effort, time_limit, paths.get_data_directory(data_dir))
    try:
        trial = asyncio.run(
            prepare_bench(options, arms, tasks, seed=seed, limit=limit, repeats=repeats, cap=budget)
        )
        exit_code, stop_reason = asyncio.run(_run_episodes(trial, fresh))
        _print_report(trial, stop_reason, as_json, html)
    except (TrialError, OSError) as error:
        exit_with_error(error)
    raise typer.Exit(exit_code)


async def _run_episodes(trial: Bench, fresh: bool) -> tuple[int, str | None]:
    """Runs `trial` and returns the exit code and, if the run is unfinished, the reason."""
    from asyncio import CancelledError

    from gearbox_app.trials import TrialError
    from gearbox_app.trials.budget import BudgetExceededError
    from gearbox_app.trials.terminal import cancel_on_signal, open_progress_bar

    cancel_on_signal()
    budget, resume_hint = trial.budget, "Run the same command to resume."
    try:
        with open_progress_bar() as update_progress:
            await trial.run(
                lambda: update_progress(
                    len(trial.episodes), len(trial.slots), f"${budget.spent:.2f} of ${budget.cap:g}"
                ),
                fresh,
            )
    except CancelledError:
        return EXIT_INTERRUPTED, f"The run was interrupted. {resume_hint}"
    except BudgetExceededError as error:
        return EXIT_UNFINISHED, f"{error} Run the same command with a higher --budget to resume."
    except TrialError as error:
        if not trial.episodes:
            raise
        return 1, f"{error}\n{resume_hint}"
    return 0, None


def _print_report(trial: Bench, stop_reason: str | None, as_json: bool, html: Path | None) -> None:
    from rich.console import Console

    from gearbox_app.trials import page, table

    report = trial.build_report(stop_reason)
    if as_json:
        print_json(report)
        if stop_reason:
            typer.echo(stop_reason, err=True)
    else:
        Console().print(table.render_report(report))
    if html:
        html.write_text(page.render_page(report), encoding="utf-8")
