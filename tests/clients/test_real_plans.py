"""Real clients run planned steps, and a failed command returns control to the model."""

import pytest

from tests.policies.plans.builders import make_plan_reply
from tests.support.real_clients import ClaudeCode, Codex, Pi, QwenCode
from tests.support.replies import ScriptedCall

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("client_type", "tool", "parameter", "arguments"),
    [
        pytest.param(ClaudeCode, "Bash", "command", ("--allowedTools", "Bash"), marks=pytest.mark.claude),
        pytest.param(Codex, "exec_command", "cmd", (), marks=(pytest.mark.codex, pytest.mark.sandbox)),
        pytest.param(Pi, "bash", "command", (), marks=pytest.mark.pi),
        pytest.param(
            QwenCode,
            "run_shell_command",
            "command",
            ("--approval-mode", "default", "--allowed-tools", "run_shell_command"),
            marks=pytest.mark.qwen,
        ),
    ],
)
async def test_plan_stops_at_failed_command(
    gearbox, provider, tmp_path, client_type, tool, parameter, arguments
):
    await gearbox.start(plans={"mode": "on"})
    client = client_type(tmp_path, gearbox.url, "deepseek-flash")
    if client_type is Pi:
        client.settings["providers"]["test"] |= {"api": "anthropic-messages", "baseUrl": gearbox.url}
    guards = {"echo second": {"equals": "first"}, "ls missing": {}, "echo last": {}}
    steps = [
        {"id": command, "tool": tool, "arguments": {parameter: command}, "when": guard}
        for command, guard in guards.items()
    ]
    replies = [make_plan_reply(*steps, roots=[ScriptedCall(tool, {parameter: "echo first"})])]
    provider.default = lambda request: replies.pop() if replies and "plan_ahead" in request.text else "Done."

    result = await client.run("Build it", *arguments)

    assert "Done." in result.stdout, result.stderr
    (session,) = await gearbox.get("sessions")
    assert session["metrics"]["planned_steps"] == 2
    assert session["metrics"]["plan_returned:command-failed"] == 1
