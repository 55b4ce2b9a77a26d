"""Checks every entry of prices.toml against genai-prices, through the cost function."""

from datetime import UTC, datetime

import genai_prices
import pytest

from proxy.messages.parts import Usage
from proxy.providers.catalogue import load_providers
from proxy.providers.prices import load_prices
from proxy.providers.upstream import Upstream
from proxy.records.cost import compute_cost

pytestmark = pytest.mark.usefixtures("real_peak_hours")

REFERENCE_IDS = {"kimi": "moonshotai", "gemini": "google"}
# Names that DeepSeek serves with another model, and that genai-prices does not list under DeepSeek.
ALIASES = {
    "claude": "deepseek-flash",
    "claude-opus": "deepseek-v4-pro",
    "deepseek-v4.1-flash": "deepseek-flash",
}
ENTRIES = [
    pytest.param(provider, glob.removesuffix("*"), price, id=f"{provider}/{glob}")
    for provider, prices in load_prices().items()
    for globs, price in prices.items()
    for glob in globs.split("|")
]
# Update this weekday together with prices.toml and genai-prices.
REFERENCE_DATE = datetime(2027, 1, 8, tzinfo=UTC)


def compute_both_costs(provider, model, usage, hour=2, **context):
    moment = REFERENCE_DATE.replace(hour=hour)
    counts = {
        "input_tokens": usage.prompt_tokens,
        "cache_read_tokens": usage.cached,
        "cache_write_tokens": usage.written,
        "cache_write_1h_tokens": usage.written_1h,
        "output_tokens": usage.output,
    }
    reference = genai_prices.calc_price(
        genai_prices.Usage(**{name: count for name, count in counts.items() if count}),
        ALIASES.get(model, model),
        provider_id=REFERENCE_IDS.get(provider, provider),
        genai_request_timestamp=moment,
        price_context=context,
    )
    return compute_cost(usage, Upstream(provider), model, None, moment.timestamp()), float(
        reference.total_price
    )


@pytest.mark.parametrize(("provider", "model", "price"), ENTRIES)
def test_cost_equals_reference_at_each_prompt_size(provider, model, price):
    for prompt in (10_000, 100_000, 100_001, 200_000, 200_001, 272_000, 272_001, 512_000, 512_001):
        usage = Usage(prompt - 8000, 5000, 3000, 700, written_1h=1000)
        actual, expected = compute_both_costs(provider, model, usage)
        assert actual == pytest.approx(expected), prompt


@pytest.mark.parametrize(("provider", "model", "price"), ENTRIES)
def test_cost_equals_reference_at_each_hour(provider, model, price):
    for hour in range(24):
        actual, expected = compute_both_costs(provider, model, Usage(1000, 5000, 0, 700), hour)
        assert actual == pytest.approx(expected), hour


@pytest.mark.parametrize(
    ("provider", "model", "tier"),
    [
        (provider, model, tier)
        for provider, model, price in (entry.values for entry in ENTRIES)
        for tier in price.service_tiers
        # genai-prices has no tier prices for Gemini before version 4.
        if not model.startswith(("gemini-2", "gemini-3"))
    ],
)
def test_cost_equals_reference_at_each_service_tier(provider, model, tier):
    context = {"speed" if (provider, tier) == ("anthropic", "fast") else "service_tier": tier}
    actual, expected = compute_both_costs(
        provider, model, Usage(9000, 500, 0, 700, service_tier=tier), **context
    )
    # Published tier prices are rounded.
    assert actual == pytest.approx(expected, rel=1e-3)


def test_every_priced_provider_is_in_the_catalogue():
    assert load_prices().keys() <= load_providers().keys()


# DeepSeek's entries are globs, which match any suffix.
@pytest.mark.parametrize(
    ("provider", "model", "price"), [entry for entry in ENTRIES if entry.values[0] != "deepseek"]
)
def test_dated_name_has_reference_price_or_none(provider, model, price):
    dated_name = model + ("-20270101" if provider == "anthropic" else "-2027-01-01")
    if not price.covers_snapshots:
        assert load_providers()[provider].get_model(dated_name).price is None
        return
    actual, expected = compute_both_costs(provider, dated_name, Usage(1000, 0, 0, 700))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("requested_model", ["gpt-4o", "gpt-4o-2024-05-13"])
def test_snapshot_with_own_price_does_not_take_base_price(requested_model):
    assert (
        compute_cost(Usage(10**6, 0, 0, 0), Upstream("openai"), requested_model, "gpt-4o-2024-05-13", 0) == 5
    )
