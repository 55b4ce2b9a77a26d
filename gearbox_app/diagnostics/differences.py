"""Computes a compact list of the differences between two JSON values."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal

from msgspec import UNSET, Struct


class Difference(Struct):
    path: str
    """Such as `messages[2].content`. An index refers to the new value, except for a removed item."""
    change: Literal["added", "removed", "replaced", "appended"]
    before: object = UNSET
    after: object = UNSET
    """For `appended`, only the appended text."""


def find_differences(before: object, after: object, path: str = "") -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            child_path = f"{path}.{key}" if path else key
            yield from find_differences(before.get(key, UNSET), after.get(key, UNSET), child_path)
    elif isinstance(before, list) and isinstance(after, list):
        yield from _find_list_differences(before, after, path)
    elif before is UNSET:
        yield Difference(path, "added", after=after)
    elif after is UNSET:
        yield Difference(path, "removed", before=before)
    elif before != after:
        if isinstance(before, str) and isinstance(after, str) and after.startswith(before):
            yield Difference(path, "appended", after=after.removeprefix(before))
        else:
            yield Difference(path, "replaced", before, after)


def _find_list_differences(before: list[object], after: list[object], path: str) -> Iterator[Difference]:
    """Aligns the lists first, so that an inserted message does not make every later message differ."""
    matcher = SequenceMatcher(None, list(map(json.dumps, before)), list(map(json.dumps, after)))
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for old_index, new_index in zip_longest(range(old_start, old_end), range(new_start, new_end)):
            old_item, new_item = (
                UNSET if old_index is None else before[old_index],
                UNSET if new_index is None else after[new_index],
            )
            child_path = f"{path}[{old_index if new_index is None else new_index}]"
            if (
                isinstance(old_item, dict)
                and isinstance(new_item, dict)
                and old_item.get("type") != new_item.get("type")
            ):
                yield Difference(child_path, "replaced", old_item, new_item)
            else:
                yield from find_differences(old_item, new_item, child_path)
