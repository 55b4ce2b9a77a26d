"""Merges a route's `extra_body` into the top-level fields of a request."""

from msgspec import Raw

from proxy.utils.exact_json import Json, decode_json


def merge_extra_body(fields: Json, extra_body: bytes) -> None:
    """Objects are merged recursively, and any other value of `extra_body` replaces that in `fields`."""
    for name, extra in decode_json(extra_body).items():
        value = fields.get(name)
        value = decode_json(value) if isinstance(value, Raw) else value
        if (merged := _merge_values(value, extra)) != value or name not in fields:
            fields[name] = merged


def _merge_values(value: object, extra: object) -> object:
    if isinstance(value, dict) and isinstance(extra, dict):
        return value | {name: _merge_values(value.get(name), item) for name, item in extra.items()}
    return extra
