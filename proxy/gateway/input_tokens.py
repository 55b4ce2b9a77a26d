"""Estimates a request's input tokens from the last reported usage and the messages that are new."""

from weakref import WeakKeyDictionary

from proxy.protocols.token_estimate import TOKENS_PER_IMAGE, estimate_input_tokens
from proxy.sessions.session import Session
from proxy.utils.exact_json import JSON_DECODE_ERRORS
from proxy.wire.index_entries import count_before
from proxy.wire.view import View

_BYTES_PER_TOKEN = 4


_CountedPrefix = tuple[int, int, int]
"""The message count, the prefix hash and the token count."""


class InputTokenEstimator:
    def __init__(self) -> None:
        self._estimates: WeakKeyDictionary[Session, _CountedPrefix] = WeakKeyDictionary()
        """Each session's last estimate, which replaces the usage if the provider reports none."""

    def estimate_tokens(self, view: View, session: Session, allows_bound: bool = False) -> int:
        """Reads the whole history only if it extends no counted request, as after a compaction.

        With `allows_bound` the result may be an upper bound, for which no message is parsed.
        """
        hashes, prefixes = view.transcript.prefix_hashes, []
        prefix, entry = session.statistics.prefix, session.statistics.cache_entry
        if prefix and entry and entry.token_count:
            if view.has_server_history:
                return entry.token_count + _estimate_messages(view, 0)
            prefixes.append((prefix.message_count, prefix.prefix_hash, entry.token_count))
        if previous_estimate := self._estimates.get(session):
            prefixes.append(previous_estimate)
        for start, prefix_hash, known_count in prefixes:
            if start <= len(hashes) and hashes[start - 1] == prefix_hash:
                if allows_bound:
                    return known_count + _bound_messages(view, start)
                token_count = known_count + _estimate_messages(view, start)
                break
        else:
            fields = view.fields.get_fields(("system", "instructions", "tools"))
            token_count = estimate_input_tokens(fields) + _estimate_messages(view, 0)
        if hashes and view.purpose == "main":
            self._estimates[session] = len(hashes), hashes[-1], token_count
        return token_count


def _bound_messages(view: View, start: int) -> int:
    """No byte counts as more than one token, except in an image."""
    messages, image_count = view.transcript.messages, len(view.images) - count_before(view.images, start)
    return messages[-1].end - messages[start - 1].end + image_count * TOKENS_PER_IMAGE


def _estimate_messages(view: View, start: int) -> int:
    token_count = 0
    for index in range(start, view.message_count):
        try:
            token_count += estimate_input_tokens({"messages": view.transcript.parse_message(index)})
        except JSON_DECODE_ERRORS:
            message = view.transcript.messages[index]
            token_count += (message.end - message.start) // _BYTES_PER_TOKEN
    return token_count
