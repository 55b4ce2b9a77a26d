"""Reads and edits TOML, preserving comments, line endings and a byte order mark."""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.structured_document import StructuredDocument
from gearbox_app.config_editor.yaml_text import KeyPath

_BOM = "\ufeff"


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """`source` names the text in an error message."""
    try:
        return tomllib.loads(text.removeprefix(_BOM))
    except ValueError as error:
        raise SettingsError(f"{source} is not valid TOML: {error}") from None


class TomlDocument(StructuredDocument):
    """A key path selects only entries of tables, not items of arrays."""

    def parse_text(self, text: str) -> dict[str, Any]:
        return parse_toml(text, str(self.path))

    def get_source(self, key_path: KeyPath) -> str:
        parent = _get_parent(tomlkit.parse(self.text.removeprefix(_BOM)), key_path)
        return str(tomlkit.item(parent[key_path[-1]]).as_string())

    def replace_source(self, key_path: KeyPath, source: str) -> None:
        self._edit_parent(key_path, lambda parent: parent.update({key_path[-1]: tomlkit.value(source)}))

    def write_entry(self, key_path: KeyPath, value: object) -> None:
        if isinstance(value, dict):
            with suppress(SettingsError):
                return self._edit_parent(key_path, lambda parent: parent.update({key_path[-1]: value}))
            # Dotted keys and inline tables cannot contain a table header.
            value = _build_inline_table(value)
        return self._edit_parent(key_path, lambda parent: parent.update({key_path[-1]: value}))

    def remove_entry(self, key_path: KeyPath) -> None:
        self._edit_parent(key_path, lambda parent: parent.pop(key_path[-1]))

    def _edit_parent(self, key_path: KeyPath, edit: Callable[[Any], object]) -> None:
        """Applies `edit` to the text and to plain values, and requires that the results agree."""
        expected = self.parse_text(self.text)
        edit(_get_parent(expected, key_path))
        newline = "\r\n" if self.text.count("\r\n") == self.text.count("\n") > 0 else "\n"
        with suppress(TOMLKitError, ValueError):
            document = tomlkit.parse(self.text.removeprefix(_BOM).replace(newline, "\n"))
            edit(_get_parent(document, key_path))
            text = document.as_string().replace("\n", newline)
            if _omit_empty_tables(tomllib.loads(text)) == _omit_empty_tables(expected):
                self.text = _BOM * self.text.startswith(_BOM) + text
                return
        raise SettingsError(
            f"{self.path}: {'.'.join(key_path)} cannot be edited in the file's current syntax; "
            "rewrite its table with a [header]"
        )


def _get_parent(root: Any, key_path: KeyPath) -> Any:
    return reduce(getitem, key_path[:-1], root)


def _build_inline_table(values: dict[str, Any]) -> object:
    table = tomlkit.inline_table()
    for key, value in values.items():
        table[key] = _build_inline_table(value) if isinstance(value, dict) else value
    return table


def _omit_empty_tables(value: object) -> object:
    """A table without a header of its own disappears with its last entry."""
    if not isinstance(value, dict):
        return value
    return {key: child for key, item in value.items() if (child := _omit_empty_tables(item)) != {}}
