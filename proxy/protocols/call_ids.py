"""Gives each tool call of a history an ID that is unique and that the upstream accepts."""

import re
from bisect import bisect_left
from hashlib import sha256
from operator import itemgetter

from proxy.protocols.change_report import report_change

_MAX_LENGTH = 64
_SHORT_LENGTH = 9
_SHORT_ID = re.compile(rf"[A-Za-z0-9]{{{_SHORT_LENGTH}}}")
_SIGNATURE_SEPARATOR = "__thought__"
"""Some gateways append Gemini's signature to the ID, and need it back."""


class CallIds:
    """The client's and the upstream's IDs so far. An assigned ID depends only on the calls before it."""

    def __init__(self) -> None:
        self.step_index = 0
        """The index of the first message of the step whose calls are being assigned."""
        self._log: list[tuple[int, str]] = []
        """Each ID with its step index. Copies share this append-only list and `_positions`."""
        self._positions: dict[str, int] = {}
        self._count = 0
        """How many leading entries of `_log` belong to this instance."""

    def __contains__(self, call_id: object) -> bool:
        return isinstance(call_id, str) and self._positions.get(call_id, self._count) < self._count

    def copy_before(self, step_index: int) -> CallIds:
        copy = CallIds()
        copy._log, copy._positions = self._log, self._positions
        copy._count = bisect_left(self._log, step_index, hi=self._count, key=itemgetter(0))
        return copy

    def assign_id(self, call_id: str, requires_short_id: bool) -> str:
        """Return the upstream's ID for the next call. A short ID has nine letters or digits."""
        is_used = not call_id or call_id in self
        if requires_short_id:
            is_valid = bool(_SHORT_ID.fullmatch(call_id))
        else:
            is_valid = len(call_id) <= _MAX_LENGTH or _SIGNATURE_SEPARATOR in call_id
        assigned_id = call_id
        if is_used or not is_valid:
            seed = f"{call_id} {self._count}" if is_used else call_id
            digest = sha256(seed.encode()).hexdigest()
            assigned_id = digest[:_SHORT_LENGTH] if requires_short_id else f"call_{digest[:24]}"
            report_change("normalized", "call-ids")
        self._add_id(call_id)
        self._add_id(assigned_id)
        return assigned_id

    def _add_id(self, call_id: str) -> None:
        if self._positions.get(call_id, self._count) < self._count:
            return
        entry = self.step_index, call_id
        if self._count < len(self._log) and self._log[self._count] != entry:
            # The history has branched, and other instances still read the shared entries.
            discarded, self._log = self._log[self._count :], self._log[: self._count]
            self._positions = self._positions.copy()
            for _, discarded_id in discarded:
                del self._positions[discarded_id]
        if self._count == len(self._log):
            self._log.append(entry)
            self._positions[call_id] = self._count
        self._count += 1
