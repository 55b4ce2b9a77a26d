"""JSON that keeps every number as it was written."""

import re
from typing import Any, overload

import msgspec

from proxy.utils.errors import RequestError
from proxy.utils.limits import MAX_LONE_SURROGATES

Json = dict[str, Any]
JsonText = bytes | memoryview | msgspec.Raw

JSON_DECODE_ERRORS = msgspec.DecodeError, UnicodeDecodeError, RecursionError

EXACT_DECODER = msgspec.json.Decoder(float_hook=msgspec.Raw)
"""Decodes floats as `msgspec.Raw`."""
encode_json = msgspec.json.Encoder().encode

_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"\\u(?:%b(?!\\u%b)|(?<!\\u%b\\u)%b)" % (_HIGH, _LOW, _HIGH, _LOW))


def replace_lone_surrogates(data: bytes) -> bytes:
    """Replace each lone surrogate escape with U+FFFD. The length is unchanged, so offsets stay valid."""
    if (b"\\ud" not in data and b"\\uD" not in data) or b"\0" in data:
        return data
    # Valid JSON has no NUL byte, so two can mask an escaped backslash, which does not start an escape.
    masked = data.replace(b"\\\\", b"\0\0")
    return _LONE_SURROGATE.sub(rb"\\ufffd", masked, MAX_LONE_SURROGATES).replace(b"\0\0", b"\\\\")


@overload
def decode_json(data: JsonText) -> Any: ...
@overload
def decode_json[T](data: JsonText, decoder: msgspec.json.Decoder[T]) -> T: ...
def decode_json(data: JsonText, decoder: msgspec.json.Decoder[Any] = EXACT_DECODER) -> Any:
    """Raises `msgspec.DecodeError`."""
    try:
        return decoder.decode(data)
    except msgspec.DecodeError:
        return decoder.decode(replace_lone_surrogates(bytes(data)))


def build_json_error(error: Exception, location: str = "The request body") -> RequestError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return RequestError(f"{location} is not valid JSON for this API: {cause}")
