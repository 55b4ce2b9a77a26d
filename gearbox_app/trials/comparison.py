"""Compares an arm with a baseline on their paired episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from gearbox_app.trials.episode import Episode, sum_if_known
from gearbox_app.trials.intervals import Interval, estimate_rate_difference, estimate_ratio

Verdict = Literal["better", "worse", "inconclusive"]

MIN_TASK_COUNT = 6
PASS_RATE_MARGIN = 0.15
"""A saving counts only if the interval excludes a decrease in pass rate of this size."""
MIN_RELATIVE_CHANGE = 0.02
"""A relative change in cost or time counts only if its whole interval exceeds this value."""


class Comparison(Struct, frozen=True, kw_only=True):
    """Paired statistics. Repeats of a task are not independent, so each task is one observation."""

    tasks: int
    pairs: int
    confidence: float
    extra_passes: int
    extra_solved: int
    """The arm's solved tasks minus the baseline's. A task is solved if most of its repeats passed."""
    cheaper_per_pass: bool
    """Computed from totals, so a few expensive tasks can make it disagree with the `cost` ratio."""
    tasks_of_unknown_cost: int = 0
    """The number of tasks in which a model call reported no usage."""
    pass_rate: Interval
    """The arm's pass rate minus the baseline's. The following fields are ratios of arm to baseline."""
    cost: Interval
    wall_seconds: Interval
    steps: Interval
    model_calls: Interval
    tokens: Interval


def compare_arms(episodes: Iterable[Episode], arm: str, baseline: str, alpha: float) -> Comparison:
    episodes_by_slot = {episode.slot: episode for episode in episodes}
    by_task: dict[str, tuple[list[Episode], list[Episode]]] = defaultdict(lambda: ([], []))
    for slot, episode in episodes_by_slot.items():
        if slot.arm == arm and (baseline_episode := episodes_by_slot.get(slot._replace(arm=baseline))):
            by_task[slot.task][0].append(episode)
            by_task[slot.task][1].append(baseline_episode)
    task_pairs = list(by_task.values())
    arm_episodes, baseline_episodes = (
        [episode for task in task_pairs for episode in task[side]] for side in (0, 1)
    )

    def estimate_metric_ratio(
        numerator: Callable[[Episode], float | None], denominator: Callable[[Episode], float | None]
    ) -> Interval:
        return estimate_ratio(
            [
                (sum_if_known(map(numerator, arm_runs)), sum_if_known(map(denominator, baseline_runs)))
                for arm_runs, baseline_runs in task_pairs
            ],
            alpha,
        )

    def estimate_change(metric: Callable[[Episode], float | None]) -> Interval:
        return estimate_metric_ratio(metric, metric)

    # Where usage is unknown, each bound of the interval uses the costs that make the interval widest.
    best_case, worst_case = (
        estimate_metric_ratio(_get_min_cost, _get_max_cost),
        estimate_metric_ratio(_get_max_cost, _get_min_cost),
    )
    return Comparison(
        tasks=len(task_pairs),
        pairs=len(arm_episodes),
        confidence=1 - 2 * alpha,
        extra_passes=_count_passes(arm_episodes) - _count_passes(baseline_episodes),
        extra_solved=sum(
            _is_solved(arm_runs) - _is_solved(baseline_runs) for arm_runs, baseline_runs in task_pairs
        ),
        cheaper_per_pass=sum(map(_get_max_cost, arm_episodes)) * _count_passes(baseline_episodes)
        < sum(map(_get_min_cost, baseline_episodes)) * _count_passes(arm_episodes),
        tasks_of_unknown_cost=sum(
            any(_get_min_cost(episode) < _get_max_cost(episode) for episode in arm_runs + baseline_runs)
            for arm_runs, baseline_runs in task_pairs
        ),
        pass_rate=estimate_rate_difference(
            [
                (_count_passes(arm_runs) - _count_passes(baseline_runs)) / len(arm_runs)
                for arm_runs, baseline_runs in task_pairs
            ],
            alpha,
        ),
        cost=Interval(
            best_case.estimate if best_case == worst_case else None, best_case.low, worst_case.high
        ),
        wall_seconds=estimate_change(lambda episode: episode.wall_seconds),
        steps=estimate_change(lambda episode: episode.steps),
        model_calls=estimate_change(lambda episode: episode.spend.model_calls),
        tokens=estimate_change(lambda episode: episode.spend.tokens),
    )


def decide_verdict(comparison: Comparison) -> tuple[Verdict, str]:
    """Returns the verdict and its reason. Pass rate takes precedence, then cost, then wall time."""
    if comparison.tasks < MIN_TASK_COUNT:
        return "inconclusive", f"a verdict needs at least {MIN_TASK_COUNT} paired tasks"
    if comparison.pass_rate.is_below(0):
        return "worse", "it passes fewer tasks"
    if comparison.pass_rate.is_above(0):
        return "better", "it passes more tasks"
    metrics = {"cost": comparison.cost, "time": comparison.wall_seconds}
    reduced = " and ".join(
        name for name, change in metrics.items() if change.is_below(1 - MIN_RELATIVE_CHANGE)
    )
    increased = " and ".join(
        name for name, change in metrics.items() if change.is_above(1 + MIN_RELATIVE_CHANGE)
    )
    if reduced and increased:
        return "inconclusive", f"it saves {reduced} but adds {increased}"
    if increased and comparison.extra_passes <= 0:
        return "worse", f"it adds {increased} and passes no more"
    if (unknown_count := comparison.tasks_of_unknown_cost) and (not reduced or comparison.cost.high is None):
        detail = f"it saves {reduced}" if reduced else "no other difference decides"
        return "inconclusive", f"cost is unknown for {unknown_count} of {comparison.tasks} tasks; {detail}"
    if not reduced:
        return "inconclusive", "no difference is distinguishable from noise"
    if comparison.extra_passes < 0:
        return "inconclusive", f"it saves {reduced} but passed fewer runs"
    if comparison.cost.high is None or not comparison.cheaper_per_pass:
        return (
            "inconclusive",
            f"it saves {reduced} on a typical task, but is not shown to cost less for each pass",
        )
    if not comparison.pass_rate.is_above(-PASS_RATE_MARGIN):
        return (
            "inconclusive",
            f"it saves {reduced}, but more runs are needed to rule out a decrease in pass rate",
        )
    return "better", f"it saves {reduced} and passes as many"


def _get_min_cost(episode: Episode) -> float:
    return episode.spend.min_cost


def _get_max_cost(episode: Episode) -> float:
    return episode.spend.max_cost


def _count_passes(episodes: list[Episode]) -> int:
    return sum(episode.passed for episode in episodes)


def _is_solved(episodes: list[Episode]) -> bool:
    return 2 * _count_passes(episodes) > len(episodes)
