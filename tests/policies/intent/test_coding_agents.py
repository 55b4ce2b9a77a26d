import pytest

from proxy.clients.coding_tools import has_coding_tool
from tests.policies.intent.test_stage import FIX_TASK
from tests.support.provider import assert_prefix_preserved

BANK_TOOLS = {"bank_transfer": {"type": "object", "properties": {"amount": {"type": "number"}}}}


async def test_other_application_is_neither_edited_nor_routed(gearbox, provider, second_provider, protocol):
    await gearbox.start(
        {"deep": {"upstream": {"url": second_provider.url}}}, intent={"routes": {"inspect-first": "deep"}}
    )
    assert not (await gearbox.create_client(protocol, tools=BANK_TOOLS).send_message(FIX_TASK)).applied
    assert not second_provider.requests


@pytest.mark.parametrize(
    "headers",
    [{"user-agent": "QwenCode/0.35.1"}, {"user-agent": "pi/1.12.0"}, {"x-codex-turn-metadata": "{}"}],
    ids=str,
)
async def test_known_client_is_classified_with_any_tools(gearbox, protocol, headers):
    client = (await gearbox.start()).create_client(protocol, tools=BANK_TOOLS, headers=headers)
    assert (await client.send_message(FIX_TASK)).applied["intent"] == "inspect-first"


async def test_explicit_strategy_applies_to_any_application(gearbox, protocol):
    client = (await gearbox.start(intent={"strategy": "direct"})).create_client(protocol, tools=BANK_TOOLS)
    assert (await client.send_message(FIX_TASK)).applied["intent"] == "direct"


async def test_classified_conversation_keeps_its_pinned_text(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, tools=BANK_TOOLS, headers={"user-agent": "pi/1"})
    await client.send_message(FIX_TASK)
    await gearbox.restart()
    del client.headers["user-agent"]
    assert (await client.send_message("Go on")).applied["intent"] == "inspect-first"
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ({"type": "bash_20250124", "name": "bash"}, True),
        ({"type": "apply_patch"}, True),
        ({"type": "custom", "custom": {"name": "apply_patch"}}, True),
        ({"name": "mcp__files__writeFile"}, True),
        ({"type": "namespace", "name": "system", "tools": [{"name": "exec_command"}]}, True),
        ({"name": "Edit", "input_schema": {"properties": {"filePath": {}}}}, True),
        ({"name": "edit", "input_schema": {"properties": {"event_id": {}}}}, False),
        ({"name": "shell_station_finder"}, False),
        ({"type": "web_search"}, False),
        ({"name": ["bash"], "function": 1}, False),
        ("bash", False),
    ],
    ids=str,
)
def test_coding_tool_is_recognised(tool, expected):
    assert has_coding_tool([tool]) is expected
