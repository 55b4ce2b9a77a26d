"""The rates at which a route's model calls are compared and charged in a trial."""

from collections.abc import Mapping

from proxy.providers.prices import Price, load_prices

BYTES_PER_TOKEN = 2
"""Lower than the ratio for English, code or Chinese, so that token counts are overestimated."""

# Arms are compared by cost ratios, which a cost of 0 would make undefined.
_NEGLIGIBLE_PRICE = Price(input=1e-6, cached=1e-6, output=1e-6, cache_write=1e-6)


class Pricing:
    def __init__(self, price: Price | None, has_paid_alternative: bool = False) -> None:
        """`has_paid_alternative` means that the run also uses a model that is not free."""
        self.price = price
        self.is_free = is_free_price(price)
        if self.is_free:
            self._rates = _NEGLIGIBLE_PRICE if has_paid_alternative else _find_highest_price()
        else:
            self._rates = price or _find_highest_price()

    def compute_cost(self, fresh_tokens: float, cached_tokens: float, output_tokens: float) -> float:
        rates = self._rates
        return (
            fresh_tokens * rates.input + cached_tokens * rates.cached + output_tokens * rates.output
        ) / 1e6

    def estimate_max_cost(self, request_bytes: int, output_tokens: int) -> float:
        rates, prompt_tokens = self._rates, request_bytes / BYTES_PER_TOKEN
        input_cost = prompt_tokens * max(rates.input, rates.cache_write, rates.cache_write_1h or 0) / 1e6
        output_cost = self.compute_cost(0, 0, output_tokens)
        if (tier := rates.long_context) and prompt_tokens > tier.threshold:
            return input_cost * tier.input_multiplier + output_cost * tier.output_multiplier
        return input_cost + output_cost


def is_free_price(price: Price | None) -> bool:
    return price is not None and not (price.input or price.output)


def build_pricings(prices: Mapping[str, Price | None]) -> dict[str, Pricing]:
    """`prices` has every route of one run."""
    has_paid_model = not all(map(is_free_price, prices.values()))
    return {name: Pricing(price, has_paid_model) for name, price in prices.items()}


def _find_highest_price() -> Price:
    prices = (price for entries in load_prices().values() for price in entries.values())
    return max(prices, key=lambda price: price.output)
