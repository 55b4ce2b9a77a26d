"""Measures the decisions of `gearbox improve` and `gearbox bench` when the true effect is known.

The real procedure, gate and verdict run against a simulated agent. Run it with `python -m
benchmarks.gate_simulation`.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from gearbox_app.trials.comparison import compare_arms, decide_verdict
from gearbox_app.trials.episode import Episode, Slot, Spend, build_schedule
from gearbox_app.trials.improve.gate import Gate, TaskSplit, split_tasks
from gearbox_app.trials.improve.procedure import ImprovementAttempt, Phase, search_instruction
from gearbox_app.trials.task import BUILT_IN_TASKS_DIRECTORY, load_tasks

TASKS = load_tasks(BUILT_IN_TASKS_DIRECTORY)

# Standard deviations of the logarithm of cost.
TASK_SIGMA = 0.6
RUN_SIGMA = 0.35
EFFECT_SIGMA = 0.15

RELIABLE_PASS_RATES = (0.95, 1.0)
FLAKY_PASS_RATES = (0.5, 0.9)
PASS_RATE_RANGES = (RELIABLE_PASS_RATES, FLAKY_PASS_RATES)


@dataclass(frozen=True)
class TrueEffect:
    saving: float = 0
    task_failure_rate: float = 0
    """The probability that the instruction makes a task fail on every run."""
    run_failure_rate: float = 0
    """The probability that the instruction makes an otherwise passing run fail."""


SCENARIOS = {
    "useless": TrueEffect(),
    "saves 25%": TrueEffect(saving=0.25),
    "saves 25%, breaks a fifth of tasks": TrueEffect(saving=0.25, task_failure_rate=0.2),
    "saves 25%, fails a fifth of runs": TrueEffect(saving=0.25, run_failure_rate=0.2),
}


class Simulation:
    """Simulates tasks of varying cost and pass rate. Every proposed instruction has `true_effect`."""

    def __init__(self, true_effect: TrueEffect, pass_rates: tuple[float, float], seed: int) -> None:
        self.true_effect, self.random = true_effect, Random(seed)
        self.task_costs = {task.name: self.random.lognormvariate(0, TASK_SIGMA) for task in TASKS}
        self.task_pass_rates = {task.name: self.random.uniform(*pass_rates) for task in TASKS}
        self.effects: dict[tuple[str, str], tuple[float, float]] = {}
        self.split: TaskSplit = split_tasks(TASKS, seed)
        self.test_phase_count = 0

    async def propose_instruction(self, attempts: Sequence[ImprovementAttempt]) -> str:
        return f"instruction {self.random.random()}"

    async def run_episodes(
        self, phase: Phase, arms: Mapping[str, str | None], slots: Sequence[Slot]
    ) -> list[Episode]:
        self.test_phase_count += phase == "test"
        return [self._simulate_episode(slot, arms[slot.arm]) for slot in slots]

    def _simulate_episode(self, slot: Slot, instruction: str | None) -> Episode:
        cost_factor, pass_factor = self._sample_effect(instruction, slot.task) if instruction else (1, 1)
        cost = self.task_costs[slot.task] * cost_factor * self.random.lognormvariate(0, RUN_SIGMA)
        return Episode(
            **slot._asdict(),
            passed=self.random.random() < self.task_pass_rates[slot.task] * pass_factor,
            wall_seconds=60 * cost * self.random.lognormvariate(0, 0.25),
            steps=math.ceil(8 * cost),
            spend=Spend(cost=cost, min_cost=cost, max_cost=cost),
        )

    def _sample_effect(self, instruction: str, task: str) -> tuple[float, float]:
        if (instruction, task) not in self.effects:
            cost_factor = (1 - self.true_effect.saving) * self.random.lognormvariate(
                -(EFFECT_SIGMA**2) / 2, EFFECT_SIGMA
            )
            always_fails = self.random.random() < self.true_effect.task_failure_rate
            self.effects[instruction, task] = (
                cost_factor,
                0 if always_fails else 1 - self.true_effect.run_failure_rate,
            )
        return self.effects[instruction, task]


async def measure_activation_rate(
    true_effect: TrueEffect,
    pass_rates: tuple[float, float],
    simulation_count: int,
    max_attempts: int = 1,
    attempt_number: int = 1,
) -> float:
    """Returns the fraction of simulations that activate a candidate.

    Each simulation makes up to `max_attempts` runs on the same TEST tasks.
    """
    activation_count = 0
    for seed in range(simulation_count):
        simulation = Simulation(true_effect, pass_rates, seed)
        for _ in range(max_attempts):
            gate = Gate(attempt_number + simulation.test_phase_count)
            if not gate.is_passable(len(simulation.split.test)):
                break
            if not (
                await search_instruction(simulation, None, simulation.split, gate, rounds=2, repeats=3)
            ).rejection_reason:
                activation_count += 1
                break
    return activation_count / simulation_count


async def count_verdicts(
    true_effect: TrueEffect, pass_rates: tuple[float, float], simulation_count: int
) -> Counter[str]:
    """Counts the verdicts of simulated two-arm benchmarks that run each task once."""
    arms = {"off": None, "on": "instruction"}
    slots = list(build_schedule([task.name for task in TASKS], list(arms), 1))
    runs = [
        await Simulation(true_effect, pass_rates, seed).run_episodes("test", arms, slots)
        for seed in range(simulation_count)
    ]
    return Counter(decide_verdict(compare_arms(episodes, "on", "off", 0.025))[0] for episodes in runs)


async def format_rates(true_effect: TrueEffect, simulation_count: int, **options: int) -> list[str]:
    """Returns the activation rate for each of `PASS_RATE_RANGES`, as a percentage."""
    return [
        f"{await measure_activation_rate(true_effect, pass_rates, simulation_count, **options):.1%}"
        for pass_rates in PASS_RATE_RANGES
    ]


async def main(simulation_count: int = 2000) -> None:
    print("improve: activated (reliable tasks, flaky tasks)")
    for name, true_effect in SCENARIOS.items():
        single_run_rates = await format_rates(true_effect, simulation_count)
        repeated_run_rates = await format_rates(true_effect, simulation_count // 4, max_attempts=30)
        print(f"  {name:36} in one run {single_run_rates}, in any of 30 {repeated_run_rates}")
    for attempt_number in (2, 3, 5):
        rates = await format_rates(SCENARIOS["saves 25%"], simulation_count, attempt_number=attempt_number)
        print(f"  saves 25%, on attempt {attempt_number} at the TEST tasks: {rates}")
    print("bench: better / worse (reliable tasks, flaky tasks)")
    for name, true_effect in SCENARIOS.items():
        counts = [
            await count_verdicts(true_effect, pass_rates, simulation_count) for pass_rates in PASS_RATE_RANGES
        ]
        print(
            f"  {name:36}",
            [
                f"{count['better'] / simulation_count:.1%} / {count['worse'] / simulation_count:.1%}"
                for count in counts
            ],
        )


if __name__ == "__main__":
    asyncio.run(main())
