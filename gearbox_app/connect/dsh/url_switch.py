"""A DSH setting whose value depends on `$DEEPSEEK_BASE_URL`, which the SDK's `base_url` also sets.

A literal setting overrides that variable, so the setting is written as a JavaScript expression.
"""

import json
import os
import re
from dataclasses import dataclass
from typing import Self

UNSET = ""
"""The case that applies when the variable is unset or empty."""

_PREFIX = (
    "((cases, fallback, url = process.env.DEEPSEEK_BASE_URL ?? '') => "
    "new Map(Object.entries(cases)).get(url.trim().replace(/([/]v1)?[/]*$/, '')) "
    "?? fallback ?? (url || undefined))(..."
)


@dataclass(frozen=True)
class UrlSwitch:
    cases: dict[str, str]
    """The setting's value for each normalized URL."""
    fallback: str | None = None
    """The value for any other URL. None means that URL itself."""

    @classmethod
    def parse(cls, setting: object) -> Self | None:
        """Returns None unless `setting` is a result of `to_setting`."""
        expression = setting.get("__jsExpr") if isinstance(setting, dict) else None
        if not isinstance(expression, str) or not expression.startswith(_PREFIX):
            return None
        try:
            cases, fallback = json.loads(expression.removeprefix(_PREFIX).strip().removesuffix(")"))
            return cls(dict(cases), fallback)
        except ValueError, TypeError:
            return None

    def to_setting(self) -> dict[str, str]:
        return {"__jsExpr": f"{_PREFIX}{json.dumps([self.cases, self.fallback], sort_keys=True)})"}

    def evaluate(self) -> str | None:
        """Returns the value that DSH would compute in the current environment."""
        url = get_environment_url()
        return self.cases.get(normalize_url(url or UNSET)) or self.fallback or url


def get_environment_url() -> str | None:
    return os.environ.get("DEEPSEEK_BASE_URL", "").strip() or None


def normalize_url(url: str) -> str:
    """Must match the normalization in `_PREFIX`."""
    return re.sub(r"(/v1)?/*$", "", url.strip(), count=1)
