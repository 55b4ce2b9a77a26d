"""The base of each protocol's usage parser, which serves records and translated replies alike."""

from abc import ABC, abstractmethod
from typing import Any

from msgspec import Raw

from proxy.messages.parts import Usage
from proxy.utils.exact_json import Json

_MAX_NUMBER = 2**40
_MAX_LABEL_LENGTH = 200
_XAI_TICKS_PER_USD = 10**10


class UsageAccumulator(ABC):
    """Merges the usage that one reply reports, in its body or across its events."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._service_tier: str | None = None

    def add_body(self, body: Json) -> None:
        """`body` is a complete reply, a Chat chunk, or the object that an event carries."""
        self._service_tier = read_label(body.get("service_tier")) or self._service_tier
        self.add_usage(body.get("usage"))

    def add_usage(self, usage: object) -> None:
        if isinstance(usage, dict):
            _merge_fields(self._fields, usage)

    def build_usage(self) -> Usage | None:
        """Return None if the reply reported no usage."""
        return self._parse_fields(self._fields) if self._fields else None

    @abstractmethod
    def _parse_fields(self, fields: Json) -> Usage: ...

    @classmethod
    @abstractmethod
    def encode_usage(cls, usage: Usage) -> Json:
        """Write unknown counts as 0, because clients reject null."""


def read_count(source: object, *path: str) -> int | None:
    """Return the non-negative integer at `path`, which may be a float. Return None if it is invalid."""
    number = _read_number(source, *path)
    return None if number is None else int(number)


def read_reported_cost(fields: Json) -> float | None:
    if (ticks := _read_number(fields, "cost_in_usd_ticks")) is not None:
        return ticks / _XAI_TICKS_PER_USD
    cost = _read_number(fields, "cost")
    if cost is None or fields.get("is_byok") is not True:
        return cost
    # With the user's own provider key, OpenRouter's `cost` is only its fee.
    upstream_cost = _read_number(fields, "cost_details", "upstream_inference_cost")
    return None if upstream_cost is None else cost + upstream_cost


def _merge_fields(merged: Json, update: Json) -> None:
    """Counts are cumulative, and some gateways send null or 0 for those that they do not repeat."""
    for key, value in update.items():
        if isinstance(value, dict):
            merged[key] = dict(merged[key]) if isinstance(merged.get(key), dict) else {}
            _merge_fields(merged[key], value)
        elif value is not None and (key not in merged or _read_number(value) != 0):
            merged[key] = value


def _read_number(source: object, *path: str) -> float | None:
    value = get_path(source, *path)
    if isinstance(value, Raw | str):
        try:
            value = float(value if isinstance(value, str) else bytes(value))
        except ValueError:
            return None
    return value if type(value) in (int, float) and 0 <= value < _MAX_NUMBER else None


def read_label(value: object) -> str | None:
    return value[:_MAX_LABEL_LENGTH] if isinstance(value, str) and value else None


def get_path(source: Any, *path: str) -> Any:
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return source
