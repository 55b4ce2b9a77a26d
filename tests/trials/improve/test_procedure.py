import pytest

from benchmarks.gate_simulation import RELIABLE_PASS_RATES, Simulation, TrueEffect
from gearbox_app.trials.budget import BudgetExceededError
from gearbox_app.trials.improve.gate import Gate
from gearbox_app.trials.improve.procedure import count_max_episodes, search_instruction


class RecordingSimulation(Simulation):
    def __init__(self, *proposals):
        super().__init__(TrueEffect(saving=0.5), RELIABLE_PASS_RATES, seed=1)
        self.proposals, self.received_attempts, self.phases = iter(proposals), [], []

    async def propose_instruction(self, attempts):
        self.received_attempts.append(list(attempts))
        return next(self.proposals)

    async def run_episodes(self, phase, arms, slots):
        self.phases.append((phase, dict(arms), len(slots)))
        return await super().run_episodes(phase, arms, slots)

    async def run_search(self, incumbent=None):
        return await search_instruction(self, incumbent, self.split, Gate(), rounds=2, repeats=3)


async def test_proposer_receives_earlier_attempts_on_train_tasks_only():
    simulation = RecordingSimulation("first", "second")
    await simulation.run_search("old")
    assert [[attempt.instruction for attempt in attempts] for attempts in simulation.received_attempts] == [
        ["old"],
        ["old", "first"],
    ]
    assert {
        episode.task for attempt in simulation.received_attempts[-1] for episode in attempt.episodes
    } == set(simulation.split.train)


async def test_search_tests_one_candidate_against_incumbent_once():
    simulation = RecordingSimulation("first", "second")
    result = await simulation.run_search("old")
    assert [phase for phase, _, _ in simulation.phases] == ["train", "train", "validation", "test"]
    assert simulation.phases[-1][1] == {"incumbent": "old", "candidate": result.candidate}
    assert sum(count for _, _, count in simulation.phases) == count_max_episodes(simulation.split, 2, 3)


async def test_search_stops_without_new_proposal():
    simulation = RecordingSimulation(None, "old")
    assert (await simulation.run_search("old")).rejection_reason.code == "run.no_proposal"
    assert len(simulation.phases) == 1


async def test_test_phase_does_not_start_over_budget():
    simulation, episode_counts = RecordingSimulation("first", "second"), []

    def check_budget(episodes):
        episode_counts.append(episodes)
        if len(episode_counts) == 2:
            raise BudgetExceededError

    with pytest.raises(BudgetExceededError):
        await search_instruction(
            simulation, None, simulation.split, Gate(), rounds=2, repeats=3, check_budget=check_budget
        )
    assert (episode_counts, simulation.test_phase_count) == ([188, 156], 0)
