"""Implements `gearbox improve start`: validates the options and runs with a progress bar."""

from collections.abc import Mapping
from pathlib import Path

from gearbox_app.trials.improve.history import Run, Trigger
from gearbox_app.trials.improve.run import run_improvement
from gearbox_app.trials.improve.summary import format_progress
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, load_tasks
from gearbox_app.trials.terminal import cancel_on_signal, open_progress_bar
from gearbox_app.trials.trial_config import TrialOptions, find_route
from gearbox_app.trials.verifier import check_verifiers
from policies.learned.options import get_learned_options


async def improve_route(
    options: TrialOptions,
    overrides: Mapping[str, object],
    trigger: Trigger,
    snapshot_path: Path | None = None,
) -> Run:
    """The values of `overrides` that are not None replace the route's `learned` options.

    The route is read from `snapshot_path`, if set. The sandbox hides the directory of the real config anyway.
    """
    route = find_route(snapshot_path or options.config_path, options.route)
    learned_options = get_learned_options(route).model_copy(
        update={name: value for name, value in overrides.items() if value}
    )
    tasks_directory = learned_options.tasks or BUILT_IN_TASKS_DIRECTORY
    trial_config = await options.create_config(route, tasks_directory)
    cancel_on_signal()
    tasks = load_tasks(tasks_directory)
    if learned_options.tasks:
        await check_verifiers(trial_config.sandbox, tasks)
    with open_progress_bar() as update_progress:
        return await run_improvement(
            trial_config, tasks, learned_options, trigger, lambda run: update_progress(*format_progress(run))
        )
