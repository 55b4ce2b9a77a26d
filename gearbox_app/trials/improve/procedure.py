"""The phases of one improvement run, independent of how episodes run and how the history is stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from gearbox_app.trials.comparison import Comparison, compare_arms
from gearbox_app.trials.episode import Episode, Slot, build_schedule
from gearbox_app.trials.improve.gate import INCUMBENT, Gate, TaskSplit, select_candidate
from proxy.utils.reasons import Reason, make_reason

Phase = Literal["train", "propose", "validation", "test"]
CANDIDATE = "candidate"


class ImprovementAttempt(NamedTuple):
    """An instruction and its TRAIN episodes. The proposer receives no other data."""

    instruction: str | None
    episodes: list[Episode]


class SearchResult(NamedTuple):
    rejection_reason: Reason | None
    candidate: str | None = None
    test: Comparison | None = None


class SearchBackend(Protocol):
    async def run_episodes(
        self, phase: Phase, arms: Mapping[str, str | None], slots: Sequence[Slot]
    ) -> list[Episode]:
        """Runs one episode for each of `slots`. `arms` maps each arm name to its instruction."""

    async def propose_instruction(self, attempts: Sequence[ImprovementAttempt]) -> str | None: ...


async def search_instruction(
    backend: SearchBackend,
    incumbent: str | None,
    split: TaskSplit,
    gate: Gate,
    rounds: int,
    repeats: int,
    check_budget: Callable[[int], None] = lambda episode_count: None,
) -> SearchResult:
    """Proposes instructions, selects one on the validation tasks, and tests it against `incumbent`.

    `check_budget` takes an episode count and raises if that many more episodes would exceed the budget.
    """

    async def run_phase(
        phase: Phase, arms: Mapping[str, str | None], task_names: list[str], repeat_count: int
    ) -> list[Episode]:
        return await backend.run_episodes(
            phase, arms, list(build_schedule(task_names, list(arms), repeat_count))
        )

    attempts = [
        ImprovementAttempt(incumbent, await run_phase("train", {INCUMBENT: incumbent}, split.train, 1))
    ]
    check_budget(count_max_episodes(split, rounds, repeats) - len(split.train))
    candidates: dict[str, str] = {}
    for round_number in range(1, rounds + 1):
        text = await backend.propose_instruction(attempts)
        if not text or text in (incumbent, *candidates.values()):
            continue
        name = f"round-{round_number}"
        candidates[name] = text
        # The last round skips TRAIN, because no later proposal would use its traces.
        if round_number < rounds:
            attempts.append(ImprovementAttempt(text, await run_phase("train", {name: text}, split.train, 1)))
    if not candidates:
        return SearchResult(make_reason("run.no_proposal", "the model proposed no usable instruction"))

    validation = await run_phase("validation", {INCUMBENT: incumbent, **candidates}, split.validation, 1)
    if not (selected_name := select_candidate(validation, list(candidates))):
        return SearchResult(
            make_reason("run.worse_on_validation", "every proposal did worse on the validation tasks")
        )

    # The budget is checked first, because an interrupted TEST phase still counts as an attempt.
    check_budget(_count_test_episodes(split, repeats))
    candidate = candidates[selected_name]
    episodes = await run_phase("test", {INCUMBENT: incumbent, CANDIDATE: candidate}, split.test, repeats)
    comparison = compare_arms(episodes, CANDIDATE, INCUMBENT, gate.alpha)
    return SearchResult(gate.get_rejection_reason(comparison), candidate, comparison)


def count_max_episodes(split: TaskSplit, rounds: int, repeats: int) -> int:
    return (
        len(split.train) * rounds
        + len(split.validation) * (rounds + 1)
        + _count_test_episodes(split, repeats)
    )


def _count_test_episodes(split: TaskSplit, repeats: int) -> int:
    return len(split.test) * repeats * 2
