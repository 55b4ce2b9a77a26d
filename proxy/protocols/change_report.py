"""Collects what a translation drops, replaces or emulates, for `x-gearbox-applied`.

The collector is a context variable, so that a codec function at any depth can report without a parameter.
Code that caches a translation must cache its changes too, and report them on every hit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Change = tuple[str, str]
"""A key and a value for `x-gearbox-applied`."""

_collected_changes: ContextVar[list[Change] | None] = ContextVar("collected_changes", default=None)


def report_change(key: str, value: str) -> None:
    """Report `key=value`. The values of one key are sanitized and joined: `dropped=seed+user`."""
    if (changes := _collected_changes.get()) is not None:
        changes.append((key, value))


@contextmanager
def collect_changes() -> Iterator[list[Change]]:
    """Yield the list that `report_change` appends to. An enclosing collector does not get these changes."""
    changes: list[Change] = []
    token = _collected_changes.set(changes)
    try:
        yield changes
    finally:
        _collected_changes.reset(token)
