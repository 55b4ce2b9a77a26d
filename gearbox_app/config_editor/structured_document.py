"""The part of a `SettingsDocument` that JSON and TOML share: key paths, verification and undo."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from gearbox_app.config_editor.document import ValueChange
from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.yaml_text import KeyPath, Rewrite


def get_item_key(item: object) -> str:
    """Returns the key that selects `item` in a list: its `id`, or else its whole value."""
    item_id = item.get("id") if isinstance(item, dict) else None
    return item_id if isinstance(item_id, str) else json.dumps(item, sort_keys=True)


class StructuredDocument(ABC):
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.parse_text(text)

    @abstractmethod
    def parse_text(self, text: str) -> dict[str, Any]:
        """Raises `SettingsError` if `text` is invalid."""

    @abstractmethod
    def get_source(self, key_path: KeyPath) -> str: ...

    @abstractmethod
    def replace_source(self, key_path: KeyPath, source: str) -> None: ...

    @abstractmethod
    def write_entry(self, key_path: KeyPath, value: object) -> None:
        """Adds or replaces an entry of an existing parent."""

    @abstractmethod
    def remove_entry(self, key_path: KeyPath) -> None: ...

    def get(self, key_path: KeyPath) -> Any:
        values = self._list_values(key_path)
        return values[-1] if len(values) > len(key_path) else None

    def set_value(self, key_path: KeyPath, value: object) -> ValueChange:
        values, previous_text = self._list_values(key_path), self.text
        depth = len(values) - 1
        is_replacing = depth == len(key_path) or not isinstance(values[-1], dict | list)
        entry_path, nested = key_path[: depth if is_replacing else depth + 1], value
        for key in reversed(key_path[len(entry_path) :]):
            nested = {key: nested}
        replaced = self.get_source(entry_path) if is_replacing else None
        self.write_entry(entry_path, nested)
        return ValueChange(key_path, value, depth, replaced, [_diff_lines(previous_text, self.text)])

    def undo_change(self, change: ValueChange) -> None:
        key_path, depth, previous_text = change.key_path, change.existing_depth, self.text
        if self.get(key_path) != change.value:
            return
        min_length = depth if change.replaced is not None else depth + 1
        while len(key_path) > min_length and len(self.get(key_path[:-1])) == 1:
            key_path = key_path[:-1]
        if change.replaced is not None and len(key_path) == depth:
            self.replace_source(key_path, change.replaced)
        else:
            self.remove_entry(key_path)
        # If the written lines are unedited, the recorded lines also restore the whitespace.
        for before, after in change.rewrites:
            exact_text = previous_text.replace(after, before)
            with suppress(SettingsError):
                if previous_text.count(after) == 1 and self.parse_text(exact_text) == self.get(()):
                    self.text = exact_text

    def _list_values(self, key_path: KeyPath) -> list[Any]:
        """Lists the root and the value of each key, up to the first key that is missing."""
        values: list[Any] = [self.parse_text(self.text)]
        for key in key_path:
            parent = values[-1]
            entries = {get_item_key(item): item for item in parent} if isinstance(parent, list) else parent
            if not isinstance(entries, dict) or key not in entries:
                break
            values.append(entries[key])
        return values


def _diff_lines(before: str, after: str) -> Rewrite:
    """Returns both texts without their common first and last lines."""
    old_lines, new_lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    start = _count_common_lines(old_lines, new_lines)
    end = _count_common_lines(old_lines[start:][::-1], new_lines[start:][::-1])
    return "".join(old_lines[start : len(old_lines) - end]), "".join(new_lines[start : len(new_lines) - end])


def _count_common_lines(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second, strict=False)))
