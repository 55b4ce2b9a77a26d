"""Counts how often the newest steps of a history repeat.

The count follows from the request alone, so a retry, a rewind or a restart cannot change it.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.json import encode
from xxhash import xxh3_64_intdigest as digest

from proxy.clients import registry
from proxy.clients.waiting import is_waiting
from proxy.messages.parts import ToolCall
from proxy.wire.view import View

MAX_CYCLE_LENGTH = 3
_MAX_CACHED_DIGESTS = 20_000


class Repeat(NamedTuple):
    occurrence_count: int
    """The number of complete cycles, including the first."""
    cycle_length: int
    start: int
    """The message index of the first step."""


class DigestCache(dict[tuple[str, int], int | None]):
    """The digests of recent steps, by kind and prefix hash, so that each step is parsed once."""


def get_step_id(view: View, start: int) -> int:
    return view.transcript.messages[start].position_hashes[-1]


class RepeatFinder:
    def __init__(self, view: View, cache: DigestCache, excluded_step_id: int | None) -> None:
        """The step with `excluded_step_id` and those before it do not count."""
        self._view, self._cache, self._excluded_step_id = view, cache, excluded_step_id

    def find_repeat(self, min_count: int, max_count: int) -> Repeat | None:
        """Returns the cycle with the most occurrences, counting no more than `max_count`.

        A cycle with fewer than `min_count` occurrences may be omitted.
        """
        starts, best = self._view.transcript.step_starts, None
        # `cache_newest_step` computed this after the previous request, so a typical step needs one lookup.
        if 2 < min_count <= len(starts) and self._get_digest(self._hash_repeated_calls, starts[-2]) is None:
            return None
        for length in range(1, min(MAX_CYCLE_LENGTH, len(starts) // min_count) + 1):
            # The digests of the earlier steps are cached, so this test seldom parses a message.
            if min_count > 2 and not self._is_repeated(starts[-length - 2], starts[-2]):
                continue
            step_count, limit = length, min(len(starts), max_count * length)
            while step_count < limit and self._is_repeated(
                starts[-step_count - 1], starts[length - step_count - 1]
            ):
                step_count += 1
            if step_count // length > (best.occurrence_count if best else 1):
                best = Repeat(step_count // length, length, starts[-step_count])
        return best

    def cache_newest_step(self) -> None:
        """Computes the digests that the next request needs first. That request reports any error."""
        starts = self._view.transcript.step_starts
        with suppress(Exception):
            for earlier_start in starts[-MAX_CYCLE_LENGTH - 1 : -1]:
                self._is_repeated(earlier_start, starts[-1])
            if len(starts) > 1:
                self._get_digest(self._hash_repeated_calls, starts[-1])

    def _is_repeated(self, earlier_start: int, later_start: int) -> bool:
        """Results can be large, so they are read only if the calls are equal."""
        for hash_step in (self._hash_calls, self._hash_results):
            value = self._get_digest(hash_step, later_start)
            if value is None or value != self._get_digest(hash_step, earlier_start):
                return False
        step_ids = get_step_id(self._view, earlier_start), get_step_id(self._view, later_start)
        return self._excluded_step_id not in step_ids

    def _get_digest(self, hash_step: Callable[[int, int], int | None], start: int) -> int | None:
        transcript, cache = self._view.transcript, self._cache
        end = transcript.get_step_bounds(start)[1]
        if (key := (hash_step.__name__, transcript.prefix_hashes[end - 1])) not in cache:
            if len(cache) >= _MAX_CACHED_DIGESTS:
                cache.clear()
            cache[key] = hash_step(start, end)
        return cache[key]

    def _hash_calls(self, start: int, end: int) -> int | None:
        """Returns None if the step has no calls, or if the user wrote a message after it."""
        if self._view.humans(start, end) or not (calls := self._view.get_calls(start)):
            return None
        encoded_calls = sorted(map(_encode_call, calls))
        if any(call.arguments is None for call in calls):
            encoded_calls.append(self._encode_content(start, self._view.transcript.get_turn_end(start)))
        return digest(b"".join(encoded_calls))

    def _hash_repeated_calls(self, start: int, end: int) -> int | None:
        """Like `_hash_calls`, but returns None unless a step within one cycle before has the same calls."""
        starts = self._view.transcript.step_starts
        index = bisect_left(starts, start)
        if (value := self._get_digest(self._hash_calls, start)) is not None:
            for earlier_start in starts[max(index - MAX_CYCLE_LENGTH, 0) : index]:
                if self._get_digest(self._hash_calls, earlier_start) == value:
                    return value
        return None

    def _hash_results(self, start: int, end: int) -> int | None:
        """Returns None if the step waits, lacks a result, or quotes a new message from the user."""
        transcript, step = self._view.transcript, next(self._view.steps(start))
        results, entries = {str(result.call_id): result for result in step.results}, []
        if registry.has_queued_prompt(
            bytes(transcript.body.read(transcript.messages[start].end, transcript.messages[end - 1].end))
        ):
            return None
        for call in step.calls:
            if not (result := results.get(str(call.id))) or is_waiting(self._add_input(call, start), result):
                return None
            text = registry.remove_volatile_text(result.text or "")
            entries.append(_encode_call(call) + encode((text, result.is_error)))
        if any(result.text is None for result in step.results):
            entries.append(self._encode_content(transcript.get_turn_end(start), end))
        return digest(b"".join(sorted(entries)))

    def _add_input(self, call: ToolCall, start: int) -> ToolCall:
        """A call to a custom tool has its text in `input`, and no arguments."""
        if call.arguments is not None:
            return call
        transcript = self._view.transcript
        turn = map(transcript.parse_message, range(start, transcript.get_turn_end(start)))
        item = next(message for message in turn if call.id in transcript.protocol.get_call_ids(message))
        return ToolCall(call.id, call.name, {"input": item.get("input")})

    def _encode_content(self, start: int, end: int) -> bytes:
        """Covers what `ToolCall` and `ToolResult` omit, such as images and the input of a custom tool."""
        hashes = (message.content_hashes[-1] for message in self._view.transcript.messages[start:end])
        return encode([value for value in hashes if value])


def _encode_call(call: ToolCall) -> bytes:
    return encode((call.name, registry.remove_command_labels(call.arguments or {})), order="sorted")
