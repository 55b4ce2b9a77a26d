"""Detects a miss of the provider's prompt cache, with its location, cause and cost."""

from bisect import bisect_left

from xxhash import xxh3_64_intdigest

from proxy.messages.edits import Edits, list_edit_differences
from proxy.messages.parts import Usage
from proxy.providers.catalogue import Model
from proxy.providers.prices import Price
from proxy.records.record import CacheMiss, Cause, Record
from proxy.sessions.session import Session
from proxy.sessions.statistics import CachedPrefix, CacheEntry, SessionStatistics
from proxy.wire.view import View

DEFAULT_MIN_CACHEABLE_TOKENS = 1024
"""For a model whose catalogue entry has no `min_cacheable_tokens`."""
ONE_HOUR_SECONDS = 3600


def hash_text(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def detect_cache_miss(
    session: Session,
    view: View,
    current: CachedPrefix,
    edits: Edits,
    record: Record,
    price: Price | None,
    model: Model,
    usage: Usage,
) -> CacheMiss | None:
    """Compares an accepted request with the previous one, and stores it for the next comparison.

    `usage` is that of the call that carried this prompt, without failed attempts or later tool rounds.
    """
    statistics = session.statistics
    edit_cause: Cause = "refusal" if record.refusals else "user"
    changed_route = "fallback" in record.applied or any(
        attempt.route != record.route for attempt in record.attempts
    )
    route_cause: Cause = "fallback" if changed_route else "user"
    previous, entry = statistics.prefix, _get_cache_entry(statistics, model)
    cache_miss = None
    if previous and (
        difference := _find_field_difference(previous, current, edit_cause, route_cause)
        or _find_history_difference(session, view, previous, edits, edit_cause)
    ):
        if entry.ttl_seconds and record.time > entry.refreshed_at + entry.ttl_seconds:
            # The prompt would have been billed in full without the change too.
            cache_miss = CacheMiss(*difference, tokens=0, cost=0)
        else:
            cache_miss = _build_miss(*difference, statistics.usage, usage, price)
    elif previous and usage.cached == 0 and _is_cache_hit_expected(entry, record, model):
        cache_miss = _build_miss("prefix", "provider", statistics.usage, usage, price)
    statistics.cache_entry = _build_cache_entry(entry, record, model, usage)
    statistics.prefix, session.prefix_hashes, session.edits = (
        current,
        view.transcript.prefix_hashes,
        edits.messages,
    )
    return cache_miss


def _get_cache_entry(statistics: SessionStatistics, model: Model) -> CacheEntry:
    """A session stored by format 1 has no `cache_entry`, so it is derived from the last activity."""
    token_count = statistics.usage.prompt_tokens if statistics.usage else None
    return statistics.cache_entry or CacheEntry(statistics.updated, model.cache_ttl_seconds, token_count)


def _build_cache_entry(previous: CacheEntry, record: Record, model: Model, usage: Usage) -> CacheEntry:
    ttl_seconds = model.cache_ttl_seconds
    if usage.written_1h:
        ttl_seconds = ONE_HOUR_SECONDS
    elif usage.cached and previous.ttl_seconds == ONE_HOUR_SECONDS:
        # A cache read renews an entry with the TTL that it was written with.
        ttl_seconds = previous.ttl_seconds
    # An entry becomes readable when the reply begins.
    refreshed_at = record.time + (record.first_byte_ms or 0) / 1000
    return CacheEntry(refreshed_at, ttl_seconds, None if usage.fresh is None else usage.prompt_tokens)


def _is_cache_hit_expected(entry: CacheEntry, record: Record, model: Model) -> bool:
    """False if the last prompt was too short to cache, or its reply began after this request arrived."""
    min_tokens = model.min_cacheable_tokens or DEFAULT_MIN_CACHEABLE_TOKENS
    return (entry.token_count or 0) >= min_tokens and record.time >= entry.refreshed_at


def _build_miss(
    where: str, cause: Cause, previous_usage: Usage | None, usage: Usage, price: Price | None
) -> CacheMiss:
    if not previous_usage or usage.fresh is None:
        return CacheMiss(where, cause, None, None)
    tokens = max(min(previous_usage.prompt_tokens, usage.prompt_tokens) - (usage.cached or 0), 0)
    if not price:
        return CacheMiss(where, cause, tokens, None)
    rate = price.cache_write if usage.written else price.input
    if usage.written_1h and price.cache_write_1h is not None:
        rate = price.cache_write_1h
    return CacheMiss(where, cause, tokens, tokens * (rate - price.cached) / 1e6)


def _find_field_difference(
    previous: CachedPrefix, current: CachedPrefix, edit_cause: Cause, route_cause: Cause
) -> tuple[str, Cause] | None:
    """Compares the top-level fields in the order in which providers assemble a prompt."""
    if previous.target != current.target:
        return "upstream", "client" if previous.client_model != current.client_model else route_cause
    if previous.effort != current.effort:
        return (
            "effort",
            "client"
            if previous.client_effort != current.client_effort and edit_cause == "user"
            else edit_cause,
        )
    if (
        previous.tools_hash != current.tools_hash
        or previous.internal_tool_count != current.internal_tool_count
    ):
        return "tools", "client" if previous.tools_hash != current.tools_hash else edit_cause
    if previous.system_hash != current.system_hash or previous.added_system_hash != current.added_system_hash:
        return "system", "client" if previous.system_hash != current.system_hash else edit_cause
    return None


def _find_history_difference(
    session: Session, view: View, previous: CachedPrefix, edits: Edits, edit_cause: Cause
) -> tuple[str, Cause] | None:
    if view.has_server_history:
        return None
    current, last_index = view.transcript.prefix_hashes, previous.message_count - 1
    if last_index >= len(current) or current[last_index] != previous.prefix_hash:
        # DSH appends to a user message that got no answer.
        was_appended = (
            last_index < len(current)
            and previous.position_hash in view.transcript.messages[last_index].position_hashes[:-1]
        )
        if previous_hashes := session.prefix_hashes:
            # The hashes are cumulative, so they differ at every index after the first difference.
            first_index = bisect_left(
                range(min(len(previous_hashes), len(current))),
                True,
                key=lambda index: previous_hashes[index] != current[index],
            )
            if not (was_appended and first_index == last_index):
                return f"message {first_index}", "client"
        elif not was_appended:
            return "messages", "client"
    if previous.foreign_thinking_end not in (None, edits.foreign_thinking_end):
        step_starts = view.transcript.step_starts
        step = bisect_left(step_starts, min(previous.foreign_thinking_end or 0, edits.foreign_thinking_end))
        if step < len(step_starts) and step_starts[step] < last_index:
            return f"message {step_starts[step]}", edit_cause
    if session.edits is not None:
        first_index = min(list_edit_differences(session.edits, edits.messages), default=last_index)
        if first_index < last_index:
            return f"message {first_index}", edit_cause
    return None
