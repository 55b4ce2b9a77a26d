import asyncio
import json

import aiohttp
import msgspec
import pytest

from gearbox_app.trials.agent import MAX_OUTPUT_TOKENS
from gearbox_app.trials.budget import Budget
from gearbox_app.trials.episode import Spend
from gearbox_app.trials.meter import Meter
from gearbox_app.trials.pricing import Pricing, build_pricings
from proxy.providers.prices import OffPeak, Price
from tests.support.provider import make_error_reply, send_stream
from tests.support.replies import ScriptedReply, make_tool_call

PRICE = Price(input=0.3, cached=0.006, output=1.2, cache_write=0.3)
PEAK_PRICE = msgspec.structs.replace(PRICE, off_peak=OffPeak(0.5, ()))
CALL_COST = (100 * 0.3 + 900 * 0.006 + 20 * 1.2) / 1e6
BODY = json.dumps(
    {"model": "deepseek-flash", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
)


async def measure_calls(gearbox, call_count=1, price=PRICE):
    budget = Budget(5, price)
    async with aiohttp.ClientSession(gearbox.url) as http:
        meter = Meter(http, "default", budget, {"default": Pricing(price)})

        async def send_call():
            async with meter.send_request("session", {}, BODY.encode()) as reply:
                await reply.read()

        await asyncio.gather(*(send_call() for _ in range(call_count)), return_exceptions=True)
    assert budget.spent == pytest.approx(meter.spend.max_cost)
    return meter.spend, budget


async def test_known_usage_is_priced_with_cache_rate(gearbox):
    spend, _ = await measure_calls(await gearbox.start(), call_count=3)
    assert (spend.model_calls, spend.tokens) == (3, 3 * 1020)
    assert spend.cost == spend.min_cost == spend.max_cost == pytest.approx(3 * CALL_COST)


@pytest.mark.parametrize("is_off_peak", [False, True])
async def test_cost_does_not_depend_on_time_of_day(gearbox, monkeypatch, is_off_peak):
    monkeypatch.setattr("proxy.records.cost.is_off_peak", lambda off_peak, time: is_off_peak)
    spend, _ = await measure_calls(await gearbox.start(), price=PEAK_PRICE)
    assert (await gearbox.get_records())[0]["cost"] == pytest.approx(CALL_COST / (2 if is_off_peak else 1))
    assert spend.cost == spend.min_cost == spend.max_cost == pytest.approx(CALL_COST)


async def test_cap_is_charged_recorded_cost_if_it_exceeds_list_price(gearbox):
    await gearbox.start(upstream={"model": "deepseek-v4-pro"})
    budget = Budget(5, PEAK_PRICE)
    async with (
        aiohttp.ClientSession(gearbox.url) as http,
        Meter(http, "default", budget, {"default": Pricing(PEAK_PRICE)}).send_request(
            "session", {}, BODY.encode()
        ) as reply,
    ):
        await reply.read()
    assert budget.spent > CALL_COST
    assert budget.spent == pytest.approx((await gearbox.get_records())[0]["cost"])


async def test_unpriced_model_has_unknown_cost_and_is_charged(gearbox):
    spend, _ = await measure_calls(await gearbox.start(upstream={"provider": None}), price=None)
    assert (spend.cost, spend.tokens) == (None, 1020)
    assert spend.min_cost == spend.max_cost == Pricing(None).compute_cost(100, 900, 20)


@pytest.mark.parametrize(
    "step",
    [make_error_reply(500, "Down"), ScriptedReply("Hi", usage=None), ScriptedReply("Hi", usage=(0, 0, 0))],
)
async def test_call_without_usage_is_charged_and_makes_total_unknown(gearbox, provider, step):
    provider.enqueue_replies(step)
    spend, _ = await measure_calls(await gearbox.start(), call_count=2)
    assert (spend.model_calls, spend.tokens, spend.cost) == (2, None, None)
    assert spend.max_cost > spend.min_cost == pytest.approx(CALL_COST)


async def test_truncated_response_is_charged_maximum_cost(gearbox, provider):
    provider.enqueue_replies(
        lambda request: send_stream(
            request, ScriptedReply("Hi").events("messages", request.json)[:2], end="reset"
        )
    )
    spend, _ = await measure_calls(await gearbox.start())
    assert (spend.cost, spend.max_cost) == (
        None,
        Pricing(PRICE).estimate_max_cost(len(BODY), MAX_OUTPUT_TOKENS),
    )


async def test_only_call_without_usage_is_counted_as_unpriced(gearbox, provider):
    provider.enqueue_replies(ScriptedReply("Hi", usage=None))
    spend, _ = await measure_calls(await gearbox.start(), call_count=3)
    assert (spend.model_calls, spend.unpriced_calls) == (3, 1)


async def test_call_to_unpriced_fallback_is_not_reported_as_free(gearbox, provider):
    await gearbox.start({"spare": {"upstream": {"provider": None}}}, fallback=["spare"])
    provider.enqueue_replies(make_error_reply(503, "Down"))
    spend, _ = await measure_calls(gearbox)
    assert (spend.cost, spend.unpriced_calls) == (None, 1)


@pytest.mark.parametrize(("stored_cost", "expected"), [("0.5", 0), ("null", None)])
def test_spend_stored_without_unpriced_calls_is_decoded(stored_cost, expected):
    spend = msgspec.json.decode(f'{{"model_calls": 2, "cost": {stored_cost}}}', type=Spend)
    assert spend.unpriced_calls == expected


@pytest.mark.parametrize(("price", "expected_cost"), [(PEAK_PRICE, CALL_COST), (Price(0, 0, 0, 0), 0)])
async def test_call_is_charged_at_the_price_of_the_route_that_served_it(gearbox, price, expected_cost):
    models = {"*": {"price": {"input": price.input, "cached": price.cached, "output": price.output}}}
    await gearbox.start(
        {"cheap": {"models": models}}, rules=[{"when": {"purpose": "main"}, "route": "cheap"}]
    )
    prices = {"default": Price(10, 1, 50, 10), "cheap": price}
    budget = Budget(5, *prices.values())
    async with aiohttp.ClientSession(gearbox.url) as http:
        meter = Meter(http, "default", budget, build_pricings(prices))
        async with meter.send_request("session", {}, BODY.encode()) as reply:
            await reply.read()
    assert budget.spent == meter.spend.cost == pytest.approx(expected_cost)
    assert meter.spend.max_cost == pytest.approx(expected_cost, abs=1e-8)


async def test_stop_message_of_the_loop_guard_costs_nothing(gearbox, provider):
    client = (await gearbox.start(loops={"stop_after": 2})).create_client("messages")
    provider.default = lambda request: make_tool_call("bash", command="ls")
    await client.send_message("Hi")
    await client.send_tool_results("same")
    client.add_tool_results("same")
    async with aiohttp.ClientSession(gearbox.url) as http:
        meter = Meter(http, "default", Budget(5, PRICE), {"default": Pricing(PRICE)})
        async with meter.send_request("session", {}, json.dumps(client.body()).encode()) as reply:
            await reply.read()
    assert meter.spend == Spend()
