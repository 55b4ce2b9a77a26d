"""Reads and edits JSON that may have comments, trailing commas and a byte order mark."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.structured_document import StructuredDocument, get_item_key
from gearbox_app.config_editor.yaml_text import KeyPath

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|\A\ufeff|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_SEPARATORS = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"\s*,")
_DECODER = json.JSONDecoder()


def parse_json(text: str, source: str) -> dict[str, Any]:
    """`source` names the text in an error message. A text without a value has no settings."""
    text = _mask(_TRAILING_COMMA, _mask(_COMMENT, text))
    try:
        settings = json.loads(text) if text.strip() else {}
    except ValueError as error:
        raise SettingsError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise SettingsError(f"{source} must contain a JSON object")
    return settings


def _mask(pattern: re.Pattern[str], text: str) -> str:
    """Replaces the matches outside strings with spaces, which preserves offsets and line numbers."""
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)


class _Entry(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


class JsonDocument(StructuredDocument):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path, text)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if not _mask(_COMMENT, text).strip():
            separator = self._newline if text.lstrip("\ufeff") and not text.endswith("\n") else ""
            self.text += f"{separator}{{}}{self._newline}"
        match = re.search(r'(?m)^([ \t]+)"', text)
        self._indent = match[1] if match else "  "

    def parse_text(self, text: str) -> dict[str, Any]:
        return parse_json(text, str(self.path))

    def get_source(self, key_path: KeyPath) -> str:
        entry = self._find_entry(key_path)[0]
        return self.text[entry.value_start : entry.end]

    def replace_source(self, key_path: KeyPath, source: str) -> None:
        entry = self._find_entry(key_path)[0]
        self._splice(entry.value_start, entry.end, source)

    def write_entry(self, key_path: KeyPath, value: object) -> None:
        parent, entries = self._find_entry(key_path[:-1])
        if any(entry.key == key_path[-1] for entry in entries):
            self.replace_source(key_path, json.dumps(value, ensure_ascii=False))
            return
        is_object = self.text[parent.value_start] == "{"
        prefix = f"{json.dumps(key_path[-1], ensure_ascii=False)}: " if is_object else ""
        parent_source = self.text[parent.value_start : parent.end]
        parent_indent = self._get_indent(parent.start)
        if entries and "\n" not in parent_source:
            source = f" {prefix}{json.dumps(value, ensure_ascii=False)}"
        else:
            indent = self._get_indent(entries[-1].start) if entries else parent_indent + self._indent
            source = f"\n{prefix}{json.dumps(value, ensure_ascii=False, indent=self._indent)}"
            source = source.replace("\n", self._newline + indent)
            source += "" if "\n" in parent_source else self._newline + parent_indent
        has_trailing_comma = bool(entries and self._find_comma(entries[-1]))
        offset = len(self.text[: parent.end - 1].rstrip())
        self._splice(offset, offset, source + "," * has_trailing_comma)
        if entries and not has_trailing_comma:
            self._splice(entries[-1].end, entries[-1].end, ",")

    def remove_entry(self, key_path: KeyPath) -> None:
        entry, entries = self._find_entry(key_path)[0], self._find_entry(key_path[:-1])[1]
        index = entries.index(entry)
        comma = self._find_comma(entry)
        previous_comma = self._find_comma(entries[index - 1]) if index and not comma else None
        if comma:
            self._splice(comma, comma + 1, "")
        start = len(self.text[: entry.start].rstrip())
        # The line break must stay if the previous line may end in a comment and this line continues.
        is_line_shared = "\n" in self.text[start : entry.start] and self.text[entry.end] not in "\r\n"
        self._splice(entry.start if is_line_shared else start, entry.end, "")
        if previous_comma:
            self._splice(previous_comma, previous_comma + 1, "")

    def _find_entry(self, key_path: KeyPath) -> tuple[_Entry, list[_Entry]]:
        """Returns the entry at `key_path` and its children. Of duplicate keys, the last applies."""
        text = _mask(_TRAILING_COMMA, _mask(_COMMENT, self.text))
        start = text.index("{")
        entry = _Entry("", start, start, len(text.rstrip()))
        for key in key_path:
            entry = {child.key: child for child in _list_children(text, entry)}[key]
        return entry, _list_children(text, entry)

    def _find_comma(self, entry: _Entry) -> int | None:
        match = _COMMA.match(_mask(_COMMENT, self.text), entry.end)
        return match.end() - 1 if match else None

    def _get_indent(self, offset: int) -> str:
        line = self.text[:offset].rpartition("\n")[2]
        return line.removesuffix(line.lstrip(" \t"))

    def _splice(self, start: int, end: int, source: str) -> None:
        self.text = self.text[:start] + source + self.text[end:]


def _list_children(text: str, parent: _Entry) -> list[_Entry]:
    """`text` is strict JSON."""

    def skip_separators(offset: int) -> int:
        match = _SEPARATORS.match(text, offset)
        return match.end() if match else offset

    bracket, children = text[parent.value_start], []
    start = skip_separators(parent.value_start + 1)
    while bracket in "{[" and start < parent.end - 1:
        value, end = _DECODER.raw_decode(text, start)
        if bracket == "{":
            value_start = skip_separators(end)
            children.append(_Entry(value, start, value_start, _DECODER.raw_decode(text, value_start)[1]))
        else:
            children.append(_Entry(get_item_key(value), start, start, end))
        start = skip_separators(children[-1].end)
    return children
