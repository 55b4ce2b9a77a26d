import pytest

from benchmarks.gate_simulation import FLAKY_PASS_RATES, RELIABLE_PASS_RATES, TrueEffect, count_verdicts
from gearbox_app.trials.comparison import compare_arms, decide_verdict
from gearbox_app.trials.episode import Spend
from tests.trials.samples import make_arm_episodes, make_episode

UNKNOWN_SPEND = Spend(output_tokens=None, cost=None, min_cost=0, max_cost=0.1)


@pytest.mark.parametrize(
    ("episodes", "expected_verdict", "expected_reason"),
    [
        (make_arm_episodes("new"), "inconclusive", "noise"),
        (make_arm_episodes("new", cost=0.99), "inconclusive", "noise"),
        (make_arm_episodes("new", cost=0.7), "better", "saves cost"),
        (make_arm_episodes("new", cost=0.99, wall_seconds=5), "better", "saves time"),
        (make_arm_episodes("new", cost=1.5), "worse", "adds cost"),
        (make_arm_episodes("new", cost=1.5, wall_seconds=5), "inconclusive", "saves time but adds cost"),
        (make_arm_episodes("new", cost=0.1, failing=[0]), "inconclusive", "passed fewer"),
        (make_arm_episodes("new", cost=0.1, failing=range(10)), "worse", "passes fewer"),
        (
            make_arm_episodes("new", 28) + make_arm_episodes("new", spend=UNKNOWN_SPEND)[28:],
            "inconclusive",
            "cost is unknown for 2 of 30 tasks",
        ),
        (make_arm_episodes("new", 5, cost=0.1), "inconclusive", "at least 6"),
        (make_arm_episodes("new", 8, cost=0.1), "inconclusive", "rule out a decrease"),
        (
            [*make_arm_episodes("new", 29, cost=0.5), make_episode(29, "new", cost=40)],
            "inconclusive",
            "cost less for each pass",
        ),
    ],
)
def test_decide_verdict_returns_verdict_and_reason(episodes, expected_verdict, expected_reason):

    verdict, reason = decide_verdict(compare_arms(make_arm_episodes("old") + episodes, "new", "old", 0.025))
    assert verdict == expected_verdict
    assert expected_reason in reason


def test_higher_pass_rate_is_better_despite_higher_cost():
    result = compare_arms(
        make_arm_episodes("old", failing=range(12)) + make_arm_episodes("new", cost=2), "new", "old", 0.025
    )
    assert decide_verdict(result)[0] == "better"


def test_repeats_of_one_task_are_one_observation():
    episodes = [
        make_episode(0, name, repeat=repeat, cost=cost)
        for repeat in range(50)
        for name, cost in (("a", 1), ("b", 0.5))
    ]
    result = compare_arms(episodes, "b", "a", 0.025)
    assert (result.tasks, result.pairs, result.cost.high) == (1, 50, None)


def test_unpaired_episode_is_excluded():
    result = compare_arms(
        make_arm_episodes("old", 10) + make_arm_episodes("new", 11, failing=[10]), "new", "old", 0.025
    )
    assert (result.pairs, result.extra_passes) == (10, 0)


def test_unknown_usage_is_not_a_saving():
    result = compare_arms(
        make_arm_episodes("old", spend=UNKNOWN_SPEND) + make_arm_episodes("new", spend=UNKNOWN_SPEND),
        "new",
        "old",
        0.025,
    )
    assert (result.cost.estimate, result.cost.high, result.tokens.estimate) == (None, None, None)
    assert decide_verdict(result)[0] == "inconclusive"


def test_partly_unknown_usage_widens_cost_interval():
    result = compare_arms(
        make_arm_episodes("old")
        + make_arm_episodes("new", spend=Spend(cost=None, min_cost=0.5, max_cost=1.2)),
        "new",
        "old",
        0.025,
    )
    assert (result.cost.estimate, result.cost.low, result.cost.high) == (
        None,
        pytest.approx(0.5),
        pytest.approx(1.2),
    )


@pytest.mark.parametrize("pass_rates", [RELIABLE_PASS_RATES, FLAKY_PASS_RATES])
async def test_noise_is_rarely_reported_as_better(pass_rates):
    assert (await count_verdicts(TrueEffect(), pass_rates, simulation_count=300))["better"] <= 0.05 * 300
