"""Determines the outcome of a pi tool call from `is_error` and the result's text."""

import re

from proxy.clients.tool_dialect import ResultFormat, ToolDialect, ToolOutcome, UnknownOutcome
from proxy.messages.parts import Arguments, ToolDefinition

_EXIT_CODE_LINE = re.compile(r"Command exited with code ([1-9][0-9]{0,9})")


class PiTools(ToolDialect):
    requires_error_flag = True
    result_formats = {"bash": "shell", "read": "read", "write": "write", "edit": "edit"}
    markers = {
        "[Showing lines ": "truncated",
        "[Showing last ": "truncated",
        " more lines in file. Use offset=": "truncated",
        "limit. Use bash: ": "truncated",
    }

    def get_result_format(self, tool: ToolDefinition, arguments: Arguments) -> ResultFormat | None:
        return None if arguments.get("offset") else super().get_result_format(tool, arguments)

    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        if result_format != "shell":
            return "tool-error" if is_error else ToolOutcome(0, text)
        exit_code = 0
        if is_error:
            text, _, last_line = text.rpartition("\n\n")
            if not (status := _EXIT_CODE_LINE.fullmatch(last_line)):
                return "tool-error"
            exit_code = int(status[1])
        return ToolOutcome(exit_code, "" if text == "(no output)" else text)
