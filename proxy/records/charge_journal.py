"""An append-only file of the charges that the store may not have yet.

An append survives a killed process like a commit does, but needs no thread and no transaction.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

_FILE_NAMES = "charges-0.jsonl", "charges-1.jsonl"


class ChargeTotals(msgspec.Struct):
    """The totals after a charge, in US dollars. Unlike an increment, they can be restored twice."""

    session_id: str
    session_usd: float
    day: str
    usd_by_route: dict[str, float]


class ChargeJournal:
    """Uses two files in turn, so that one receives new charges while the store saves the other's."""

    def __init__(self, directory: Path) -> None:
        self._paths = [directory / name for name in _FILE_NAMES]
        """The first is the active file."""
        self._descriptor: int | None = None
        self.is_empty = True

    def append_totals(self, totals: ChargeTotals) -> None:
        """If the write fails, the store still receives the charge with the next flush."""
        self.is_empty = False
        with suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._paths[0], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            # The leading line break separates this entry from a partial one.
            os.write(self._descriptor, b"\n" + msgspec.json.encode(totals))

    def read_totals(self) -> list[ChargeTotals]:
        """Returns the entries of both files, except damaged ones."""
        entries = []
        for path in self._paths:
            with suppress(OSError):
                for line in path.read_bytes().splitlines():
                    self.is_empty = False
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):
                        entries.append(msgspec.json.decode(line, type=ChargeTotals))
        return entries

    def rotate_files(self) -> None:
        """Directs new entries to the other file."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._paths.reverse()

    def delete_saved_entries(self) -> None:
        """Call this once the store has every charge from before the last `rotate_files`."""
        self.is_empty = self._descriptor is None
        with suppress(OSError):
            for path in self._paths if self.is_empty else self._paths[1:]:
                path.unlink(missing_ok=True)
