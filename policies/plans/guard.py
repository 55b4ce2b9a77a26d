"""Guards: the conditions that the previous tool result must meet for a planned step to run."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from proxy.clients.tool_dialect import ToolOutcome
from proxy.utils.limits import has_too_many_values

_PATH_SEGMENT_PATTERN = re.compile(r"[^.\[\]]+")


class _JsonCondition(Struct, forbid_unknown_fields=True):
    path: str | list[str | int]
    value: Any


class GuardSpec(Struct, forbid_unknown_fields=True):
    """The `when` object of a step, as the model writes it.

    An unknown key is an error, because ignoring it would weaken the guard.
    """

    exit_code: int | None = None
    contains: str | None = None
    equals: str | None = None
    json: _JsonCondition | None = None

    def build_guard(self) -> Guard:
        if not self.json:
            return Guard(self.exit_code or 0, self.contains, self.equals)
        path = self.json.path
        segments = (
            _PATH_SEGMENT_PATTERN.findall(path.removeprefix("$")) if isinstance(path, str) else map(str, path)
        )
        return Guard(
            self.exit_code or 0,
            self.contains,
            self.equals,
            tuple(segments),
            _encode_canonical_json(self.json.value),
        )


class Guard(Struct, frozen=True, omit_defaults=True):
    """The stored form of a `GuardSpec`. `value` is the canonical JSON that is expected at `path`."""

    exit_code: int = 0
    contains: str | None = None
    equals: str | None = None
    path: tuple[str, ...] = ()
    value: bytes | None = None

    def matches_outcome(self, outcome: ToolOutcome) -> bool:
        return (
            outcome.exit_code == self.exit_code
            and (self.contains is None or self.contains in outcome.output)
            and (self.equals is None or self.equals.strip() == outcome.output.strip())
            and (self.value is None or self.value == _get_json_at_path(self.path, outcome.output))
        )


def _get_json_at_path(path: tuple[str, ...], text: str) -> bytes | None:
    """Returns the canonical JSON at `path` in `text`, or None if `text` has no such value."""
    try:
        if has_too_many_values(text.encode()):
            return None
        value = msgspec.json.decode(text)
        for segment in path:
            value = value[int(segment) if isinstance(value, list) else segment]
        return _encode_canonical_json(value)
    except LookupError, TypeError, ValueError, RecursionError, msgspec.DecodeError:
        return None


def _encode_canonical_json(value: object) -> bytes:
    """Encodes `value` with sorted keys. Guards compare JSON, because `True == 1` in Python."""
    return msgspec.json.encode(value, order="sorted")
