"""The spending cap. A model call is sent only if its maximum cost fits in the remaining budget."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from gearbox_app.trials import TrialError
from gearbox_app.trials.pricing import is_free_price
from proxy.providers.prices import Price


class BudgetExceededError(TrialError):
    """The next model call could exceed the spending cap."""


@dataclass
class Charge:
    amount: float
    """The cost in US dollars. It remains the maximum cost unless the caller sets the actual cost."""


class Budget:
    def __init__(self, cap: float, *prices: Price | None) -> None:
        """`prices` has the price of each model that the run may call."""
        self.cap, self.spent = cap, 0.0
        self.is_priced = None not in prices
        self._is_free = all(map(is_free_price, prices))
        self._reservations: list[float] = []
        self._reservation_released = asyncio.Event()

    @asynccontextmanager
    async def reserve_cost(self, max_cost: float) -> AsyncIterator[Charge]:
        reservation = 0 if self._is_free else max_cost
        while self.spent + sum(self._reservations) + reservation > self.cap:
            if not self._reservations:
                raise BudgetExceededError(self._format_cap_error(reservation))
            self._reservation_released.clear()
            await self._reservation_released.wait()
        self._reservations.append(reservation)
        charge = Charge(max_cost)
        try:
            yield charge
        finally:
            self._reservations.remove(reservation)
            self.spent += 0 if self._is_free else charge.amount
            self._reservation_released.set()

    def check_projected_cost(self, episode_count: int, episode_cost: float, last_call_cost: float) -> None:
        """Raises `BudgetExceededError` if `episode_count` more episodes are likely to exceed the cap.

        `last_call_cost` is the reservation that their last model call needs.
        """
        required_amount = self.spent + episode_count * episode_cost + last_call_cost
        if required_amount > self.cap and not self._is_free:
            raise BudgetExceededError(
                f"The run stopped early: {episode_count} more episodes at ${episode_cost:.4f} each "
                f"would exceed the cap of ${self.cap:g}. "
                f"A run needs a budget of about ${math.ceil(required_amount * 100) / 100:.2f}."
            )

    def _format_cap_error(self, required_amount: float) -> str:
        text = (
            f"The run stopped at the cap of ${self.cap:g}: ${self.spent:.2f} is charged, "
            f"and the next call could cost"
        )
        hint = (
            ""
            if self.is_priced
            else " A model has no `price` in the config, so the highest known price is used."
        )
        return f"{text} ${required_amount:.2f}.{hint}"
