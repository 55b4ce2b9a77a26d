import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.clients.dsh.tools import DshTools
from proxy.clients.tool_dialect import ToolOutcome
from proxy.messages.parts import ToolDefinition, ToolResult

DENIAL = "[sandbox: file access denied under read-only mode]"
SPILL = "\n\n(Omitted 9 bytes. Full formatted result stored at: /tmp/a. Read it.)"
ENDINGS = {
    DENIAL: "denied",
    f"{DENIAL}\n[exit code: 1]": "denied",
    "[still running after 5ms; moved to background job bash-1]\nThe command keeps running.": "background-job",
    "[output truncated; full output: /tmp/a]\n[stderr]\nwarning\n": "truncated",
    "[output truncated; full output: /tmp/a]\n[exit code: 2]": "truncated",
    "[some output was dropped from memory; full output: /tmp/a]": "truncated",
    "\n[... tool result middle pruned ...]\n\nthe end": "truncated",
    f"[exit code: 2]{SPILL}": "truncated",
    "[timed out after 5ms]\n[exit code: 1]": "marker",
    "[stopped: by the user]": "marker",
    "[killed by signal: SIGKILL]": "marker",
    "[exit code: 3]\n[exit code: 1]": "marker",
    "[exit code: 3]\nand more\n": "marker",
    "[exit code: 0]": "marker",
    "[exit code: null]": "marker",
    "[out of memory]": "marker",
}


def wrap_file_content(content):
    return f"<path>/w/a.py</path>\n<type>file</type>\n<content>\n{content}\n</content>"


def parse_outcome(result_format, text, is_error=False):
    return DshTools().parse_result(result_format, ToolResult("id", text, is_error))


@pytest.mark.parametrize(
    ("result_format", "text", "exit_code", "output"),
    [
        ("shell", "hi\n", 0, "hi\n"),
        ("shell", "[1, 2]", 0, "[1, 2]"),
        ("shell", "(no output)", 0, ""),
        ("shell", "[stderr]\nOK\n", 0, "[stderr]\nOK\n"),
        ("shell", "out\n[stderr]\nerr\n[exit code: 3]", 3, "out\n[stderr]\nerr"),
        ("shell", "(no output)\n[exit code: 1]", 1, ""),
        ("terminal", "hi\n[Command finished with exit code 0]", 0, "hi"),
        ("terminal", "[Command finished with exit code 4]", 4, ""),
        ("command", "[Command finished with exit code 4]", 4, ""),
        ("command", "hi\n[exit code: 3]", 3, "hi"),
        ("read", wrap_file_content("1: a: b\n2: \n3: c\n\n(End of file - total 3 lines)"), 0, "a: b\n\nc"),
        ("read", wrap_file_content("(End of file - total 0 lines)"), 0, ""),
        ("write", wrap_file_content("Created file"), 0, None),
        ("write", wrap_file_content("Updated file"), 0, None),
        ("edit", "The file /w/a.py has been updated successfully.", 0, None),
        ("edit", "The file a has been updated. All occurrences were successfully replaced.", 0, None),
        ("grep", "Found 1 match\n\na.py\nLine 1: x", 0, None),
        ("grep", "No matches found", 0, None),
        ("todo", "Updated todo list: 1 pending, 0 in progress, 2 completed.", 0, None),
    ],
)
def test_completed_call_has_an_outcome(result_format, text, exit_code, output):
    found = parse_outcome(result_format, text)
    assert (found.exit_code, found.output) == (exit_code, text if output is None else output)


@pytest.mark.parametrize(
    ("result_format", "text", "reason"),
    [
        *(("shell", f"out\n{ending}", reason) for ending, reason in ENDINGS.items()),
        ("shell", None, "not-text"),
        ("shell", "", "unknown-result"),
        ("shell", "started background job bash-1", "background-job"),
        ("shell", 'Error: invalid arguments: missing required property "description"', "tool-error"),
        ("shell", "No result provided", "tool-error"),
        ("shell", "The tool call was interrupted before the Harness recorded it as started.", "tool-error"),
        pytest.param("shell", "x" * 2**18, "truncated", id="long"),
        ("terminal", "hi\n", "unknown-result"),
        ("command", "x\n[aborted by user]\n", "marker"),
        ("terminal", "hi\n[shell exited: code 0]\nThe persistent bash shell was reset", "marker"),
        ("terminal", "<response clipped><NOTE></NOTE>\n[Command finished with exit code 0]", "truncated"),
        (
            "read",
            wrap_file_content("1: a\n\n(Showing lines 1-1 of 9. Use offset=2 to continue.)"),
            "truncated",
        ),
        (
            "read",
            wrap_file_content("1: a... (line truncated to 9 chars)\n\n(End of file - total 1 lines)"),
            "truncated",
        ),
        ("read", 'Error: cannot read "a": not found', "tool-error"),
        ("write", wrap_file_content("Created file") + "\nBut it was rolled back", "unknown-result"),
        ("edit", "Done", "unknown-result"),
        ("grep", "Found 250 of 900 matches\n\na.py", "unknown-result"),
    ],
)
def test_unrecognised_result_has_a_reason(result_format, text, reason):
    assert parse_outcome(result_format, text) == reason


def test_error_flag_overrides_the_text():
    assert parse_outcome("shell", "hi\n", is_error=True) == "tool-error"


def test_shell_format_depends_on_name_and_schema():
    full, minimal = {"properties": {"description": {}, "command": {}}}, {"properties": {"command": {}}}
    tools = [("bash", full), ("pwsh", full), ("bash", minimal), ("pwsh", minimal), ("sh", full)]
    result_formats = [
        DshTools().get_result_format(ToolDefinition(name, "", schema), {}) for name, schema in tools
    ]
    assert result_formats == ["shell", "shell", "command", None, None]


_PRINTED = st.lists(st.text(max_size=8) | st.sampled_from([*ENDINGS, "\n", "[exit code: 7]"])).map("".join)


@settings(derandomize=True, deadline=None)
@given(_PRINTED, st.integers(1, 255), st.sampled_from(list(ENDINGS)))
def test_command_output_cannot_hide_the_exit_status(command_output, code, ending):
    failed = parse_outcome("shell", f"{command_output}\n[exit code: {code}]")
    assert not isinstance(failed, ToolOutcome) or failed.exit_code == code
    assert not isinstance(parse_outcome("shell", f"{command_output}\n{ending}"), ToolOutcome)
