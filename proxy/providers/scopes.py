"""Decides from a provider rejection's wording, with scopes.toml, which requests it applies to."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from proxy.providers.errors import ProviderError, normalize_error_text

Scope = Literal["request", "session", "model"]
"""Which requests a learned override applies to. Only `model` is shared between conversations."""

Wording = Literal["conditional", "prompt_dependent", "budget", "image", "missing_file"]


class _ModelFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    boilerplate: list[str]
    patterns: list[str]
    placeholders: dict[str, str]


class _ScopePatterns(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model_facts: _ModelFacts
    wordings: dict[Wording, list[str]]


@cache
def _load_patterns() -> _ScopePatterns:
    text = Path(__file__).with_name("scopes.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _ScopePatterns)


def has_wording(error: ProviderError, wording: Wording) -> bool:
    text = normalize_error_text(error.message)
    patterns = _load_patterns().wordings[wording]
    return any(re.search(pattern, text, re.ASCII | re.DOTALL) for pattern in patterns)


def is_model_fact(error: ProviderError) -> bool:
    """Whether the whole message is a known statement about the model, for every request and account."""
    facts, text = _load_patterns().model_facts, normalize_error_text(error.message).strip()
    for pattern in facts.boilerplate:
        text = re.sub(pattern, "", text)
    pattern = re.sub(r"<(\w+)>", lambda match: facts.placeholders[match[1]], "|".join(facts.patterns))
    return bool(re.fullmatch(pattern, text, re.ASCII))


def select_scope(error: ProviderError) -> Scope:
    """The scope of an override that does not change the prompt."""
    if is_model_fact(error):
        return "model"
    return "request" if has_wording(error, "conditional") else "session"
