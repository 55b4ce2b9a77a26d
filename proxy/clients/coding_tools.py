"""Recognises a shell or a file-editing tool by the names in `coding_tools.toml`."""

from pathlib import Path

import msgspec
from msgspec import Struct


class _CodingTools(Struct, forbid_unknown_fields=True):
    names: list[str]
    ambiguous_names: list[str]
    parameters: list[str]


def normalize_tool_name(name: object) -> str:
    return str(name).rpartition("__")[2].rpartition(".")[2].replace("_", "").replace("-", "").lower()


_SIGNATURES = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_CodingTools)
_NAMES = frozenset(map(normalize_tool_name, _SIGNATURES.names))
_AMBIGUOUS_NAMES = frozenset(map(normalize_tool_name, _SIGNATURES.ambiguous_names))
_PARAMETERS = frozenset(map(normalize_tool_name, _SIGNATURES.parameters))


def has_coding_tool(tools: object) -> bool:
    """Whether `tools`, an unvalidated list in any of the protocols, has a shell or a file-editing tool."""
    return isinstance(tools, list) and any(map(_is_coding_tool, tools))


def _is_coding_tool(tool: object) -> bool:
    match tool:
        case {"type": "namespace", "tools": members}:
            return has_coding_tool(members)
        case {"function": dict(definition)} | {"custom": dict(definition)} | dict(definition):
            name = normalize_tool_name(definition.get("name") or definition.get("type"))
            schema = definition.get("input_schema") or definition.get("parameters")
            return name in _NAMES or (name in _AMBIGUOUS_NAMES and _has_coding_parameter(schema))
    return False


def _has_coding_parameter(schema: object) -> bool:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return isinstance(properties, dict) and not _PARAMETERS.isdisjoint(map(normalize_tool_name, properties))
