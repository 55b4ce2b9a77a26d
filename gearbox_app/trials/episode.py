"""An episode is one attempt at one task in one arm. This module also defines their order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import force_setattr


class Spend(Struct, frozen=True, kw_only=True):
    """The usage and cost of a set of model calls.

    If any call reports no usage, the token counts and the cost are None.
    """

    model_calls: int = 0
    fresh_tokens: int | None = 0
    cached_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: float | None = 0
    """The cost in US dollars, without off-peak discounts. It is also None if the price is unknown."""
    unpriced_calls: int | None = None
    """The number of calls of unknown cost. It is None only in files from 0.1.0, which lack it."""
    min_cost: float = field(default=0, name="least")
    max_cost: float = field(default=0, name="most")
    """Bounds on the cost, which are equal if all usage is known.

    They use the highest known rates if the model has no price.
    """

    def __post_init__(self) -> None:
        if self.cost is not None:
            force_setattr(self, "unpriced_calls", 0)

    def __add__(self, other: Spend) -> Spend:
        return Spend(
            model_calls=self.model_calls + other.model_calls,
            fresh_tokens=sum_if_known((self.fresh_tokens, other.fresh_tokens)),
            cached_tokens=sum_if_known((self.cached_tokens, other.cached_tokens)),
            output_tokens=sum_if_known((self.output_tokens, other.output_tokens)),
            cost=sum_if_known((self.cost, other.cost)),
            unpriced_calls=sum_if_known((self.unpriced_calls, other.unpriced_calls)),
            min_cost=self.min_cost + other.min_cost,
            max_cost=self.max_cost + other.max_cost,
        )

    @property
    def tokens(self) -> int | None:
        # A provider that does not report cached tokens separately includes them in `fresh_tokens`.
        return sum_if_known((self.fresh_tokens, self.cached_tokens or 0, self.output_tokens))


class Slot(NamedTuple):
    task: str
    repeat: int
    arm: str


class Episode(Struct, frozen=True, kw_only=True):
    task: str
    repeat: int
    arm: str
    passed: bool
    end_reason: str = field(default="completed", name="ending")
    """DSH's reason for ending the turn, or `timeout`."""
    wall_seconds: float
    """The time from the prompt to the final response, excluding DSH's startup and the verifier."""
    steps: int
    spend: Spend

    @property
    def slot(self) -> Slot:
        return Slot(self.task, self.repeat, self.arm)


def build_schedule(tasks: Sequence[str], arms: Sequence[str], repeats: int) -> Iterator[Slot]:
    """Yields the arms of each task consecutively, reversing their order with each task and each repeat.

    As a result, neither a provider that slows down nor a cache that the previous arm filled favours one arm.
    """
    for repeat in range(repeats):
        for task_index, task in enumerate(tasks):
            for arm in reversed(arms) if (task_index + repeat) % 2 else arms:
                yield Slot(task, repeat, arm)


def sum_if_known[Number: (int, float)](values: Iterable[Number | None]) -> Number | None:
    all_values = list(values)
    known_values = [value for value in all_values if value is not None]
    return sum(known_values) if len(known_values) == len(all_values) else None
