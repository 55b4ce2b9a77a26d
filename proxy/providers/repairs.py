"""Reads from a provider rejection, with repairs.toml, which repair of the request it calls for."""

import re
import tomllib
from functools import cache
from pathlib import Path

import msgspec

from proxy.providers.errors import ProviderError

_FIELD_PATTERN = r"(?<![\w$.])(?P<field>[\w$][\w$.\[\]]{0,200})"


class _RepairPatterns(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    field_patterns: list[str]
    tool_limit_patterns: list[str]
    wordings: dict[str, list[str]]


@cache
def _load_patterns() -> _RepairPatterns:
    text = Path(__file__).with_name("repairs.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _RepairPatterns)


def list_repairs(error: ProviderError) -> list[str]:
    """Return the keys of the wordings that `error` matches."""
    return [
        name
        for name, patterns in _load_patterns().wordings.items()
        if any(re.search(pattern, error.search_text, re.ASCII) for pattern in patterns)
    ]


def list_named_fields(error: ProviderError) -> list[str]:
    """Return each text in `error` that may be the name of a rejected field."""
    return [
        match["field"]
        for pattern in _load_patterns().field_patterns
        for match in re.finditer(pattern.replace("<path>", _FIELD_PATTERN), error.search_text, re.ASCII)
    ]


def find_tool_limit(error: ProviderError) -> int | None:
    """Return the maximum number of tools, if `error` states one."""
    matches = (re.search(pattern, error.search_text) for pattern in _load_patterns().tool_limit_patterns)
    return next((int(match[1]) for match in matches if match), None)
