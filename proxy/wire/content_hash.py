"""Computes the hashes of a message. Sessions store them, so their inputs must not change."""

from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest as digest

from proxy.messages.parts import Role
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.content import TEXT_TYPES, get_blocks
from proxy.utils.exact_json import Json, encode_json

_CALL_FIELDS = ("tool_calls", "name", "arguments", "input", "action")
_NESTING_FIELDS = ("content", "output")
_encode_msgpack = msgspec.msgpack.Encoder().encode


def hash_content(role: Role, message: Json, content: list[Json]) -> tuple[int, ...]:
    """Hash what position hashes omit: images, files, tool output and call arguments.

    Returns one cumulative hash for each position hash. Cache markers and reasoning do not affect it.
    """
    if role == "user":
        hashes, current = [], 0
        for block in content:
            if block.get("type") not in TEXT_TYPES:
                current = _hash_value(block, current)
            hashes.append(current)
        return tuple(hashes) or (0,)
    if role == "tool":
        return (_hash_value(message, 0),)
    calls = [message[name] for name in _CALL_FIELDS if message.get(name)]
    calls += [(block.get("name"), block["input"]) for block in content if "input" in block]
    return (digest(encode_json(calls)) if calls else 0,)


def _hash_value(value: Any, seed: int) -> int:
    """A string and a list of one text block are equal: a client converts to the list to add a marker."""
    if not isinstance(value, dict):
        return digest(encode_json(value), seed)
    if value.get("type") in TEXT_TYPES and isinstance(text := value.get("text"), str):
        return digest(text.encode(), seed)
    for name in _NESTING_FIELDS:
        if nested := value.get(name):
            for block in get_blocks(nested) or [nested]:
                seed = _hash_value(block, seed)
            return seed
    return digest(encode_json({name: item for name, item in value.items() if name != "cache_control"}), seed)


def get_tail_hash(protocol: ProtocolAdapter, message: Json) -> int:
    """Hash the last call ID in an assistant or tool message, or its last text if it has no call ID."""
    if call_ids := protocol.get_call_ids(message):
        return digest(encode_scalar(call_ids[-1]), 1)
    if result_id := message.get("tool_call_id") or message.get("call_id"):
        return digest(encode_scalar(result_id))
    content = get_blocks(message.get("content"))
    texts = [block.get("text") or "" for block in content if block.get("type") in TEXT_TYPES]
    return digest(texts[-1].strip().encode() if texts else b"", 1)


def encode_scalar(value: object) -> bytes:
    # `str` of a float that was decoded as `Raw` would contain a memory address.
    return value.encode() if isinstance(value, str) else encode_json(value)


def encode_canonical(message: Json, content: list[Json]) -> bytes:
    """Remove the cache markers from `message`, and return bytes that do not depend on them."""
    message.pop("cache_control", None)
    for block in content:
        block.pop("cache_control", None)
    if content:
        message["content"] = content
    try:
        return _encode_msgpack(message)  # faster than JSON, since text is not escaped
    except OverflowError:  # an integer larger than 64 bits
        return encode_json(message)
