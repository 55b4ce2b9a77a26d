"""Decodes and encodes a tool call's arguments, which are JSON inside a string."""

from contextlib import suppress
from typing import Any

import msgspec

from proxy.messages.parts import Arguments
from proxy.utils.exact_json import EXACT_DECODER, Json, decode_json, encode_json
from proxy.utils.limits import has_too_many_values

_FLOAT_DECODER = msgspec.json.Decoder(Arguments)


def parse_arguments(text: str, decoder: msgspec.json.Decoder[Any] = EXACT_DECODER) -> Json | None:
    """Return None unless `text` is a complete JSON object within the limit on values."""
    try:
        arguments = None if has_too_many_values(data := text.encode()) else decode_json(data, decoder)
    except msgspec.DecodeError:
        return None
    return arguments if isinstance(arguments, dict) else None


def decode_arguments(text: Any) -> Arguments | None:
    """Decode `text` for stages, which get floats as numbers instead of exact text."""
    if not isinstance(text, str):
        return text if isinstance(text, dict) else None
    try:
        return parse_arguments(text or "{}", _FLOAT_DECODER)
    except RecursionError:
        return None


def encode_arguments(arguments: str | Json | None) -> str:
    """Return the arguments as text. Some servers and clients send an object instead."""
    return encode_json(arguments).decode() if isinstance(arguments, dict) else arguments or ""


def unwrap_arguments(text: str) -> str:
    """Return the object in arguments that are blank, `null`, encoded twice or preceded by `{}`.

    Any other `text` is returned unchanged.
    """
    inner = text.strip().removeprefix("{}")
    if inner in ("", "null"):
        return "{}"
    with suppress(msgspec.DecodeError):
        inner = msgspec.json.decode(inner, type=str)
    return inner if is_complete_object(inner) else text


def is_complete_object(text: str) -> bool:
    """Return whether streamed arguments are a JSON object, which no further fragment can extend."""
    return text.rstrip().endswith("}") and parse_arguments(text) is not None
