"""Emulates stop sequences for a provider that has none."""

from collections.abc import Iterable


class StopSequenceFilter:
    """Truncates streamed text at the first sequence. The result does not depend on fragment boundaries."""

    def __init__(self, sequences: Iterable[str]) -> None:
        self._sequences = [sequence for sequence in sequences if sequence]
        self._pending_text = ""
        self.matched_sequence: str | None = None

    def filter_text(self, fragment: str) -> str:
        """Return the text that cannot be part of a sequence, and buffer the remainder."""
        if self.matched_sequence:
            return ""
        text = self._pending_text + fragment
        # A model stops at the sequence that ends first.
        matches = [
            (index + len(sequence), index, sequence)
            for sequence in self._sequences
            if (index := text.find(sequence)) >= 0
        ]
        if matches:
            _, end, self.matched_sequence = min(matches)
            self._pending_text = ""
            return text[:end]
        end = min((_find_partial_match(text, sequence) for sequence in self._sequences), default=len(text))
        self._pending_text = text[end:]
        return text[:end]

    def flush_text(self) -> str:
        text, self._pending_text = self._pending_text, ""
        return text


def _find_partial_match(text: str, sequence: str) -> int:
    """Return the index of the longest suffix of `text` that is a prefix of `sequence`."""
    indexes = range(max(len(text) - len(sequence) + 1, 0), len(text))
    return next((index for index in indexes if sequence.startswith(text[index:])), len(text))
