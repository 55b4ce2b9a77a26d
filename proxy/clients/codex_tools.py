"""Determines the outcome of a Codex command from the header lines that precede its output."""

import re

from proxy.clients.tool_dialect import ResultFormat, ToolDialect, ToolOutcome, UnknownOutcome

_RESULT = re.compile(
    r"(?:Chunk ID: \w+\n)?Wall time: [^\n]+\n"
    r"Process (?:exited with code (?P<exit_code>-?[0-9]{1,10})|running with session ID \w+)\n"
    r"(?:Original token count: [0-9]+\n)?Output:\n(?P<output>.*)",
    re.DOTALL,
)


class CodexTools(ToolDialect):
    result_formats = {"exec_command": "shell"}
    privileged_arguments = ("sandbox_permissions", "additional_permissions", "prefix_rule")
    display_arguments = ("justification",)
    markers = {"Warning: truncated output": "truncated", " truncated…": "truncated"}

    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        if not (match := _RESULT.fullmatch(text)):
            return "unknown-result"
        return (
            ToolOutcome(int(match["exit_code"]), match["output"]) if match["exit_code"] else "background-job"
        )
