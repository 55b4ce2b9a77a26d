"""Edits a YAML file as text, because loading and dumping it would change indentation and lose comments."""

import copy
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from gearbox_app.config_editor.files import SettingsError
from gearbox_app.config_editor.yaml_composer import Alias, compose_with_aliases

KeyPath = tuple[str, ...]
"""The path to a value. A key selects a mapping entry, or the list item that equals it or has it as `id`."""

Rewrite = tuple[str, str]
"""Whole lines before and after an edit that changed no value."""

_BOM = "\ufeff"
_MERGE_TAG = "tag:yaml.org,2002:merge"
_SPECIAL_CHARACTERS = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""YAML rejects these characters, or reads them as line breaks, unless they are escaped."""
_PROPERTIES = re.compile(r"(?:[&!][^\s,\]}]*(?:\s|#.*)*)*")


class YamlText:
    """A document that keeps every byte outside the values that are edited."""

    def __init__(self, path: Path, text: str, *, merge_keys: bool = True) -> None:
        """With `merge_keys` false, `<<` is an ordinary key, as it is for DSH."""
        self.path = path
        self._merge_keys = merge_keys
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.removeprefix(_BOM)
        self._parse_text()

    @property
    def text(self) -> str:
        return self._bom + self._text

    def get(self, key_path: KeyPath) -> Any:
        """Returns the value at `key_path` as built-in types, or None if it is missing."""
        nodes = self._get_path_nodes(key_path)
        return _to_builtins(nodes[-1]) if len(nodes) > len(key_path) else None

    def get_depth(self, key_path: KeyPath) -> int:
        """Returns the number of leading keys of `key_path` that exist."""
        return len(self._get_path_nodes(key_path)) - 1

    def get_source(self, key_path: KeyPath) -> str:
        """Returns the source text of the value at `key_path`."""
        node = self._get_path_nodes(key_path)[-1]
        return self._text[_get_value_start(node, self._text) : _get_end(node)]

    def replace_source(self, key_path: KeyPath, source: str) -> None:
        """Replaces the scalar or flow collection at `key_path` with `source`."""
        node = self._get_path_nodes(key_path)[-1]
        start = _get_value_start(node, self._text)
        space = " " if start == _get_end(node) and not self._text[start - 1].isspace() else ""
        self._replace_range(start, _get_end(node), space + source)

    def add_entry(self, key_path: KeyPath, value: object) -> None:
        """Adds `value` under the last key of `key_path`. Its parent collection must exist."""
        parent = self._get_path_nodes(key_path[:-1])[-1]
        is_list = isinstance(parent, SequenceNode)
        entry = [value] if is_list else {key_path[-1]: value}
        if parent is self._root and not parent.value and self.path.suffix != ".json":
            self._replace_range(_get_start(parent), _get_end(parent), self._format_block(entry, 0))
        elif _is_flow(parent) and not is_list and self.get_source(key_path[:-1])[0] != "{":
            # In a flow list, a mapping with one entry may omit its braces.
            self.replace_source(key_path[:-1], f"{{{self.get_source(key_path[:-1])}}}")
            self.add_entry(key_path, value)
        elif _is_flow(parent):
            # The entry is written as JSON, so that a JSON file remains valid.
            entry_source, last = format_json(entry)[1:-1], _get_end(parent) - 1
            if is_list and parent.value and _get_start(parent.value[-1]) > _get_start(parent):
                self._replace_range(
                    _get_end(parent.value[-1]), _get_end(parent.value[-1]), f", {entry_source}"
                )
            elif parent.value:
                first = _get_value_start(parent, self._text) + 1
                self._replace_range(first, first, f"{entry_source}, ")
            else:
                self._replace_range(last, last, entry_source)
        else:
            column = self._get_column(self._get_entry_span(parent, 0)[0])
            end = self._find_line_end(self._get_entry_span(parent, len(parent.value) - 1)[1])
            self._replace_range(end, end, self._newline + " " * column + self._format_block(entry, column))

    def remove_entry(self, key_path: KeyPath) -> None:
        *_, parent, node = self._get_path_nodes(key_path)
        items = [item[1] if isinstance(item, tuple) else item for item in parent.value]
        if node not in items:  # The node comes from a merge key, so it belongs to another mapping.
            return
        index = items.index(node)
        start, end = self._get_entry_span(parent, index)
        line_start = start - self._get_column(start)
        if len(items) == 1:
            empty = "[]" if isinstance(parent, SequenceNode) else "{}"
            if _is_flow(parent):
                self.replace_source(key_path[:-1], empty)
            else:  # A block list may have the indentation of its key, but `[]` may not.
                self._replace_range(start, end, empty if parent is self._root else f"  {empty}")
        elif _is_flow(parent) and re.search(r"\s#", self.get_source(key_path[:-1])):
            # The text between the entries is kept, because it has the other entries' comments.
            comma = re.match(r"\s*,", self._text[end:])
            self._replace_range(start, end + (comma.end() if comma else 0), "")
        elif _is_flow(parent) and index:
            self._replace_range(self._get_entry_span(parent, index - 1)[1], end, "")
        elif _is_flow(parent) or self._text[line_start:start].strip():
            self._replace_range(start, self._get_entry_span(parent, 1)[0], "")
        elif line_start and not self._text[end : self._find_line_end(end)].strip():
            before = self._text[:line_start].removesuffix("\n").removesuffix("\r")
            self._replace_range(len(before), self._find_line_end(end), "")
        else:
            self._replace_range(start, end, "")

    def fill_empty_value(self, key_path: KeyPath, value: object) -> None:
        """Writes a block below a key that has no value."""
        *_, parent, node = self._get_path_nodes(key_path)
        column, end = (
            self._get_column(self._get_entry_span(parent, 0)[0]) + 2,
            self._find_line_end(node.end_mark.index),
        )
        self._replace_range(end, end, self._newline + " " * column + self._format_block(value, column))

    def is_empty_block_value(self, key_path: KeyPath) -> bool:
        return not self.get_source(key_path) and not getattr(
            self._get_path_nodes(key_path)[-2], "flow_style", False
        )

    def is_shared(self, key_path: KeyPath) -> bool:
        """Whether the value at `key_path` has an alias, or comes from a merge key."""
        *_, parent, node = self._get_path_nodes(key_path)
        is_merged = all(value is not node for _, value in parent.value)
        return is_merged or any(alias.target is node for alias in self._aliases)

    def isolate_node(self, key_path: KeyPath) -> list[Rewrite]:
        """Rewrites the text, changing no value, so that an edit at `key_path` affects nothing else."""
        rewrites = []
        while alias := self._find_shared_alias(key_path):
            value = json.dumps(_to_builtins(alias.target), ensure_ascii=False)
            rewrites.append(self._rewrite_range(alias.start, alias.end, value))
        node = self._get_path_nodes(key_path)[-1]
        if isinstance(node, ScalarNode):
            source = self._text[_get_start(node) : _get_end(node)].rstrip()
            body = _PROPERTIES.sub("", source, count=1)
            is_block = node.style in ("|", ">")
            if is_block or "!" in source.removesuffix(body):
                anchor = f"&{node.anchor} " if node.anchor else ""
                comment = re.match(r"\S*([ \t]+#[^\r\n]*)", body) if is_block else None
                value = (
                    anchor
                    + json.dumps(_to_builtins(node), ensure_ascii=False)
                    + (comment[1] if comment else "")
                )
                rewrites.append(self._rewrite_range(_get_start(node), _get_start(node) + len(source), value))
        return rewrites

    def revert_rewrites(self, rewrites: list[Rewrite]) -> None:
        """Undoes each of the `rewrites` from `isolate_node`, unless that would now change a value."""
        for before, after in reversed(rewrites):
            text = self._text.replace(after, before, 1)
            with suppress(SettingsError):
                if YamlText(self.path, text, merge_keys=self._merge_keys).get(()) == self.get(()):
                    self._replace_range(0, len(self._text), text)

    def _find_shared_alias(self, key_path: KeyPath) -> Alias | None:
        """Returns an alias of a node on `key_path`, preferring the alias that the path goes through."""
        for (parent, node), path_key in zip(pairwise(self._get_path_nodes(key_path)), key_path, strict=False):
            if aliases := [alias for alias in self._aliases if alias.target is node]:
                on_path = (
                    alias
                    for alias in aliases
                    if alias.parent is parent and getattr(alias.key, "value", path_key) == path_key
                )
                return next(on_path, aliases[0])
        return None

    def _rewrite_range(self, start: int, end: int, text: str) -> Rewrite:
        old_text = self._text
        suffix = re.split(r"[\r\n]", old_text[end:], maxsplit=1)[0]
        self._replace_range(start, end, text)
        first, last = start - self._get_column(start), start + len(text) + len(suffix)
        # Preceding lines are included until `revert_rewrites` would find this occurrence first.
        while self._text.index(self._text[first:last]) < first:
            first = self._text.rfind("\n", 0, first - 1) + 1
        return old_text[first:end] + suffix, self._text[first:last]

    def _parse_text(self) -> None:
        try:
            self._root, self._aliases = compose_with_aliases(self._text)
        except YAMLError as error:
            # The library's message is omitted, because it quotes the line, which may contain an API key.
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise SettingsError(f"{self.path}:{line}: cannot be read or edited as YAML") from None
        self._correct_marks(self._root)

    def _correct_marks(self, node: Node) -> None:
        """Moves the marks of each empty value from the next token, where the parser puts them, to its key."""
        for item in node.value if isinstance(node, SequenceNode) else ():
            self._correct_marks(item)
        for key, value in node.value if isinstance(node, MappingNode) else ():
            if not self._merge_keys and key.tag == _MERGE_TAG:
                key.tag = "tag:yaml.org,2002:str"
            if value.start_mark.index == value.end_mark.index:
                value.start_mark = value.end_mark = copy.copy(key.end_mark)
                value.end_mark.index = self._text.find(":", key.end_mark.index) + 1
            self._correct_marks(value)

    def _replace_range(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]
        self._parse_text()

    def _get_path_nodes(self, key_path: KeyPath) -> list[Node]:
        nodes = [self._root]
        for path_key in key_path:
            if (child := _get_child(nodes[-1], path_key)) is None:
                break
            nodes.append(child)
        return nodes

    def _get_entry_span(self, parent: Node, index: int) -> tuple[int, int]:
        """Returns the start and end offsets of an entry, including its key or dash."""
        item = parent.value[index]
        if isinstance(item, tuple):
            key, start, end = item[0], _get_start(item[0]), _get_entry_end(item)
        else:
            key, start, end = (
                index,
                _get_start(item) if _is_flow(parent) else self._find_dash(parent, index),
                _get_end(item),
            )
        # An entry that ends with an alias extends beyond the marks of its nodes.
        alias_ends = [
            alias.end
            for alias in self._aliases
            if (alias.key == key if alias.parent is parent else start <= _get_start(alias.parent) <= end)
        ]
        return start, max([end, *alias_ends])

    def _find_dash(self, parent: Node, index: int) -> int:
        after = self._get_entry_span(parent, index - 1)[1] if index else _get_value_start(parent, self._text)
        return self._text.index("-", _skip_whitespace(self._text, after))

    def _get_column(self, index: int) -> int:
        return index - self._text.rfind("\n", 0, index) - 1

    def _find_line_end(self, index: int) -> int:
        if self._get_column(index) == 0:  # A block scalar ends after its line break.
            return len(self._text[:index].rstrip("\r\n"))
        return index + len(re.split(r"[\r\n]", self._text[index:], maxsplit=1)[0])

    def _format_block(self, value: object, column: int) -> str:
        yaml, stream = YAML(), io.StringIO()
        yaml.width = 4096
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.dump(_quote_special_strings(value), stream)
        margin = 2 if isinstance(value, list) else 0
        return (self._newline + " " * column).join(line[margin:] for line in stream.getvalue().splitlines())


def format_json(value: object) -> str:
    """Returns JSON that has the same value when it is read as YAML."""
    text = json.dumps(value, ensure_ascii=False)
    return _SPECIAL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _quote_special_strings(value: object) -> object:
    if isinstance(value, dict):
        return {key: _quote_special_strings(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_quote_special_strings, value))
    if isinstance(value, str) and _SPECIAL_CHARACTERS.search(value):
        return DoubleQuotedScalarString(value)
    return value


def _get_child(node: Node, path_key: str) -> Node | None:
    if isinstance(node, MappingNode):
        return dict(_list_pairs(node)).get(path_key)
    if not isinstance(node, SequenceNode):
        return None
    # As in DSH, the last row with this id and a config applies, including rows under `insert`.
    rows = [row for item in node.value for row in getattr(_get_child(item, "insert"), "value", [item])]
    matching_rows = [row for row in rows if (_get_child(row, "id") or row).value == path_key]
    return next(reversed([row for row in matching_rows if _get_child(row, "config")] or matching_rows), None)


def _list_pairs(node: MappingNode) -> Iterator[tuple[str, Node]]:
    for key, value in node.value:
        if key.tag == _MERGE_TAG:
            for merged in reversed(value.value) if isinstance(value, SequenceNode) else [value]:
                yield from _list_pairs(merged)
    yield from ((str(key.value), value) for key, value in node.value if key.tag != _MERGE_TAG)


def _to_builtins(node: Node | None) -> Any:
    if node is None:
        return None
    if isinstance(node, MappingNode):
        return {key: _to_builtins(value) for key, value in _list_pairs(node)}
    if isinstance(node, SequenceNode):
        return [_to_builtins(item) for item in node.value]
    match str(node.tag).rpartition(":")[2]:
        case "null":
            return None
        case "js":
            return {"__jsExpr": node.value}  # This is DSH's JSON form of `!!js`.
        case "int" | "float" | "bool":
            return YAML(typ="safe", pure=True).load(node.value)
        case _:
            return node.value


def _is_flow(node: Node) -> bool:
    return bool(getattr(node, "flow_style", False))


def _get_start(node: Node) -> int:
    return int(node.start_mark.index)


def _skip_whitespace(text: str, index: int) -> int:
    return index + len(re.findall(r"\A(?:\s|#.*)*", text[index:])[0])


def _get_value_start(node: Node, text: str) -> int:
    """Returns the offset after the anchor, which must be kept because aliases may refer to it."""
    anchor = f"&{node.anchor}"
    return (
        _skip_whitespace(text, text.index(anchor, _get_start(node)) + len(anchor))
        if node.anchor
        else _get_start(node)
    )


def _get_end(node: Node) -> int:
    if isinstance(node, ScalarNode) or _is_flow(node):
        return int(node.end_mark.index)
    # The end mark of a block collection includes the comments that follow it.
    last = node.value[-1]
    return _get_entry_end(last) if isinstance(last, tuple) else max(_get_end(last), _get_start(node))


def _get_entry_end(entry: tuple[Node, Node]) -> int:
    # The value of an alias is written earlier, at its anchor.
    return max(map(_get_end, entry))
