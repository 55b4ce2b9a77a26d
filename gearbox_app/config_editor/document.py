"""Reversible edits to a settings file. Each file format implements `SettingsDocument`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, field

from gearbox_app.config_editor.yaml_text import KeyPath, Rewrite, YamlText


class ValueChange(Struct, frozen=True):
    """One written value and the data that is needed to undo it. The undo journal stores it."""

    key_path: KeyPath = field(name="where")
    value: Any
    existing_depth: int = field(name="existed")
    """The number of keys of `key_path` that existed before the change."""
    replaced: str | None
    """The source text that `value` replaced, if any."""
    rewrites: list[Rewrite] = []
    """The formatting changes that had to precede the change."""


class SettingsDocument(Protocol):
    """An in-memory settings file that preserves every byte outside the edited values."""

    path: Path

    @property
    def text(self) -> str: ...

    def get(self, key_path: KeyPath) -> Any: ...

    def set_value(self, key_path: KeyPath, value: object) -> ValueChange:
        """Writes `value` and creates the missing parents of `key_path`."""

    def undo_change(self, change: ValueChange) -> None:
        """Reverses `change`, unless the user has changed the value since."""


@dataclass(eq=False)
class WholeFile:
    """A `SettingsDocument` without values, so that the journal records a whole file."""

    path: Path
    text: str

    def get(self, key_path: KeyPath) -> Any:
        return None

    def set_value(self, key_path: KeyPath, value: object) -> ValueChange:
        raise TypeError(f"{self.path} has no settings")

    def undo_change(self, change: ValueChange) -> None:
        raise TypeError(f"{self.path} has no settings")


class YamlDocument(YamlText):
    """The `SettingsDocument` for YAML and for JSON, which is a subset of YAML."""

    def set_value(self, key_path: KeyPath, value: object) -> ValueChange:
        rewrites = self.isolate_node(key_path)
        depth = self.get_depth(key_path)
        is_replacing = depth == len(key_path) or self.get(key_path[:depth]) is None
        nested = value
        for index in range(len(key_path) - 1, depth - is_replacing, -1):
            nested = {key_path[index]: nested}
        if is_replacing:
            replaced = self.get_source(key_path[:depth])
            self.replace_source(key_path[:depth], json.dumps(nested, ensure_ascii=False))
            return ValueChange(key_path, value, depth, replaced, rewrites)
        if depth == 0 and isinstance(nested, dict) and isinstance(self.get(()), list):
            nested = {"id": key_path[0], **nested}
        self.add_entry(key_path[: depth + 1], nested)
        return ValueChange(key_path, value, depth, None, rewrites)

    def undo_change(self, change: ValueChange) -> None:
        key_path, depth = change.key_path, change.existing_depth
        if self.get(key_path) != change.value:
            return
        if len(key_path) == depth and change.replaced is not None:
            self.replace_source(key_path, change.replaced)
        else:
            while len(key_path) > depth + 1 and set(self.get(key_path[:-1])) <= {"id", key_path[-1]}:
                key_path = key_path[:-1]
            self.remove_entry(key_path)
        self.revert_rewrites(change.rewrites)
