"""The acceptance rules that a proposed instruction must pass before it is activated."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from gearbox_app.trials.comparison import MIN_RELATIVE_CHANGE, PASS_RATE_MARGIN, Comparison, compare_arms
from gearbox_app.trials.episode import Episode
from gearbox_app.trials.intervals import estimate_rate_difference
from gearbox_app.trials.task import Task, shuffle_tasks
from proxy.utils.reasons import Reason, make_reason

INCUMBENT = "incumbent"
LIFETIME_ALPHA = 0.05


class TaskSplit(Struct, frozen=True):
    seed: int
    train: list[str]
    validation: list[str]
    test: list[str]


def split_tasks(tasks: Sequence[Task], seed: int, trained_on: Collection[str] = ()) -> TaskSplit:
    """Splits `tasks` into 20% TRAIN, 20% validation and 60% TEST.

    A task in `trained_on` was shown to the proposer, so it never becomes a TEST task, even if the task set
    changes.
    """
    names = sorted(
        (task.name for task in shuffle_tasks(tasks, seed)), key=lambda name: name not in trained_on
    )
    fifth_count = round(len(names) / 5)
    train_count = max(fifth_count, sum(name in trained_on for name in names))
    return TaskSplit(
        seed,
        names[:train_count],
        names[train_count : train_count + fifth_count],
        names[train_count + fifth_count :],
    )


def select_candidate(validation: Sequence[Episode], candidates: Sequence[str]) -> str | None:
    """Returns the eligible candidate with the lowest cost per pass, or None.

    The validation set is small, so only clearly worse candidates are ineligible.
    """

    def count_passes(arm: str) -> int:
        return sum(episode.passed for episode in validation if episode.arm == arm)

    def compute_cost_per_pass(arm: str) -> float:
        return sum(episode.spend.max_cost for episode in validation if episode.arm == arm) / count_passes(arm)

    tolerance = max(1, sum(episode.arm == INCUMBENT for episode in validation) // 4)
    eligible_arms = [
        arm
        for arm in candidates
        if count_passes(arm) >= max(1, count_passes(INCUMBENT) - tolerance)
        and not compare_arms(validation, arm, INCUMBENT, alpha=0.25).cost.is_above(1)
    ]
    return min(eligible_arms, key=compute_cost_per_pass, default=None)


class Gate(Struct, frozen=True):
    attempt_number: int = 1
    """The number of candidates that were evaluated on these TEST tasks, including this one."""
    margin: float = PASS_RATE_MARGIN

    @property
    def alpha(self) -> float:
        """The error probability for this attempt.

        The fractions 1/2, 1/6, 1/12, ... sum to 1, so the total over all attempts never exceeds
        `LIFETIME_ALPHA`.
        """
        return LIFETIME_ALPHA / (self.attempt_number * (self.attempt_number + 1))

    def is_passable(self, task_count: int) -> bool:
        """Returns whether a candidate that ties on all `task_count` tasks could pass the gate."""
        return estimate_rate_difference([0] * task_count, self.alpha).is_above(-self.margin)

    def get_rejection_reason(self, comparison: Comparison) -> Reason | None:
        if comparison.extra_solved < 0:
            return make_reason("run.fewer_solved", "it solved fewer TEST tasks")
        if not comparison.pass_rate.is_above(-self.margin):
            return make_reason("run.pass_rate", "a fall in pass rate could not be ruled out")
        if comparison.cost.high is None:
            return make_reason(
                "run.unknown_cost", "its cost is unknown, because the provider did not report usage"
            )
        if not (comparison.cost.is_below(1 - MIN_RELATIVE_CHANGE) and comparison.cheaper_per_pass):
            return make_reason("run.no_saving", "no saving was shown")
        return None
