import asyncio

import pytest

from gearbox_app.trials.budget import Budget, BudgetExceededError
from gearbox_app.trials.pricing import Pricing
from proxy.providers.prices import Price, load_prices

PRICE = Price(input=1, cached=0.1, output=4, cache_write=1)


async def charge_call(budget, max_cost, actual_cost=None):
    async with budget.reserve_cost(max_cost) as charge:
        await asyncio.sleep(0)
        if actual_cost is not None:
            charge.amount = actual_cost


async def test_call_that_could_exceed_cap_is_rejected():
    budget = Budget(1, PRICE)
    await charge_call(budget, 0.9, actual_cost=0.2)
    with pytest.raises(BudgetExceededError, match=r"cap of \$1: \$0.20 is charged"):
        await charge_call(budget, 0.9, actual_cost=0.2)
    assert budget.spent == 0.2


async def test_concurrent_calls_cannot_exceed_cap():
    budget = Budget(1, PRICE)
    results = await asyncio.gather(*(charge_call(budget, 0.4) for _ in range(5)), return_exceptions=True)
    assert [type(result) for result in results].count(BudgetExceededError) == 3
    assert budget.spent == 0.8


async def test_call_waits_for_unused_reservations():
    budget = Budget(1, PRICE)
    await asyncio.gather(*(charge_call(budget, 0.6, actual_cost=0.01) for _ in range(5)))
    assert budget.spent == pytest.approx(0.05)


async def test_unknown_price_defaults_to_highest_known_price():
    budget = Budget(1, None)
    known_prices = [price for entries in load_prices().values() for price in entries.values()]
    assert Pricing(None).compute_cost(0, 0, 1e6) == max(price.output for price in known_prices)
    with pytest.raises(BudgetExceededError, match="no `price`"):
        await charge_call(budget, 2)


async def test_free_model_is_compared_but_not_charged():
    budget = Budget(0.01, Price(0, 0, 0, 0))
    await charge_call(budget, 5)
    assert budget.spent == 0
    assert Pricing(Price(0, 0, 0, 0)).compute_cost(1, 0, 0) > 0
