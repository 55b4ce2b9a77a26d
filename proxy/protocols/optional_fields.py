"""Finds and removes the optional fields that a provider rejects by name.

A path is dotted, as in `reasoning.summary`. `tools.KEY` and `history.KEY` name a key of every element.
"""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy

from proxy.messages.quirks import OUTPUT_LIMIT_FIELDS
from proxy.protocols.change_report import report_change
from proxy.protocols.content import get_blocks
from proxy.protocols.effort import read_effort
from proxy.protocols.schemas import get_tool_schema, iter_subschemas
from proxy.utils.exact_json import Json

HISTORY_PREFIX = "history."
_TOOLS_PREFIX = "tools."

# Without one of these, the provider would answer a different request, or process it elsewhere.
_ESSENTIAL_PATHS = (
    *("model", "messages", "input", "system", "instructions", "prompt", "stream", "background"),
    *("previous_response_id", "conversation", "thread", "compaction", "container", "mcp_servers"),
    *("tools", "tool_choice", "functions", "function_call", "web_search_options"),
    *("response_format", "text.format", "output_config.format", "output_format", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "grammar", "json_schema"),
    *("n", "audio", "modalities", "logprobs", "top_logprobs", "logit_bias", "moderation"),
    *("inference_geo", "provider", "thinking.type", "thinking.budget_tokens", *OUTPUT_LIMIT_FIELDS),
)
_ESSENTIAL_KEYS = {
    *("type", "role", "content", "text", "refusal", "thinking", "signature", "data", "encrypted_content"),
    *("tool_calls", "function_call", "function", "custom", "arguments", "input", "output", "namespace"),
    *("call_id", "tool_call_id", "tool_use_id", "source", "image_url", "file", "file_id", "file_data"),
    *("file_url", "audio", "input_audio", "tools", "parameters", "input_schema", "properties", "items"),
    *("required", "enum", "anyOf", "oneOf", "allOf", "$ref", "$defs", "description", "cache_control"),
}
_MESSAGE_KEYS = ("reasoning_content", "reasoning_details", "extra_content", "phase")
"""An error that names one of these without a path is about the history."""


def find_optional_field(names: Iterable[str], fields: Json, history_field: str) -> str | None:
    """Return the path of the first of `names`, as an error spells them, that may be removed from `fields`."""
    for name in names:
        segments = [segment for segment in re.findall(r"[\w$]+", name) if not segment.isdigit()]
        segments = segments[1:] if segments[:1] == ["body"] else segments
        if segments and (path := _resolve_name(segments, fields, history_field)):
            return path
    return None


def _resolve_name(segments: list[str], fields: Json, history_field: str) -> str | None:
    root, key = segments[0], segments[-1]
    if root == history_field or (root in _MESSAGE_KEYS and root not in fields):
        return HISTORY_PREFIX + key if key not in {history_field, *_ESSENTIAL_KEYS} else None
    # An error may omit the parents of a key, or insert the name of a union's member.
    paths = [path for path in _iter_paths(fields) if path[-1] == key and root in (path[0], key)]
    if paths:
        shortest = min(paths, key=len)
        path = ".".join(shortest)
        return path if _is_optional(path, fields) else None
    if root in ("tools", key):
        keys = {name.lower(): name for holder in _iter_tool_objects(fields) for name in holder}
        if key in keys and keys[key] not in {"name", *_ESSENTIAL_KEYS}:
            return _TOOLS_PREFIX + keys[key]
    return None


def _iter_paths(fields: Json, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, value in fields.items():
        yield (path := (*parents, name))
        if isinstance(value, dict) and len(path) < 3:
            yield from _iter_paths(value, path)


def _is_optional(path: str, fields: Json) -> bool:
    if any(f"{path}.".startswith(f"{essential}.") for essential in _ESSENTIAL_PATHS):
        return False
    remaining = deepcopy(fields)
    _remove_path(remaining, path)
    removed = {".".join(path) for path in {*_iter_paths(fields)} - {*_iter_paths(remaining)}}
    return removed.isdisjoint(_ESSENTIAL_PATHS) and read_effort(remaining) == read_effort(fields)


def _iter_tool_objects(fields: Json) -> Iterator[Json]:
    for tool in fields.get("tools") or ():
        yield tool
        yield tool.get("function") or {}
        yield from iter_subschemas(get_tool_schema(tool))


def remove_fields(fields: Json, paths: Iterable[str]) -> None:
    """Remove the top-level and tool `paths` from `fields`."""
    for path in paths:
        if path.startswith(_TOOLS_PREFIX):
            _remove_key(_iter_tool_objects(fields), path)
        elif _remove_path(fields, path):
            report_change("dropped", path)


def remove_history_fields(messages: list[Json], paths: Iterable[str]) -> None:
    """Remove the history `paths` from `messages`, their blocks and their calls."""
    for path in (path for path in paths if path.startswith(HISTORY_PREFIX)):
        holders = [
            holder
            for message in messages
            for holder in (message, *get_blocks(message.get("content")), *(message.get("tool_calls") or ()))
        ]
        if path in ("history.id", "history.name"):  # A call needs both.
            holders = [item for item in messages if "role" in item or path == "history.id"]
        _remove_key(holders, path)


def _remove_key(holders: Iterable[Json], path: str) -> None:
    key = path.partition(".")[2]
    for holder in holders:
        if key in holder:
            del holder[key]
            report_change("dropped", path)


def _remove_path(fields: Json, path: str) -> bool:
    """Also remove a parent that becomes empty. Return whether `path` existed."""
    name, _, remainder = path.partition(".")
    if name not in fields:
        return False
    if remainder and not (isinstance(fields[name], dict) and _remove_path(fields[name], remainder)):
        return False
    if not remainder or not fields[name]:
        del fields[name]
    return True
