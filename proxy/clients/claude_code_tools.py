"""Determines the outcome of a Claude Code tool call from `is_error` and the result's text."""

import re

from proxy.clients.tool_dialect import ResultFormat, ToolDialect, ToolOutcome, UnknownOutcome
from proxy.messages.parts import Arguments, ToolDefinition

_MAX_READ_LINES = 2000
# Claude Code reports exit code 1 of these programs as a success, so their results do not show the exit code.
_REINTERPRETED_COMMAND = re.compile(
    r"(?<![\w.-])(?:[ef]?grep|rg|find|findstr|diff|cmp|robocopy)(?![\w./-])"
    r"|(?:^|[;&|({!\n])\s*(?:test|\[\[?)\s"
)
_EXIT_CODE = re.compile(r"Exit code ([1-9][0-9]{0,9})(?:\n|\Z)")
_NUMBERED_LINE = re.compile(r" *[0-9]+\t(.*)")
_CONFIRMATION = re.compile(r"File created successfully at: |The file .+ has been updated")


class ClaudeCodeTools(ToolDialect):
    requires_error_flag = True
    result_formats = {"Bash": "shell", "Read": "read", "Write": "write", "Edit": "edit"}
    privileged_arguments = ("dangerouslyDisableSandbox",)
    markers = {
        "running in background with ID": "background-job",
        "moved to the background": "background-job",
        "<persisted-output>": "truncated",
        " truncated]": "truncated",
        "Command timed out": "marker",
        "Command was aborted": "marker",
        "[Request interrupted": "marker",
        "<system-reminder>": "marker",
    }

    def get_result_format(self, tool: ToolDefinition, arguments: Arguments) -> ResultFormat | None:
        is_inconclusive = any(map(arguments.get, ("run_in_background", "offset", "limit", "pages")))
        if is_inconclusive or _REINTERPRETED_COMMAND.search(str(arguments.get("command", ""))):
            return None
        return super().get_result_format(tool, arguments)

    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        if is_error:
            status = _EXIT_CODE.match(text) if result_format == "shell" else None
            return ToolOutcome(int(status[1]), text[status.end() :]) if status else "tool-error"
        if result_format == "shell":
            return ToolOutcome(0, "" if text == "(Bash completed with no output)" else text)
        if result_format == "read":
            return _parse_file_content(text)
        return ToolOutcome(0, text) if _CONFIRMATION.match(text) else "unknown-result"


def _parse_file_content(text: str) -> ToolOutcome | UnknownOutcome:
    lines = text.split("\n")
    if len(lines) >= _MAX_READ_LINES:
        return "truncated"
    contents = [match[1] for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    return ToolOutcome(0, "\n".join(contents)) if len(contents) == len(lines) else "unknown-result"
