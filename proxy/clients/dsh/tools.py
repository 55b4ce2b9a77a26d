"""Determines from the result of a DSH tool whether the call ran to completion, and its exit code.

No protocol carries an exit code, and DSH's `is_error` is false for a command that failed. A result therefore
has an outcome only if it matches the format that its tool gives a completed call.
"""

import re

from proxy.clients.tool_dialect import ResultFormat, ToolDialect, ToolOutcome, UnknownOutcome
from proxy.messages.parts import Arguments, ToolDefinition

MAX_RESULT_LENGTH = 2**17
"""Well above the length at which DSH truncates a result."""

_RESULT_FORMATS: dict[str, ResultFormat] = {
    "read": "read",
    "write": "write",
    "edit": "edit",
    "grep": "grep",
    "todo_write": "todo",
}
# An allowlist, since any plugin's tool might prompt the user or start an agent.
_PLANNABLE_TOOLS = {
    *_RESULT_FORMATS,
    "bash",
    "pwsh",
    "glob",
    "read_image",
    "skill",
    "job_output",
    "web_search",
    "web_fetch",
}

# Chat and Responses have no `is_error`, so only these prefixes show an error.
_ERROR_PREFIXES = (
    "Error: ",
    "No result provided",
    "The tool call was interrupted",
    "The history inherited by this",
)
# The common first character lets the regular expression engine skip through a long result.
_MARKER = re.compile(
    r"""\[(?:
      (?P<denied>sandbox:)
    | (?P<background>still\ running\ after)
    | (?P<truncated>output\ truncated|some\ output\ was\ dropped|\.\.\.\ tool\ result)
    | exit\ code:|timed\ out|stopped:|killed\ by|shell\ (?:exited|killed)|Command\ (?:finished|timed\ out)
    )""",
    re.VERBOSE,
)
_MARKER_OUTCOMES: dict[str | None, UnknownOutcome] = {
    "denied": "denied",
    "background": "background-job",
    "truncated": "truncated",
}
_TRUNCATION_NOTICES = (" result stored at: ", "<response clipped>", "(line truncated")
_ANY_MARKER = re.compile(r"\[[A-Za-z].*\]")
_EXIT_CODE_LINES = {
    "shell": re.compile(r"\[exit code: ([1-9][0-9]{0,9})\]"),
    "terminal": re.compile(r"\[Command finished with exit code ([0-9]{1,10})\]"),
}
_ENVELOPE = r"<path>[^\n]*</path>\n<type>file</type>\n<content>\n"
_COMPLETED_RESULTS = {
    "read": re.compile(_ENVELOPE + r"(?P<lines>.*)\(End of file - total \d+ lines\)\n</content>", re.DOTALL),
    "write": re.compile(_ENVELOPE + r"(?:Created|Updated) file\n</content>"),
    "edit": re.compile(
        r"The file .+ has been updated(?: successfully|\. All occurrences were successfully replaced)\."
    ),
    "grep": re.compile(r"No matches found|Found \d+ match(?:es)?\n\n.*", re.DOTALL),
    "todo": re.compile(r"Updated todo list: \d+ pending, \d+ in progress, \d+ completed\."),
}


class DshTools(ToolDialect):
    def is_plannable(self, name: str, arguments: Arguments) -> bool:
        return name in _PLANNABLE_TOOLS and not arguments.get("sandbox_permissions")

    def get_result_format(self, tool: ToolDefinition, arguments: Arguments) -> ResultFormat | None:
        if tool.name not in ("bash", "pwsh"):
            return _RESULT_FORMATS.get(tool.name)
        # The minimal profile has other tools of the same names, which keep one terminal open.
        match tool.schema:
            case {"properties": {"description": _}}:
                return "shell"
            case _ if tool.name == "bash":
                return "terminal" if "persistent" in str(tool.description) else "command"
            case _:
                return None

    def parse_text(
        self, result_format: ResultFormat, text: str, is_error: bool
    ) -> ToolOutcome | UnknownOutcome:
        if is_error or text.startswith(_ERROR_PREFIXES):
            return "tool-error"
        if text.startswith("started background job"):
            return "background-job"
        if len(text) > MAX_RESULT_LENGTH or any(notice in text for notice in _TRUNCATION_NOTICES):
            return "truncated"
        if result_format == "command":  # The last line shows which of the two command formats this is.
            result_format = (
                "terminal" if _EXIT_CODE_LINES["terminal"].fullmatch(text.rpartition("\n")[2]) else "shell"
            )
        if result_format in _EXIT_CODE_LINES:
            return _parse_command_result(result_format, text)
        if reason := _classify_marker(text):
            return reason
        if not (match := _COMPLETED_RESULTS[result_format].fullmatch(text)):
            return "truncated" if "Showing lines " in text[-200:] else "unknown-result"
        if result_format == "read":
            return ToolOutcome(0, match["lines"], has_line_numbers=True)
        return ToolOutcome(0, text)


def _parse_command_result(result_format: ResultFormat, text: str) -> ToolOutcome | UnknownOutcome:
    earlier_lines, _, last_line = text.rpartition("\n")
    status = _EXIT_CODE_LINES[result_format].fullmatch(last_line)
    output = earlier_lines if status else text
    if reason := _classify_marker(output):
        return reason
    if not status and _ANY_MARKER.fullmatch(text.rstrip("\n").rpartition("\n")[2]):
        return "marker"  # A later version of DSH may have added it.
    # A shell reports empty output as `(no output)`, and a terminal always reports the exit code.
    if not text or (result_format == "terminal" and not status):
        return "unknown-result"
    return ToolOutcome(int(status[1]) if status else 0, "" if output == "(no output)" else output)


def _classify_marker(text: str) -> UnknownOutcome | None:
    match = _MARKER.search(text)
    return _MARKER_OUTCOMES.get(match.lastgroup, "marker") if match else None
