"""Executes one `gearbox improve` run with real episodes, and records its outcome in the history."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from gearbox_app.trials import TrialError
from gearbox_app.trials.agent import MAX_OUTPUT_TOKENS
from gearbox_app.trials.arms import Arm
from gearbox_app.trials.budget import Budget, BudgetExceededError
from gearbox_app.trials.dry_run import resolve_binding
from gearbox_app.trials.episode import Episode, Slot
from gearbox_app.trials.improve import proposer
from gearbox_app.trials.improve.gate import INCUMBENT, Gate, TaskSplit, split_tasks
from gearbox_app.trials.improve.history import HistoryFile, PhaseCost, Run, RunHistory, Trigger
from gearbox_app.trials.improve.procedure import (
    CANDIDATE,
    ImprovementAttempt,
    Phase,
    SearchResult,
    count_max_episodes,
    search_instruction,
)
from gearbox_app.trials.meter import Meter
from gearbox_app.trials.pricing import Pricing
from gearbox_app.trials.runner import open_runner
from gearbox_app.trials.task import Task
from gearbox_app.trials.trial_config import TrialConfig
from policies.learned.binding import Binding
from policies.learned.options import LearnedOptions
from proxy.utils.reasons import make_reason

POLL_INTERVAL_SECONDS = 0.1

ProgressCallback = Callable[[Run], None]


async def run_improvement(
    trial_config: TrialConfig,
    tasks: list[Task],
    options: LearnedOptions,
    trigger: Trigger,
    on_progress: ProgressCallback,
) -> Run:
    """Executes a run and returns it.

    It raises `TrialError` only if the run cannot start; a later failure is recorded in the run's `status` and
    `reason`.
    """
    history_file = HistoryFile(trial_config.data_dir, trial_config.route.name)
    binding = await resolve_binding(trial_config, INCUMBENT, Arm())
    with history_file.hold_run_lock():
        with history_file.edit_history() as history:
            history.fail_abandoned_runs()
            split, gate = plan_run(history, binding, tasks)
            run = Run(
                id=len(history.runs) + 1, trigger=trigger, binding=binding, split=split, budget=options.budget
            )
            run.incumbent = history.get_instruction(binding)
            run.max_episodes = count_max_episodes(split, options.rounds, options.repeats)
            history.runs.append(run)
        backend = _TrialBackend(trial_config, tasks, binding, history_file, run, on_progress)
        search_task = asyncio.create_task(
            search_instruction(
                backend, run.incumbent, split, gate, options.rounds, options.repeats, backend.check_budget
            )
        )
        try:
            while not (search_task.done() or history_file.cancel_path.exists()):
                await asyncio.wait([search_task], timeout=POLL_INTERVAL_SECONDS)
        except asyncio.CancelledError:
            history_file.cancel_path.touch()
        search_task.cancel()
        await asyncio.wait([search_task])
        try:
            _record_outcome(run, search_task, is_cancelled=history_file.cancel_path.exists())
        finally:
            backend.save_run()
    return run


def plan_run(history: RunHistory, binding: Binding, tasks: list[Task]) -> tuple[TaskSplit, Gate]:
    """Returns the task split and the gate for the next run.

    A route keeps its first seed, because a new seed would move the incumbent's TRAIN tasks into TEST.
    """
    previous_splits = [run.split for run in history.runs if run.split]
    seed = previous_splits[0].seed if previous_splits else secrets.randbelow(2**31)
    split = split_tasks(
        tasks, seed, trained_on={name for previous in previous_splits for name in previous.train}
    )
    gate = Gate(attempt_number=history.count_test_attempts(binding, split.test) + 1)
    if not gate.is_passable(len(split.test)):
        detail = f" after {gate.attempt_number - 1} earlier runs" if gate.attempt_number > 1 else ""
        raise TrialError(
            f"{len(split.test)} TEST tasks are too few for any instruction to pass the gate{detail}. "
            "Specify a directory with more tasks in --tasks or `learned.tasks`"
        )
    return split, gate


def _record_outcome(run: Run, search_task: asyncio.Task[SearchResult], is_cancelled: bool) -> None:
    run.ended = time.time()
    run.set_outcome("failed", make_reason("run.unexpected_error", "an unexpected error"))
    if is_cancelled:
        run.set_outcome("cancelled", make_reason("run.cancelled", "it was cancelled"))
    elif isinstance(error := search_task.exception(), TrialError | OSError):
        run.set_outcome("over-budget" if isinstance(error, BudgetExceededError) else "failed", str(error))
    else:
        rejection_reason, _, run.test = search_task.result()
        run.set_outcome(
            "rejected" if rejection_reason else "activated",
            rejection_reason or make_reason("run.activated", "it solved as many TEST tasks and cost less"),
        )


class _TrialBackend:
    def __init__(
        self,
        trial_config: TrialConfig,
        tasks: list[Task],
        binding: Binding,
        history_file: HistoryFile,
        run: Run,
        on_progress: ProgressCallback,
    ) -> None:
        self._trial_config, self._binding, self._history_file, self._run = (
            trial_config,
            binding,
            history_file,
            run,
        )
        self._tasks = {task.name: task for task in tasks}
        self._on_progress = on_progress
        self._budget = Budget(run.budget, trial_config.price)
        self._train_traces: dict[Slot, list[str]] = {}

    async def run_episodes(
        self, phase: Phase, arms: Mapping[str, str | None], slots: Sequence[Slot]
    ) -> list[Episode]:
        self._run.candidate = arms.get(CANDIDATE)
        trial_arms = {
            name: Arm({"learned": "on"}, [(self._binding, text)] if text else [])
            for name, text in arms.items()
        }
        episodes = []
        async with open_runner(self._trial_config, trial_arms, self._budget) as runner:
            for slot in slots:
                meter = runner.create_meter(slot.arm)
                with self._track_phase_cost(phase, meter) as cost:
                    episode, trace = await runner.run_episode(self._tasks[slot.task], slot, meter)
                    cost.episodes += 1
                    self._run.episodes += 1
                episodes.append(episode)
                if phase == "train":
                    self._train_traces[slot] = trace
        return episodes

    async def propose_instruction(self, attempts: Sequence[ImprovementAttempt]) -> str | None:
        # These stages add instructions for an agent's workflow, which do not apply to the proposer.
        proposer_arm = Arm({"gear": "off", "intent": "off", "plans": "off"})
        async with open_runner(self._trial_config, {"proposer": proposer_arm}, self._budget) as runner:
            meter = runner.create_meter("proposer")
            with self._track_phase_cost("propose", meter):
                text = await proposer.request_proposal(
                    self._trial_config, meter, attempts, self._train_traces
                )
                self._run.proposals += [text] if text else []
        return text

    def check_budget(self, episode_count: int) -> None:
        episode_charges = sum(cost.charged for cost in self._run.phases.values() if cost.episodes)
        self._budget.check_projected_cost(
            episode_count,
            episode_charges / self._run.episodes,
            Pricing(self._trial_config.price).estimate_max_cost(0, MAX_OUTPUT_TOKENS),
        )

    def save_run(self) -> None:
        with self._history_file.edit_history() as history:
            history.runs[-1] = self._run
        self._on_progress(self._run)

    @contextmanager
    def _track_phase_cost(self, phase: Phase, meter: Meter) -> Iterator[PhaseCost]:
        run, spent_before = self._run, self._budget.spent
        run.phase, cost = phase, run.phases.setdefault(phase, PhaseCost())
        self.save_run()
        try:
            yield cost
        finally:
            cost.spend += meter.spend
            cost.charged += self._budget.spent - spent_before
            run.charged = self._budget.spent
            self.save_run()
