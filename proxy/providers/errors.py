"""Classifies a provider's error response. The wordings are in errors.toml."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from proxy.messages.effort import EFFORT_LEVELS, LEVEL_WORDS, EffortLevel

Cause = Literal[
    "effort",
    "image",
    "document",
    "tools",
    "surrogate",
    "role",
    "reasoning",
    "signature",
    "field",
    "cache_markers",
    "output_limit",
    "overflow",
    "invalid",
    "other",
]

# The most specific key comes first: a gateway keeps the provider's own error in `metadata.raw`.
_MESSAGE_KEYS = ("metadata", "raw", "message", "msg", "status_msg", "error", "errors", "detail", "base_resp")
_LABEL_KEYS = ("param", "loc", "code", "type")
_MAX_DEPTH = 24
_MAX_TEXTS = 16
_MAX_CHARACTERS = 600
# Validation errors go on to quote the request, whose text does not indicate the cause.
_QUOTED_REQUEST = re.compile(r"'input': .*|input_value=.*", re.DOTALL)
_QUOTES = str.maketrans("", "", "'\"`\\")
# A limit of all the free tokens would be too large on the next step, when the prompt has grown.
_OUTPUT_SHARE_OF_WINDOW = 0.25
_DEFAULT_OUTPUT_LIMIT = 8192
"""The output limit to use if the error names none."""

_LEVEL_WORD = "|".join(word for word in LEVEL_WORDS if word != "disabled")
_LEVEL_LIST = rf"(?:[\s,:|/()\[、，：或]|\b(?:{_LEVEL_WORD}|and|or|auto|default)\b)+"


class ProviderError(msgspec.Struct, frozen=True):
    """The cause of a rejection, and the accepted values that the error names."""

    cause: Cause
    """`invalid` if the request is at fault but the error does not say how; `other` if no change can help."""
    message: str
    """The provider's message."""
    levels: tuple[EffortLevel, ...] = ()
    """The levels that the error lists as accepted, lowest first."""
    cannot_disable: bool = False
    dialect: str | None = None
    """The dialect with the thinking type that the error requests."""
    limit: int | None = None
    """The output limit to send instead."""
    field: str | None = None
    """The field that the provider does not support."""
    search_text: str = ""
    """The normalized labels and messages, which patterns are matched against."""
    is_quota_exhausted: bool = False


class _Wording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cause: Cause
    patterns: list[str]


class _ErrorPatterns(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    classified_statuses: set[int]
    default_causes: dict[int, Cause]
    level_list_prefixes: list[str]
    cannot_disable: list[str]
    exhausted_quota: list[str]
    dialects: dict[str, list[str]]
    wordings: list[_Wording]


@cache
def _load_patterns() -> _ErrorPatterns:
    text = Path(__file__).with_name("errors.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _ErrorPatterns, str_keys=True)


def classify_error(status: int, body: bytes) -> ProviderError:
    """`body` may be any error format: JSON, nested JSON, an event stream or plain text."""
    message, search_text = _parse_error_body(body)
    return msgspec.structs.replace(_classify_text(status, message, search_text), search_text=search_text)


def _classify_text(status: int, message: str, search_text: str) -> ProviderError:
    error_patterns = _load_patterns()
    if any(_iter_matches(error_patterns.exhausted_quota, search_text)):
        return ProviderError("other", message, is_quota_exhausted=True)
    if status not in error_patterns.classified_statuses:
        return ProviderError("other", message)
    for wording in error_patterns.wordings:
        for match in _iter_matches(wording.patterns, search_text):
            if wording.cause == "effort":
                return _build_effort_error(message, search_text)
            if wording.cause != "output_limit":
                return ProviderError(wording.cause, message, field=match.groupdict().get("field"))
            if limit := _parse_output_limit(match):
                return ProviderError("output_limit", message, limit=limit)
    return ProviderError(error_patterns.default_causes.get(status, "other"), message)


def find_context_window(error: ProviderError) -> int | None:
    """The context window, in tokens, that an `output_limit` rejection names."""
    patterns = [pattern for wording in _load_patterns().wordings for pattern in wording.patterns]
    matches = _iter_matches(patterns, normalize_error_text(error.message))
    return next((int(match["window"]) for match in matches if "window" in match.groupdict()), None)


def _build_effort_error(message: str, search_text: str) -> ProviderError:
    error_patterns = _load_patterns()
    level_lists = re.findall(
        f"(?:{'|'.join(error_patterns.level_list_prefixes)})({_LEVEL_LIST})", search_text, re.ASCII
    )
    listed_levels = {LEVEL_WORDS[word] for word in re.findall(_LEVEL_WORD, " ".join(level_lists))}
    return ProviderError(
        "effort",
        message,
        levels=tuple(level for level in EFFORT_LEVELS if level in listed_levels),
        cannot_disable=any(_iter_matches(error_patterns.cannot_disable, search_text)),
        dialect=next(
            (
                name
                for name, patterns in error_patterns.dialects.items()
                if any(_iter_matches(patterns, search_text))
            ),
            None,
        ),
    )


def _parse_output_limit(match: re.Match[str]) -> int | None:
    token_counts = {name: int(digits) for name, digits in match.groupdict().items() if len(digits) < 10}
    if "window" not in token_counts:
        return token_counts.get("limit", None if match.groupdict() else _DEFAULT_OUTPUT_LIMIT)
    output_limit = int(token_counts["window"] * _OUTPUT_SHARE_OF_WINDOW)
    return output_limit if token_counts.get("prompt", 0) + output_limit <= token_counts["window"] else None


def _iter_matches(patterns: list[str], search_text: str) -> Iterator[re.Match[str]]:
    # In ASCII mode a word ends where Chinese text begins.
    return filter(None, (re.search(pattern, search_text, re.ASCII | re.DOTALL) for pattern in patterns))


def _parse_error_body(body: bytes) -> tuple[str, str]:
    """The provider's message, and the text that patterns are matched against."""
    body_text = body.decode("utf-8-sig", "replace").strip()
    texts = list(islice(_iter_texts("message", body_text, _MAX_DEPTH), _MAX_TEXTS))
    labels = [text for key, text in texts if key in _LABEL_KEYS]
    messages = [text for key, text in texts if key not in _LABEL_KEYS] or [body_text]
    return messages[0], "\n".join(map(normalize_error_text, (*labels, *messages)))


def normalize_error_text(text: str) -> str:
    """Return `text` in the form that patterns are matched against."""
    return _QUOTED_REQUEST.sub("", text[:_MAX_CHARACTERS]).lower().translate(_QUOTES)


def _iter_texts(key: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Each message and label in an error, with its key. Gateways nest errors, as objects and as text."""
    if depth == 0:
        return
    if isinstance(value, str) and value:
        nested_texts = list(islice(_iter_texts(key, _decode_embedded_json(value), depth - 1), _MAX_TEXTS))
        has_message = any(nested_key not in _LABEL_KEYS for nested_key, _ in nested_texts)
        yield from nested_texts if has_message else [(key, value)]
    elif isinstance(value, list):
        for item in value[:_MAX_TEXTS]:
            yield from _iter_texts(key, item, depth - 1)
    elif isinstance(value, dict):
        for name in (*_MESSAGE_KEYS, *_LABEL_KEYS):
            yield from _iter_texts(name, value.get(name), depth - 1)


def _decode_embedded_json(text: str) -> object:
    """The object or objects in a text, which may have an array, `data:` or a gateway's text around them."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(f"[{text[text.index('{') : text.rindex('}') + 1]}]")
    return None
