"""The Prometheus series. No label holds anything that a client chooses freely, so their number is bounded."""

from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest

from proxy.records.record import Record

_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1, 10, 60)
_FIRST_BYTE_BUCKETS = (0.01, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


@lru_cache(maxsize=4096)
def _get_series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"gearbox_{name}", description, ("route", *labels), registry=registry)

        def create_histogram(name: str, description: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"gearbox_{name}", description, ("route",), registry=registry, buckets=buckets)

        self._requests = create_counter("requests", "Requests from clients", "purpose", "outcome")
        self._calls = create_counter(
            "model_calls", "Calls that a provider accepted, or received and did not answer"
        )
        self._avoided = create_counter("model_calls_avoided", "Steps answered from a plan")
        self._retries = create_counter("retries", "Attempts after a provider rejection or a failure")
        self._tokens = create_counter("tokens", "Tokens that providers reported", "kind")
        self._cost = create_counter(
            "cost_dollars", "Cost at list prices; partial if unpriced_calls is above 0"
        )
        self._unpriced_calls = create_counter("unpriced_calls", "Model calls that cost_dollars excludes")
        self._calls_without_usage = create_counter(
            "calls_without_usage", "Model calls that the fresh or output token count excludes"
        )
        self._calls_without_cached_tokens = create_counter(
            "calls_without_cached_tokens", "Model calls that the cached token count excludes"
        )
        self._misses = create_counter(
            "cache_misses", "Requests that missed the provider's prompt cache", "cause"
        )
        self._overhead = create_histogram("overhead_seconds", "Time that Gearbox added", _OVERHEAD_BUCKETS)
        self._first_byte = create_histogram(
            "first_byte_seconds", "Time to a reply's first byte", _FIRST_BYTE_BUCKETS
        )

    def observe(self, record: Record) -> None:
        route = record.route
        _get_series(self._requests, route, record.purpose or "unknown", record.outcome).inc()
        for counter, labels, amount in (
            (self._calls, (), record.model_calls),
            (self._avoided, (), record.answered_by == "plan"),
            (self._retries, (), record.retries),
            (self._tokens, ("fresh",), record.fresh_tokens),
            (self._tokens, ("cached",), record.cached_tokens),
            (self._tokens, ("output",), record.output_tokens),
            (self._cost, (), record.cost),
        ):
            if amount:
                _get_series(counter, route, *labels).inc(amount)
        if record.model_calls:
            # These are exported at 0 too, so that a query can join them with the sums that they qualify.
            _get_series(self._unpriced_calls, route).inc(record.unpriced_calls)
            _get_series(self._calls_without_usage, route).inc(record.calls_without_usage)
            _get_series(self._calls_without_cached_tokens, route).inc(record.calls_without_cached_tokens)
        if record.cache_miss:
            _get_series(self._misses, route, record.cache_miss.cause).inc()
        for histogram, milliseconds in (
            (self._overhead, record.overhead_ms),
            (self._first_byte, record.first_byte_ms),
        ):
            if milliseconds is not None:
                _get_series(histogram, route).observe(milliseconds / 1000)

    def text(self) -> bytes:
        return generate_latest(self._registry)
