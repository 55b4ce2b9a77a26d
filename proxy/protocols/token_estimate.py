"""Estimates the input tokens of a request in any protocol, without a tokenizer."""

import math

from proxy.utils.exact_json import Json

_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "tools")
_IMAGE_TYPES = ("image", "image_url", "input_image")
_OPAQUE_KEYS = ("signature", "encrypted_content", "cache_control")
_ASCII_CHARACTERS_PER_TOKEN = 3.8
TOKENS_PER_IMAGE = 1600
_BASE64_CHARACTERS_PER_TOKEN = 40
"""A typical PDF page takes about 60 kB and 2,000 tokens."""


def estimate_input_tokens(body: Json) -> int:
    return max(math.ceil(sum(_estimate_value(body.get(name)) for name in _PROMPT_FIELDS)), 1)


def _estimate_value(value: object) -> float:
    if isinstance(value, str):
        ascii_count = len(value.encode("ascii", "ignore"))
        return ascii_count / _ASCII_CHARACTERS_PER_TOKEN + len(value) - ascii_count
    if isinstance(value, list):
        return sum(map(_estimate_value, value))
    if not isinstance(value, dict):
        return value is not None
    if value.get("type") in _IMAGE_TYPES:
        return TOKENS_PER_IMAGE
    data = value.get("data" if value.get("type") in ("base64", "redacted_thinking") else "file_data")
    if isinstance(data, str):
        return len(data) / _BASE64_CHARACTERS_PER_TOKEN
    return sum(1 + _estimate_value(item) for key, item in value.items() if key not in _OPAQUE_KEYS)
