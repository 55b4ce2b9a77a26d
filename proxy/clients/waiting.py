"""Recognises a tool call that sleeps or polls, by the patterns in `waiting.toml`."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from proxy.clients.coding_tools import normalize_tool_name
from proxy.messages.parts import ToolCall, ToolResult

_MAX_STATUS_LENGTH = 500
_SCANNED_LENGTH = 2000


class _Patterns(Struct, forbid_unknown_fields=True):
    sleep_tool: str
    poll_tools: list[str]
    input_arguments: dict[str, str]
    command_arguments: list[str]
    path_arguments: list[str]
    command_start: str
    commands: list[str]
    code: str
    log_path: str
    pending_status: str


_PATTERNS = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Patterns)
_POLL_TOOLS = frozenset(map(normalize_tool_name, _PATTERNS.poll_tools))
_INPUT_ARGUMENTS = {normalize_tool_name(name): value for name, value in _PATTERNS.input_arguments.items()}
_SLEEP_TOOL = re.compile(_PATTERNS.sleep_tool)
_COMMAND = re.compile(
    rf"{_PATTERNS.command_start}(?:{'|'.join(_PATTERNS.commands)})(?![\w./-])|{_PATTERNS.code}", re.IGNORECASE
)
_LOG_PATH = re.compile(_PATTERNS.log_path)
_PENDING_STATUS = re.compile(_PATTERNS.pending_status, re.IGNORECASE)


def is_waiting(call: ToolCall, result: ToolResult) -> bool:
    """Whether `call` waits for something else to change, so that an unchanged `result` is expected."""
    name, arguments, text = normalize_tool_name(call.name), call.arguments or {}, result.text or ""
    if _SLEEP_TOOL.search(name) or (len(text) <= _MAX_STATUS_LENGTH and _PENDING_STATUS.search(text)):
        return True
    if name in _POLL_TOOLS:
        return not result.is_error
    if name in _INPUT_ARGUMENTS and not str(arguments.get(_INPUT_ARGUMENTS[name]) or "").strip():
        return True
    paths = (str(arguments.get(key))[-200:] for key in _PATTERNS.path_arguments)
    if name.startswith("read") and any(map(_LOG_PATH.search, paths)):
        return True
    return any(_has_waiting_command(arguments.get(key)) for key in _PATTERNS.command_arguments)


def _has_waiting_command(command: object) -> bool:
    text = " ".join(map(str, command)) if isinstance(command, list) else command
    if not isinstance(text, str):
        return False
    return any(map(_COMMAND.search, {text[:_SCANNED_LENGTH], text[-_SCANNED_LENGTH:]}))
