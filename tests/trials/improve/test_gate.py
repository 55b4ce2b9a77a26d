import pytest

from benchmarks.gate_simulation import (
    FLAKY_PASS_RATES,
    RELIABLE_PASS_RATES,
    SCENARIOS,
    TASKS,
    measure_activation_rate,
)
from gearbox_app.trials.comparison import compare_arms
from gearbox_app.trials.episode import Spend
from gearbox_app.trials.improve.gate import INCUMBENT, LIFETIME_ALPHA, Gate, select_candidate, split_tasks
from tests.trials.samples import make_arm_episodes


@pytest.mark.parametrize("pass_rates", [RELIABLE_PASS_RATES, FLAKY_PASS_RATES])
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != "saves 25%"])
async def test_gate_rarely_activates_useless_or_harmful_instruction(scenario, pass_rates):
    assert await measure_activation_rate(SCENARIOS[scenario], pass_rates, simulation_count=200) <= 0.05


async def test_gate_usually_activates_real_saving():
    assert (
        await measure_activation_rate(SCENARIOS["saves 25%"], RELIABLE_PASS_RATES, simulation_count=200)
        >= 0.8
    )


@pytest.mark.slow
async def test_repeated_attempts_stay_within_lifetime_alpha():
    assert (
        await measure_activation_rate(
            SCENARIOS["useless"], RELIABLE_PASS_RATES, simulation_count=100, max_attempts=20
        )
        <= 0.05
    )
    assert sum(Gate(use).alpha for use in range(1, 10_000)) < LIFETIME_ALPHA


@pytest.mark.parametrize(
    ("candidate", "expected_code"),
    [
        (make_arm_episodes("new", cost=0.7), None),
        (make_arm_episodes("new", cost=0.99), "run.no_saving"),
        (make_arm_episodes("new", cost=0.1, failing=[3]), "run.fewer_solved"),
        (make_arm_episodes("new", 8, cost=0.1), "run.pass_rate"),
    ],
)
def test_gate_returns_rejection_reason(candidate, expected_code):
    comparison = compare_arms(make_arm_episodes(INCUMBENT) + candidate, "new", INCUMBENT, Gate().alpha)
    reason = Gate().get_rejection_reason(comparison)
    assert (reason and reason.code) == expected_code


def test_gate_rejects_unknown_usage():
    episodes = make_arm_episodes(INCUMBENT, spend=Spend(cost=None, max_cost=9)) + make_arm_episodes(
        "new", spend=Spend(cost=None, max_cost=1)
    )
    comparison = compare_arms(episodes, "new", INCUMBENT, Gate().alpha)
    assert Gate().get_rejection_reason(comparison).code == "run.unknown_cost"


def test_select_candidate_returns_cheapest_eligible_arm():
    episodes = (
        make_arm_episodes(INCUMBENT, 8)
        + make_arm_episodes("failing", 8, cost=0.1, failing=range(4))
        + make_arm_episodes("expensive", 8, cost=2)
    )
    assert select_candidate(episodes, ["failing", "expensive"]) is None
    episodes += make_arm_episodes("good", 8, cost=0.9) + make_arm_episodes("best", 8, cost=0.6)
    assert select_candidate(episodes, ["failing", "expensive", "good", "best"]) == "best"


def test_split_is_20_20_60_and_determined_by_seed():
    split = split_tasks(TASKS[:40], seed=7)
    assert [len(split.train), len(split.validation), len(split.test)] == [8, 8, 24]
    assert sorted(split.train + split.validation + split.test) == [task.name for task in TASKS[:40]]
    assert split == split_tasks(TASKS[:40], seed=7)
    assert split.test != split_tasks(TASKS[:40], seed=8).test


def test_split_keeps_previously_trained_tasks_in_train():
    trained_tasks = split_tasks(TASKS, seed=1).test[:12]
    assert set(split_tasks(TASKS, seed=1, trained_on=trained_tasks).train) == set(trained_tasks)
