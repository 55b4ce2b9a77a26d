"""Replaces a YAML list as text, so that the items that remain keep their source and their comments."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from gearbox_app.config_editor.yaml_text import KeyPath, YamlText, format_json


class _Comment(NamedTuple):
    offset: int
    text: str
    is_inline: bool
    """Whether the comment follows other text on its line."""


class YamlListText(YamlText):
    def replace_items(self, key_path: KeyPath, values: Sequence[object]) -> None:
        """`key_path` is a block list. An item owns its inline comments and those directly above it."""
        node, newline = self._get_path_nodes(key_path)[-1], self._newline
        first_dash = self._get_entry_span(node, 0)[0]
        column = self._get_column(first_dash)
        header = re.sub(r"(?m)(?:^[ \t]*(?:#.*|\r)?\n)*\Z", "", self._text[: first_dash - column])
        position = len(header)
        old_values = self.get(key_path)
        old_indexes = _match_items(old_values, values)
        chunks, detached_text = [""] * len(values), ""
        for index, old_value in enumerate(old_values):
            dash, end = self._get_entry_span(node, index)
            start, end = dash - self._get_column(dash), self._find_line_end(end)
            leading_text, position = self._text[position:start], end + len(newline)
            if index not in old_indexes:
                detached_text += _remove_own_comments(leading_text)
                continue
            value = values[new_index := old_indexes.index(index)]
            source = (
                self._text[start:end]
                if _is_equal(value, old_value)
                else self._format_edited_item(node.value[index], value, start, end, column)
            )
            chunks[new_index], detached_text = detached_text + leading_text + source + newline, ""
        body = "".join(
            chunk or " " * column + self._format_block([value], column) + newline
            for chunk, value in zip(chunks, values, strict=True)
        )
        if not values:
            header = re.sub(r"([ \t]+#.*)?\r?\n\Z", r" []\g<0>", header, count=1)
        text = header + body + (detached_text if detached_text.strip() else "")
        self._replace_range(0, position - len(newline), text.removesuffix(newline))

    def replace_flow_list(
        self, key_path: KeyPath, values: Sequence[object], format_value: Callable[[object], str]
    ) -> None:
        """A list that contains comments is written with one item on each line."""
        node, old_values = self._get_path_nodes(key_path)[-1], self.get(key_path)
        start = node.start_mark.index
        ends = [self._get_entry_span(node, index)[1] for index in range(len(old_values))]
        header = ""
        leading: dict[int | None, list[str]] = {}
        inline: dict[int | None, str] = {}
        for offset, text, is_inline in self._list_comments(node, start, node.end_mark.index):
            index = sum(end <= offset for end in ends)
            if index and "\n" not in self._text[ends[index - 1] : offset]:
                inline[index - 1] = f"  {text}"
            elif is_inline and re.fullmatch(r"\[[ \t]*", self._text[start:offset]):
                header = f"  {text}"
            else:
                leading.setdefault(index, []).append(text)
        lines = []
        for value, old_index in zip(values, _match_items(old_values, values), strict=True):
            lines += [*leading.get(old_index, ()), f"{format_value(value)},{inline.get(old_index, '')}"]
        lines += leading.get(len(ends), ())
        if not header and not any("#" in line for line in lines):
            self.replace_source(key_path, format_value(list(values)))
            return
        line_break = self._newline + " " * (self._get_column(start) + 1)
        self.replace_source(key_path, line_break.join([f"[{header}", *lines, "]"]))

    def _format_edited_item(self, node: Node, value: object, start: int, end: int, column: int) -> str:
        """Each comment stays with its key, or moves to the first entry if `value` lacks that key."""
        indent, newline = " " * column, self._newline
        comments = self._list_comments(node, start, end)
        is_flow = comments and getattr(node, "flow_style", False)
        source = f"- {format_json(value)}" if is_flow else self._format_block([value], column)
        item = YamlText(self.path, indent + source)
        lines = item.text.split(newline)
        line_numbers = {
            key_path: item.text.count("\n", 0, offset)
            for key_path, offset in _iter_key_offsets(item._root.value[0], use_value_end=True)
        }
        old_offsets = list(_iter_key_offsets(node, use_value_end=False))
        prefixes = [""] * len(lines)
        for offset, text, is_inline in comments:
            if is_inline:
                key_paths = [key_path for key_path, key_offset in old_offsets[::-1] if key_offset < offset]
            else:
                key_paths = [key_path for key_path, key_offset in old_offsets if key_offset > offset]
            number = line_numbers.get(key_paths[0] if key_paths else (), min(line_numbers.values()))
            if is_inline:
                lines[number] += f"  {text}"
            else:
                prefixes[number] += " " * self._get_column(offset) + text + newline
        return newline.join(prefix + line for prefix, line in zip(prefixes, lines, strict=True))

    def _list_comments(self, node: Node, start: int, end: int) -> list[_Comment]:
        characters = list(self._text)
        for scalar in _iter_scalars(node):
            first, last = scalar.start_mark.index, scalar.end_mark.index
            if scalar.style in ("|", ">"):  # The header of a block scalar may have a comment.
                first = min(self._find_line_end(first), last)
            characters[first:last] = self._text[first:last].replace("#", " ")
        return [
            _Comment(match.start(), match[0], bool(self._text[: match.start()].rpartition("\n")[2].strip()))
            for match in re.compile(r"#[^\r\n]*").finditer("".join(characters), start, end)
        ]


def _remove_own_comments(leading_text: str) -> str:
    """Keeps the comments that precede a blank line, and items that are commented out."""
    if re.search(r"(?m)^[ \t]*#\s*- ", leading_text):
        return leading_text
    return re.sub(r"(?m)(?:^[ \t]*#.*\n)*\Z", "", leading_text)


def _is_equal(first: object, second: object) -> bool:
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def _match_items(old_values: Sequence[object], values: Sequence[object]) -> list[int | None]:
    """Returns the index in `old_values` of each of `values`, or None for a new item.

    An edited item matches the old item that has the most equal entries, or else the one at its index.
    """
    candidates = [
        (
            _is_equal(value, old_value),
            _count_equal_entries(value, old_value),
            index == old_index,
            index,
            old_index,
        )
        for index, value in enumerate(values)
        for old_index, old_value in enumerate(old_values)
    ]
    old_indexes: list[int | None] = [None] * len(values)
    for *scores, index, old_index in sorted(candidates, reverse=True):
        if any(scores) and old_indexes[index] is None and old_index not in old_indexes:
            old_indexes[index] = old_index
    return old_indexes


def _count_equal_entries(first: object, second: object) -> int:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return int(first == second)
    # A `name` identifies its item, so it outweighs the other entries.
    return sum(
        _count_equal_entries(first[key], second[key]) * (len(first) if key == "name" else 1)
        for key in first.keys() & second.keys()
    )


def _iter_key_offsets(node: Node, *, use_value_end: bool) -> Iterator[tuple[KeyPath, int]]:
    """Yields the start of each key or, with `use_value_end`, the end of its value if that is a scalar."""
    if not isinstance(node, MappingNode) or not node.value:
        yield (), (node.end_mark if use_value_end and isinstance(node, ScalarNode) else node.start_mark).index
        return
    for key, value in node.value:
        is_scalar = isinstance(value, ScalarNode)
        yield (key.value,), (value.end_mark if use_value_end and is_scalar else key.start_mark).index
        if isinstance(value, MappingNode):
            for key_path, offset in _iter_key_offsets(value, use_value_end=use_value_end):
                yield (key.value, *key_path), offset


def _iter_scalars(node: Node) -> Iterator[ScalarNode]:
    if isinstance(node, ScalarNode):
        yield node
        return
    for entry in node.value:
        for child in [entry] if isinstance(node, SequenceNode) else entry:
            yield from _iter_scalars(child)
