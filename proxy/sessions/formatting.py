"""Formats totals as text. A total that excludes model calls is always marked as partial."""

from proxy.sessions.usage_totals import UsageTotals


def format_cost(totals: UsageTotals) -> str:
    if totals.cost is None:
        return "unknown"
    amount = "<$0.0001" if 0 < totals.cost < 0.0001 else f"${totals.cost:,.4f}"
    if not totals.unpriced_calls:
        return amount
    return f"{amount} (partial: {format_unpriced_calls(totals.unpriced_calls)})"


def format_unpriced_calls(call_count: int) -> str:
    return f"{call_count:,} unpriced call{'' if call_count == 1 else 's'}"


def format_token_counts(totals: UsageTotals) -> list[str]:
    """Returns the fresh, cached and output token counts."""
    return [
        "unknown" if token_count is None else f"{token_count:,}{' (partial)' if excluded_calls else ''}"
        for token_count, excluded_calls in (
            (totals.fresh_tokens, totals.calls_without_usage),
            (totals.cached_tokens, totals.calls_without_cached_tokens),
            (totals.output_tokens, totals.calls_without_usage),
        )
    ]
