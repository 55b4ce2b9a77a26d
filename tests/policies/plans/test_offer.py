"""`plan_ahead` is offered only if a plan could call one of the client's tools."""

import pytest

from tests.gateway.test_tool_flattening import SCHEMA, USER_MESSAGE

FUNCTION = {"type": "function", "name": "exec_command", "parameters": SCHEMA}
NAMESPACE = {"type": "namespace", "name": "functions", "description": "Tools.", "tools": [FUNCTION]}


@pytest.mark.parametrize(
    ("tools", "leading_items", "is_offered"),
    [
        ([FUNCTION], [], True),
        ([NAMESPACE], [], False),
        ([], [{"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}], False),
    ],
)
async def test_codex_needs_top_level_command_tool(gearbox, provider, tools, leading_items, is_offered):
    await gearbox.start(plans={"mode": "on"})
    client = gearbox.create_client("responses", tools={}, headers={"user-agent": "codex_cli_rs/0.130.0"})
    client.fields["tools"], client.history = tools, [*leading_items, USER_MESSAGE]
    assert (await client.send()).status == 200
    assert ("plan_ahead" in provider.last_request.text) == is_offered
