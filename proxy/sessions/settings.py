"""The values that a user has selected for the settings that stages declare."""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct


class SessionSettings(Struct, frozen=True):
    revision: int = 0
    values: dict[str, str] = {}
    """By setting name. A setting that is absent has the route's default."""

    def resolve_values(self, defaults: Mapping[str, str]) -> dict[str, str]:
        """Returns the effective value of each setting in `defaults`."""
        return {name: self.values.get(name, default) for name, default in defaults.items()}

    def apply_changes(self, changes: Mapping[str, str | None], defaults: Mapping[str, str]) -> Self:
        """Returns a copy with `changes`, in which None restores the default.

        Selecting the current default is stored, so that it outlasts a change of the default, but `revision`
        increases only if an effective value changes.
        """
        values = {name: value for name, value in {**self.values, **changes}.items() if value is not None}
        is_changed = any(
            values.get(name, default) != self.values.get(name, default) for name, default in defaults.items()
        )
        return type(self)(self.revision + is_changed, values)
