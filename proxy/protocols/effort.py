"""Reads and writes reasoning effort in every provider's dialect."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from proxy.messages.effort import EFFORT_LEVELS, LEVEL_WORDS, EffortLevel, RequestedEffort
from proxy.utils.exact_json import Json

_TYPE_PATH = "thinking.type"
_BUDGET_PATH = "thinking.budget_tokens"
_TYPE_ENABLES_THINKING = {"enabled": True, "adaptive": True, "between_tools": True, "disabled": False}

_LEVEL_PATHS = (
    "output_config.effort",
    "reasoning_effort",
    "reasoning.effort",
    "chat_template_kwargs.reasoning_effort",
)
_FLAG_PATHS = (
    "enable_thinking",
    "reasoning.enabled",
    "chat_template_kwargs.enable_thinking",
    "chat_template_kwargs.thinking",
)
_BUDGET_PATHS = (_BUDGET_PATH, "thinking_budget", "thinking_token_budget", "reasoning.max_tokens")
EFFORT_FIELDS = tuple(
    dict.fromkeys(path.partition(".")[0] for path in (*_BUDGET_PATHS, *_LEVEL_PATHS, *_FLAG_PATHS))
)

_LEVEL_BUDGETS: Mapping[EffortLevel, int] = {
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 32768,
}
_MIN_BUDGET = _LEVEL_BUDGETS["minimal"]
_RESERVED_OUTPUT_TOKENS = 1024


class EffortDialect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One encoding of effort in a request. Dotted paths name the fields."""

    effort: str | None = None
    """The field for the level word, if the provider takes one."""
    off: str | None = None
    """The value for `off` if the request has no thinking switch."""
    switch: str | None = None
    """The thinking switch that is always written."""
    on: str = "enabled"
    """The `thinking.type` that turns thinking on."""
    keeps_type: bool = True
    """The client's own `thinking.type` stays if it is on, and so does its budget field."""
    needs_budget: bool = False
    """The level is written as `thinking.budget_tokens`."""
    fixed_temperature: bool = False
    """The provider rejects any temperature except 1 while thinking is on."""


@cache
def load_dialects() -> Mapping[str, EffortDialect]:
    """Return every dialect by name. The generic dialects have the names of their protocols."""
    text = Path(__file__).with_name("dialects.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, EffortDialect])


def read_effort(fields: Json) -> RequestedEffort:
    """Return the effort that `fields` request. The precedence is switch, then level, then budget."""
    raw_value = next(
        (word for path in _LEVEL_PATHS if isinstance(word := _get_field(fields, path), str)), None
    )
    if raw_value is not None:
        level = LEVEL_WORDS.get(raw_value.strip().lower())
    else:
        level = next(
            filter(None, (_get_budget_level(_get_field(fields, path)) for path in _BUDGET_PATHS)), None
        )

    switches = (_is_thinking_type_on(fields), *(_get_field(fields, path) for path in _FLAG_PATHS))
    thinking = next((switch for switch in switches if isinstance(switch, bool)), None)
    if thinking is None:
        return RequestedEffort(level, raw_value, None if level is None else level != "off")
    if not thinking:
        return RequestedEffort("off", raw_value, False)
    return RequestedEffort(None if level == "off" else level, raw_value, True)


def is_thinking_valid(fields: Json, thinking_types: tuple[str, ...]) -> bool:
    """Whether a model that accepts `thinking_types` accepts the `thinking` object in `fields`."""
    thinking_type = _get_field(fields, _TYPE_PATH)
    if thinking_type == "enabled" and _get_field(fields, _BUDGET_PATH) is None:
        return False
    return thinking_type in thinking_types or thinking_type not in ("enabled", "adaptive")


def write_effort(fields: Json, level: EffortLevel | None, dialect: str) -> None:
    """Encode `level` in `dialect` and remove all other effort fields. None removes every effort field.

    Nested objects are replaced, never mutated. `max_tokens` is read, and `temperature` may be removed.
    """
    values = {} if level is None else _encode_effort(fields, level, load_dialects()[dialect])
    # Writing before removing keeps an object in its place when its only key changes.
    for path, value in values.items():
        if value is not None:
            _set_field(fields, path, value)
    for path in (*_LEVEL_PATHS, *_FLAG_PATHS, *_BUDGET_PATHS, *values):
        if values.get(path) is None:
            _remove_field(fields, path)
    if _TYPE_PATH not in values:
        # Providers reject `thinking` without `type`, so the entire object is removed.
        fields.pop("thinking", None)


def _encode_effort(fields: Json, level: EffortLevel, dialect: EffortDialect) -> Json:
    """Return the value for each path, with None for a path that must be removed."""
    budget = _select_budget(fields, level)
    # Where `max_tokens` is too small for any budget, not thinking is the only valid request.
    on = level != "off" and (budget is not None or not dialect.needs_budget)
    was_on = _is_thinking_type_on(fields)
    switches = [
        path
        for path in (_TYPE_PATH, *_FLAG_PATHS)
        if path == dialect.switch or _get_field(fields, path) is not None
    ]
    values: Json = dict.fromkeys(switches, on)

    if _TYPE_PATH in values and on:
        keeps_type = dialect.keeps_type and was_on
        values[_TYPE_PATH] = _get_field(fields, _TYPE_PATH) if keeps_type else dialect.on
        if dialect.needs_budget or (keeps_type and _get_field(fields, _BUDGET_PATH) is not None):
            values[_BUDGET_PATH] = budget
    elif _TYPE_PATH in values:
        # Anthropic has no `display` for thinking that is disabled.
        values |= {_TYPE_PATH: "disabled", "thinking.display": None}

    # DeepSeek has rejected a level in a request whose thinking switch is off.
    if dialect.effort and (on or not switches):
        values[dialect.effort] = level if on else dialect.off
    if dialect.fixed_temperature and on and not was_on and _parse_number(fields.get("temperature")) != 1:
        values["temperature"] = None
    return values


def _select_budget(fields: Json, level: EffortLevel) -> int | None:
    """Return a budget for `level` below `max_tokens`. The client's budget is kept if it is valid."""
    output_limit = _parse_number(fields.get("max_tokens")) or float("inf")
    if level == "off" or output_limit <= _MIN_BUDGET:
        return None
    client_budget = _get_field(fields, _BUDGET_PATH)
    if (
        isinstance(client_budget, int)
        and _MIN_BUDGET <= client_budget < output_limit
        and _get_budget_level(client_budget) == level
    ):
        return client_budget
    return int(max(_MIN_BUDGET, min(_LEVEL_BUDGETS[level], output_limit - _RESERVED_OUTPUT_TOKENS)))


def _get_budget_level(value: object) -> EffortLevel | None:
    tokens = _parse_number(value)
    if tokens is None or tokens < 0:
        return None
    if tokens == 0:
        return "off"
    return min(reversed(EFFORT_LEVELS[1:]), key=lambda level: abs(_LEVEL_BUDGETS[level] - tokens))


def _is_thinking_type_on(fields: Json) -> bool | None:
    kind = _get_field(fields, _TYPE_PATH)
    return _TYPE_ENABLES_THINKING.get(kind) if isinstance(kind, str) else None


def _parse_number(value: object) -> float | None:
    try:
        if isinstance(value, msgspec.Raw):
            return msgspec.json.decode(value, type=float)
        return msgspec.convert(value, float)
    except msgspec.DecodeError:
        return None


def _get_field(fields: Json, path: str) -> object:
    name, _, key = path.partition(".")
    value = fields.get(name)
    if not key:
        return value
    return value.get(key) if isinstance(value, dict) else None


def _set_field(fields: Json, path: str, value: object) -> None:
    name, _, key = path.partition(".")
    if key:
        siblings = fields.get(name)
        value = {**siblings, key: value} if isinstance(siblings, dict) else {key: value}
    fields[name] = value


def _remove_field(fields: Json, path: str) -> None:
    name, _, key = path.partition(".")
    parent = fields.get(name)
    if not key:
        fields.pop(name, None)
    elif isinstance(parent, dict) and key in parent:
        fields[name] = {other: value for other, value in parent.items() if other != key}
        if not fields[name]:
            del fields[name]
