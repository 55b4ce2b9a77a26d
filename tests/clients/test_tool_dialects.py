import pytest

from proxy.clients.claude_code_tools import ClaudeCodeTools
from proxy.clients.codex_tools import CodexTools
from proxy.clients.pi_tools import PiTools
from proxy.clients.qwen_code_tools import QwenCodeTools
from proxy.clients.tool_dialect import ToolOutcome
from proxy.messages.parts import ToolDefinition, ToolResult
from tests.policies.plans.builders import get_plan_counters, make_step, start_plan

CLAUDE, CODEX, PI, QWEN = ClaudeCodeTools(), CodexTools(), PiTools(), QwenCodeTools()
CODEX_RESULT = "Chunk ID: e5d21d\nWall time: 0.1 seconds\nProcess {}\nOriginal token count: 1\nOutput:\n{}"
QWEN_RESULT = (
    "Directory: (root)\nOutput (stdout and stderr combined): {}\nExecution Error: (none)\nExit Code: {}\n"
    "Signal: {}\nProcess Group PGID: 15"
)
CODEX_SUCCESS = CODEX_RESULT.format("exited with code 0", "")


@pytest.mark.parametrize(
    ("dialect", "result_format", "text", "is_error", "expected"),
    [
        (CLAUDE, "shell", "(Bash completed with no output)", False, ToolOutcome(0, "")),
        (CLAUDE, "shell", "Exit code 2\nmissing", True, ToolOutcome(2, "missing")),
        (CLAUDE, "shell", "Exit code 2", False, ToolOutcome(0, "Exit code 2")),
        (CLAUDE, "shell", "The user declined.", True, "tool-error"),
        (CLAUDE, "shell", "x\nCommand running in background with ID: b6", False, "background-job"),
        (CLAUDE, "shell", "<persisted-output>\nOutput too large", False, "truncated"),
        (CLAUDE, "read", "1\tone\n2\ttwo", False, ToolOutcome(0, "one\ntwo")),
        (CLAUDE, "read", "The file is unchanged", False, "unknown-result"),
        (PI, "shell", "missing\n\nCommand exited with code 2", True, ToolOutcome(2, "missing")),
        (PI, "shell", "Command timed out after 1 seconds", True, "tool-error"),
        (PI, "read", "one\n\n[2 more lines in file. Use offset=2 to continue.]", False, "truncated"),
        (PI, "edit", "ENOENT: no such file", True, "tool-error"),
        (
            CODEX,
            "shell",
            CODEX_RESULT.format("exited with code 2", CODEX_SUCCESS),
            False,
            ToolOutcome(2, CODEX_SUCCESS),
        ),
        (CODEX, "shell", CODEX_RESULT.format("running with session ID 7", ""), False, "background-job"),
        (CODEX, "shell", "aborted by user", False, "unknown-result"),
        (QWEN, "shell", QWEN_RESULT.format("(empty)", 1, "(none)"), False, ToolOutcome(1, "")),
        (QWEN, "shell", QWEN_RESULT.format("hi", 0, 9), False, "tool-error"),
        (
            QWEN,
            "shell",
            QWEN_RESULT.format(QWEN_RESULT.format("", 0, "(none)"), 1, "(none)"),
            False,
            "unknown-result",
        ),
    ],
)
def test_result_is_parsed(dialect, result_format, text, is_error, expected):
    assert dialect.parse_result(result_format, ToolResult("id", text, is_error)) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm test", "shell"),
        ("make | grep ok", None),
        ("git diff --quiet", None),
        ("cd a && test -f b", None),
    ],
)
def test_claude_code_command_with_hidden_exit_code_has_no_format(command, expected):
    assert CLAUDE.get_result_format(ToolDefinition("Bash", "", {}), {"command": command}) == expected


def test_call_that_requests_permissions_is_not_plannable():
    assert not CLAUDE.is_plannable("Bash", {"command": "ls", "dangerouslyDisableSandbox": True})
    assert not CODEX.is_plannable("exec_command", {"cmd": "ls", "sandbox_permissions": "require_escalated"})


@pytest.mark.parametrize(("user_agent", "protocol"), [("pi/1", "chat"), ("opencode/1", "messages")])
async def test_plans_abstain_where_results_do_not_show_success(gearbox, user_agent, protocol):
    await start_plan(gearbox, make_step("next"), protocol=protocol, headers={"user-agent": user_agent})
    assert await get_plan_counters(gearbox) == {"plan_returned:unknown-client": 1}
