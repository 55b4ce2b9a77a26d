"""Determines the outcome of a Qwen Code command from the status lines that follow its output."""

import re

from proxy.clients.tool_dialect import ResultFormat, ToolDialect, ToolOutcome, UnknownOutcome

_RESULT = re.compile(
    r"Directory: [^\n]*\nOutput \(stdout and stderr combined\): (?P<output>.*)\n"
    r"Execution Error: (?P<error>.*?)\nExit Code: (?P<exit_code>[^\n]*)\nSignal: (?P<signal>[^\n]*)\n"
    r"Process Group PGID: [^\n]*(?:\n.*)?",
    re.DOTALL,
)


class QwenCodeTools(ToolDialect):
    result_formats = {"run_shell_command": "shell"}
    display_arguments = ("description", "risk")
    markers = {"has been truncated": "truncated", "[CONTENT TRUNCATED]": "truncated"}

    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        # A command can print status lines itself, and the result is then ambiguous.
        if text.count("\nExecution Error: ") != 1 or not (match := _RESULT.fullmatch(text)):
            return "unknown-result"
        if match["error"] != "(none)" or match["signal"] != "(none)":
            return "tool-error"
        if not re.fullmatch("[0-9]{1,10}", match["exit_code"]):
            return "unknown-result"
        return ToolOutcome(int(match["exit_code"]), "" if match["output"] == "(empty)" else match["output"])
