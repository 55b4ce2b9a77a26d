"""The results of a benchmark. The terminal table and the HTML page only render these values."""

from collections.abc import Sequence

from msgspec import Struct

from gearbox_app.trials.comparison import Comparison, Verdict, compare_arms, decide_verdict
from gearbox_app.trials.episode import Episode, Spend
from gearbox_app.trials.intervals import Interval
from proxy.sessions.formatting import format_unpriced_calls

ALPHA = 0.025


class ArmTotals(Struct, frozen=True):
    runs: int
    passed: int
    pass_rate: float | None
    wall_seconds: float
    steps: int
    model_calls: int
    tokens: int | None
    fresh_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost: float | None
    unpriced_calls: int | None = None


class Report(Struct, frozen=True, kw_only=True):
    route: str
    model: str
    priced: bool
    """Whether the model has a price. If it has none, costs are compared at the highest known rates."""
    budget: float
    charged: float
    """The amount charged against the cap.

    It includes interrupted episodes, and the maximum cost of each call whose usage is unknown.
    """
    stopped: str | None
    """The reason that the run is unfinished, or None if it finished."""
    dropped: dict[str, str] = {}
    """The tasks for which the provider gave no response, each with the kind of failure."""
    baseline: str
    arms: dict[str, ArmTotals]
    verdict: dict[str, Verdict]
    reason: dict[str, str]
    comparison: dict[str, Comparison]
    episodes: list[Episode]


def evaluate_arms(
    arms: Sequence[str], episodes: list[Episode], is_finished: bool
) -> tuple[dict[str, Comparison], dict[str, Verdict], dict[str, str]]:
    """Returns each arm's comparison with the baseline, its verdict and the reason.

    Each extra arm raises the probability of a false positive, so the arms share `ALPHA`. Stopping early
    raises it too, so an unfinished run is always inconclusive.
    """
    baseline, *other_arms = arms
    comparisons = {arm: compare_arms(episodes, arm, baseline, ALPHA / len(other_arms)) for arm in other_arms}
    unfinished_verdict: tuple[Verdict, str] = "inconclusive", "the run is unfinished"
    verdicts = {
        arm: decide_verdict(comparison) if is_finished else unfinished_verdict
        for arm, comparison in comparisons.items()
    }
    return (
        comparisons,
        {arm: pair[0] for arm, pair in verdicts.items()},
        {arm: pair[1] for arm, pair in verdicts.items()},
    )


def compute_totals(episodes: Sequence[Episode]) -> ArmTotals:
    spend = sum((episode.spend for episode in episodes), Spend())
    pass_count = sum(episode.passed for episode in episodes)
    return ArmTotals(
        runs=len(episodes),
        passed=pass_count,
        pass_rate=pass_count / len(episodes) if episodes else None,
        wall_seconds=sum(episode.wall_seconds for episode in episodes),
        steps=sum(episode.steps for episode in episodes),
        model_calls=spend.model_calls,
        tokens=spend.tokens,
        fresh_tokens=spend.fresh_tokens,
        cached_tokens=spend.cached_tokens,
        output_tokens=spend.output_tokens,
        cost=spend.cost,
        unpriced_calls=spend.unpriced_calls,
    )


def format_means(arm: ArmTotals) -> dict[str, str]:
    """Returns the formatted mean of each metric of `arm`, keyed by row label."""

    def format_mean(total: float | None, pattern: str) -> str:
        return "unknown" if total is None or not arm.runs else pattern.format(total / arm.runs)

    return {
        "Passed": f"{arm.passed} of {arm.runs}",
        "Cost": format_unknown_cost(arm.unpriced_calls)
        if arm.cost is None
        else format_mean(arm.cost, "${:.4f}"),
        "Wall time": format_mean(arm.wall_seconds, "{:.1f} s"),
        "Steps": format_mean(arm.steps, "{:.1f}"),
        "Model calls": format_mean(arm.model_calls, "{:.1f}"),
        "Fresh tokens": format_mean(arm.fresh_tokens, "{:,.0f}"),
        "Cached tokens": format_mean(arm.cached_tokens, "{:,.0f}"),
        "Output tokens": format_mean(arm.output_tokens, "{:,.0f}"),
    }


def format_unknown_cost(unpriced_calls: int | None) -> str:
    return f"unknown ({format_unpriced_calls(unpriced_calls)})" if unpriced_calls else "unknown"


def compute_changes(comparison: Comparison) -> dict[str, Interval]:
    """Returns the change in each metric on a common scale, where 0 means no change."""
    ratios = {"Cost": comparison.cost, "Wall time": comparison.wall_seconds, "Steps": comparison.steps}
    ratios |= {"Model calls": comparison.model_calls, "Tokens": comparison.tokens}
    return {"Pass rate (points)": comparison.pass_rate} | {
        name: Interval(
            *(None if value is None else value - 1 for value in (ratio.estimate, ratio.low, ratio.high))
        )
        for name, ratio in ratios.items()
    }


def format_interval(change: Interval) -> str:
    estimate, low, high = (
        "unknown" if value is None else f"{value:+.1%}"
        for value in (change.estimate, change.low, change.high)
    )
    return estimate if change.low is None and change.high is None else f"{estimate} ({low} to {high})"


def build_notes(report: Report) -> list[str]:
    unpriced_note = (
        "The model's price is unknown, so costs are compared, and the cap is charged, at default rates."
    )
    charge_note = f"${report.charged:.4f} of the ${report.budget:g} cap is charged."
    if any(arm.cost is None for arm in report.arms.values()):
        charge_note += " Unpriced calls are charged at an estimate."
    dropped_notes = [
        f"Task {task!r} is excluded from every arm: it failed twice ({kind}) "
        f"while another task got responses."
        for task, kind in report.dropped.items()
    ]
    return [
        note
        for note in (report.stopped, *dropped_notes, None if report.priced else unpriced_note, charge_note)
        if note
    ]
