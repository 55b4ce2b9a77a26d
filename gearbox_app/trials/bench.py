"""Runs a benchmark, builds its report, and saves the state from which an interrupted run resumes."""

import asyncio
import hashlib
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from gearbox_app.trials import TrialError, json_file
from gearbox_app.trials.arms import Arm, parse_arms
from gearbox_app.trials.budget import Budget
from gearbox_app.trials.dry_run import resolve_binding
from gearbox_app.trials.episode import Episode, Slot, build_schedule
from gearbox_app.trials.report import Report, compute_totals, evaluate_arms
from gearbox_app.trials.runner import EpisodeRunner, ProviderOutageError, open_runner
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, Task, load_tasks, shuffle_tasks
from gearbox_app.trials.trial_config import TrialConfig, TrialOptions, find_route, load_routes
from gearbox_app.trials.verifier import check_verifiers
from policies.learned.active_runs import read_runs, select_active_runs


class BenchState(msgspec.Struct):
    charged: float = 0
    episodes: list[Episode] = []
    outage: str | None = None
    """The `ProviderOutageError.kind` of the last attempt at the next episode, if that attempt failed."""
    dropped: dict[str, str] = {}


async def prepare_bench(
    options: TrialOptions,
    arms: str,
    tasks_directory: Path | None,
    *,
    seed: int,
    limit: int | None,
    repeats: int,
    cap: float,
) -> Bench:
    """Validates the options, the sandbox and the user's tasks. It makes no model call."""
    directory = tasks_directory or BUILT_IN_TASKS_DIRECTORY
    levers, tasks = parse_arms(arms), shuffle_tasks(load_tasks(directory), seed)[:limit]
    trial_config = await options.create_config(find_route(options.config_path, options.route), directory)
    trial_config = replace(trial_config, routes=load_routes(options.config_path))
    if tasks_directory:
        await check_verifiers(trial_config.sandbox, tasks)
    return Bench(trial_config, await build_arms(trial_config, levers), tasks, repeats, cap)


async def build_arms(trial_config: TrialConfig, levers: Mapping[str, dict[str, str]]) -> dict[str, Arm]:
    """Builds an arm for each entry of `levers`.

    Like the route's other options, its learned instructions apply unless the arm overrides them.
    """
    arms = {}
    for name, arm_levers in levers.items():
        routes = trial_config.list_arm_routes(Arm(arm_levers))
        if arm_levers.get("rules") == "on" and not any(route.options.rules for route in routes):
            raise TrialError(f"Arm {name!r}: route {routes[0].name!r} has no `rules`")
        if arm_levers.get("escalate", "off") != "off" and len(routes) == 1:
            raise TrialError(
                f"Arm {name!r}: escalation needs `loops=on` and a route other than {routes[0].name!r}"
            )
        try:
            active_runs = select_active_runs(read_runs(trial_config.data_dir, routes[0].name))
        except ValueError as error:
            raise TrialError(str(error)) from None
        instructions = [(binding, run.candidate or "") for binding, run in active_runs.items()]
        arm = arms[name] = Arm(arm_levers, instructions)
        # `resolve_binding` also rejects an invalid lever value.
        binding = await resolve_binding(trial_config, name, arm)
        if arm.levers.get("learned") == "on" and binding not in active_runs:
            raise TrialError(
                f"Arm {name!r}: no instruction is learned for {binding.model} "
                f"at effort {binding.effort} on this route"
            )
    return arms


class Bench:
    def __init__(
        self, trial_config: TrialConfig, arms: Mapping[str, Arm], tasks: list[Task], repeats: int, cap: float
    ) -> None:
        self.trial_config, self.arms = trial_config, arms
        self.tasks = {task.name: task for task in tasks}
        self._schedule = list(build_schedule(list(self.tasks), list(arms), repeats))
        self.budget = Budget(cap, *trial_config.list_prices(arms.values()).values())
        self.episodes: list[Episode] = []
        self._outage_kind: str | None = None
        self._dropped_tasks: dict[str, str] = {}
        # The file name hashes every input that affects the results, so only an identical experiment is
        # resumed.
        routes = [
            options for arm in arms.values() for options in trial_config.build_arm_routes(arm, "arm").values()
        ]
        experiment = (
            trial_config.client_model,
            trial_config.effort,
            trial_config.timeout_seconds,
            routes,
            arms,
            tasks,
            repeats,
        )
        name = hashlib.sha256(msgspec.json.encode(experiment)).hexdigest()[:16]
        self.state_path: Path = trial_config.data_dir / "bench" / f"{name}.json"

    @property
    def slots(self) -> list[Slot]:
        return [slot for slot in self._schedule if slot.task not in self._dropped_tasks]

    async def run(self, on_progress: Callable[[], None], fresh: bool = False) -> None:
        try:
            lock = FileLock(self.state_path.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            raise TrialError("A benchmark with the same options is already running") from None
        with lock:
            if not fresh and (state := json_file.read_json(self.state_path, BenchState)):
                self.episodes, self.budget.spent = state.episodes, state.charged
                self._outage_kind, self._dropped_tasks = state.outage, state.dropped
            try:
                await self._run_episodes(on_progress)
            finally:
                self._save_state()
            self.state_path.unlink()

    def build_report(self, stop_reason: str | None = None) -> Report:
        comparison, verdict, reason = evaluate_arms(
            list(self.arms), self.episodes, len(self.episodes) == len(self.slots)
        )
        routes = (route for arm in self.arms.values() for route in self.trial_config.list_arm_routes(arm))
        return Report(
            route=self.trial_config.route.name,
            model=", ".join(dict.fromkeys(map(self.trial_config.get_model_name, routes))),
            priced=self.budget.is_priced,
            budget=self.budget.cap,
            charged=self.budget.spent,
            stopped=stop_reason,
            dropped=self._dropped_tasks,
            baseline=next(iter(self.arms)),
            arms={
                arm: compute_totals([episode for episode in self.episodes if episode.arm == arm])
                for arm in self.arms
            },
            verdict=verdict,
            reason=reason,
            comparison=comparison,
            episodes=self.episodes,
        )

    async def _run_episodes(self, on_progress: Callable[[], None]) -> None:
        on_progress()
        async with open_runner(self.trial_config, self.arms, self.budget) as runner:
            while pending_slots := self.slots[len(self.episodes) :]:
                slot = pending_slots[0]
                try:
                    episode, _ = await runner.run_episode(self.tasks[slot.task], slot)
                    self.episodes.append(episode)
                except ProviderOutageError as outage:
                    await self._drop_task_or_raise(runner, slot, outage)
                self._outage_kind = None
                await asyncio.to_thread(self._save_state)
                on_progress()

    async def _drop_task_or_raise(
        self, runner: EpisodeRunner, slot: Slot, outage: ProviderOutageError
    ) -> None:
        """Drops `slot.task` if the failure is specific to it, and otherwise raises an outage error.

        The failure is specific to the task if it occurs twice with the same `outage.kind` while a control
        task gets responses in the same arm.
        """
        previous_kind, self._outage_kind = self._outage_kind, outage.kind
        other_tasks = [name for name in self.tasks if name != slot.task and name not in self._dropped_tasks]
        if previous_kind != outage.kind or not other_tasks:
            raise outage
        retained_episodes = [episode for episode in self.episodes if episode.task != slot.task]
        # The choice is random so that a second failing task is not the control task on every attempt.
        control_task = retained_episodes[-1].task if retained_episodes else random.choice(other_tasks)
        await runner.run_episode(self.tasks[control_task], slot._replace(task=control_task))
        self.episodes, self._dropped_tasks[slot.task] = retained_episodes, outage.kind

    def _save_state(self) -> None:
        json_file.write_json(
            self.state_path,
            BenchState(self.budget.spent, self.episodes, self._outage_kind, self._dropped_tasks),
        )
