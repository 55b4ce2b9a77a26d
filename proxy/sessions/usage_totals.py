"""Token and cost sums over model calls, with the number of calls that each sum excludes."""

from msgspec import Struct


class UsageTotals(Struct, kw_only=True):
    """Each sum covers the calls for which its value is known, and is None if there are none."""

    model_calls: int = 0
    """The number of billable attempts, including titles and image readers."""
    fresh_tokens: int | None = None
    """Input tokens that were not read from the cache, including those written to it."""
    cached_tokens: int | None = None
    """Input tokens that were read from the cache."""
    output_tokens: int | None = None
    """Output tokens."""
    cost: float | None = None
    """US dollars at list prices."""
    unpriced_calls: int = 0
    """Calls that `cost` excludes, because the model has no price or the call reported no usage."""
    calls_without_usage: int = 0
    """Calls that `fresh_tokens` or `output_tokens` excludes."""
    calls_without_cached_tokens: int = 0
    """Calls that `cached_tokens`, and therefore a cache hit rate, excludes."""

    def add_usage(self, other: UsageTotals) -> None:
        # The zeros of a reply that needed no model call must not turn an unknown sum into 0.
        if not other.model_calls:
            return
        for name in UsageTotals.__struct_fields__:
            if (amount := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + amount)
