"""Derives a tool's function name. It does not depend on the history, so a rendered step stays valid."""

import re
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct

from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.utils.exact_json import encode_json

_INVALID_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]")
_HASH_LENGTH = 8


class ToolKey(NamedTuple):
    """The identity of a client's tool."""

    name: str
    namespace: str = ""
    kind: str = "function"
    """`function`, `custom`, or the type of a built-in tool that has its own call item."""


DISPATCHER = ToolKey("call_loaded_tool", kind="dispatcher")
"""The function that calls a tool which the history defines. Extending `tools` would change the prefix."""


class ToolNames(Struct, frozen=True):
    max_length: int
    collisions: frozenset[ToolKey] = frozenset()
    """The tools whose plain function name belongs to another tool."""
    listed_keys: frozenset[ToolKey] | None = None
    """The tools in the upstream's `tools`. None if the request has no dispatcher."""

    def get_function_name(self, key: ToolKey) -> str:
        name = f"{key.namespace}__{key.name}" if key.namespace else key.name
        valid_name = _INVALID_CHARACTERS.sub("_", name)
        if name == valid_name and 0 < len(name) <= self.max_length and key not in self.collisions:
            return name
        digest = sha256(repr(tuple(key)).encode()).hexdigest()[:_HASH_LENGTH]
        return f"{valid_name[: self.max_length - _HASH_LENGTH - 1]}_{digest}"

    def is_dispatched(self, key: ToolKey) -> bool:
        return self.listed_keys is not None and key not in self.listed_keys


def encode_dispatch(function_name: str, arguments: str) -> str:
    """Return a dispatcher's arguments for a call to `function_name`."""
    value = parse_arguments(arguments)
    return encode_arguments({"name": function_name, "arguments": arguments if value is None else value})


def decode_dispatch(arguments: str) -> tuple[str, str]:
    """Return the function name, which may be empty, and the arguments in a dispatcher's `arguments`."""
    request = parse_arguments(arguments) or {}
    value = request.get("arguments") or {}
    return str(request.get("name") or ""), value if isinstance(value, str) else encode_json(value).decode()
