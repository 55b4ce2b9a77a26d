"""Computes what a model call cost."""

from datetime import UTC, datetime

from proxy.messages.parts import Usage
from proxy.providers.prices import OffPeak, Price, normalize_model_name
from proxy.providers.upstream import Upstream

_STANDARD_TIERS = (None, "auto", "default", "standard", "standard_only")
_SATURDAY = 5


def compute_cost(
    usage: Usage, upstream: Upstream, model: str, reply_model: str | None, time: float
) -> float | None:
    """US dollars for a call to `model` that began at the Unix time `time`. None if unknown."""
    if usage.reported_cost is not None:
        return usage.reported_cost
    rates = resolve_rates(select_price(upstream, model, reply_model), usage, time)
    if rates is None or usage.fresh is None or usage.output is None:
        return None
    cost = (
        usage.fresh * rates.input
        + (usage.cached or 0) * rates.cached
        + ((usage.written or 0) - usage.written_1h) * rates.cache_write
        + usage.written_1h * (rates.cache_write_1h or rates.cache_write)
        + usage.output * rates.output
    ) / 1e6 + usage.web_searches * rates.web_search
    for sub_call in usage.sub_calls:
        sub_cost = (
            compute_cost(sub_call, upstream, sub_call.model, None, time)
            if sub_call.model
            else compute_cost(sub_call, upstream, model, reply_model, time)
        )
        if sub_cost is None:
            return None
        cost += sub_cost
    return cost


def select_price(upstream: Upstream, model: str, reply_model: str | None) -> Price | None:
    """Tries the route's config, the catalogue and the model list, each with `reply_model` before `model`."""
    names = [reply_model, model] if reply_model else [model]
    prices = {name: price for name in names if (price := upstream.get_model(name).price)}
    configured = [
        price for name, price in prices.items() if price != upstream.get_catalogue_model(name).price
    ]
    if normalize_model_name(names[0]) == normalize_model_name(model):
        configured.reverse()  # The config names the requested model, and not its snapshot.
    listed = (entry.price for name in names if (entry := upstream.listed_models.get(name)))
    return next(iter(configured or prices.values() or listed), None)


def resolve_rates(price: Price | None, usage: Usage, time: float) -> Price | None:
    """`price` with every applicable multiplier applied. None if `usage.service_tier` has no known price."""
    if price is None:
        return None
    multiplier = price.regions.get(usage.region or "", 1)
    if price.service_tiers and usage.service_tier not in _STANDARD_TIERS:
        if usage.service_tier not in price.service_tiers:
            return None
        multiplier *= price.service_tiers[usage.service_tier]
    if price.off_peak and is_off_peak(price.off_peak, time):
        multiplier *= price.off_peak.multiplier
    input_multiplier = output_multiplier = multiplier
    if price.long_context and usage.prompt_tokens > price.long_context.threshold:
        input_multiplier *= price.long_context.input_multiplier
        output_multiplier *= price.long_context.output_multiplier
    return Price(
        input=price.input * input_multiplier,
        cached=price.cached * input_multiplier,
        output=price.output * output_multiplier,
        cache_write=price.cache_write * input_multiplier,
        cache_write_1h=price.cache_write_1h and price.cache_write_1h * input_multiplier,
        web_search=price.web_search,
    )


def is_off_peak(off_peak: OffPeak, time: float) -> bool:
    moment = datetime.fromtimestamp(time, UTC)
    is_peak_hour = any(start <= moment.hour < end for start, end in off_peak.weekday_peak_hours_utc)
    return moment.weekday() >= _SATURDAY or not is_peak_hour
