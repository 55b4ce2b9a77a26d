import pytest

from tests.support.provider import assert_prefix_preserved
from tests.support.replies import ScriptedCall, ScriptedReply

SPARSE_LEVELS = {"models": {"*": {"efforts": ["low", "high", "max"]}}}
UNLISTED_MODEL = {"upstream": {"provider": None}}


@pytest.mark.parametrize(
    ("options", "session", "client", "expected"),
    [
        ({}, {}, None, None),
        ({}, {}, "high", "high"),
        ({}, {}, "medium", "medium"),
        ({}, {"gear": "max"}, "high", "low"),
        ({}, {"gear": "max"}, None, "low"),
        ({}, {"gear": "max"}, "off", "off"),
        ({}, {"gear": "max", "effort": "max"}, "high", "max"),
        ({}, {"effort": "high"}, "off", "high"),
        ({}, {"effort": "off"}, "high", "off"),
        ({}, {"effort": "minimal"}, "high", "low"),
        ({"effort": {"default": "max"}}, {}, "low", "max"),
        ({"effort": {"default": "max"}}, {"gear": "max"}, "high", "low"),
        ({"effort": {"max": "high"}}, {}, "max", "high"),
        ({"effort": {"max": "medium"}}, {}, "max", "low"),
        ({"effort": {"min": "high"}}, {"gear": "max"}, "low", "high"),
        ({"effort": {"min": "medium", "max": "medium"}}, {}, "low", "high"),
        (SPARSE_LEVELS, {}, "medium", "high"),
        (SPARSE_LEVELS, {}, "xhigh", "max"),
        (SPARSE_LEVELS, {}, "off", "low"),
        ({"models": {"*": {"efforts": []}}}, {"gear": "max"}, "high", None),
        (UNLISTED_MODEL, {"effort": "low"}, None, None),
        (UNLISTED_MODEL | {"effort": {"max": "low"}}, {"gear": "max"}, "xhigh", "low"),
        (UNLISTED_MODEL | {"effort": {"max": "high"}}, {}, "xhigh", "high"),
        (UNLISTED_MODEL | {"effort": {"max": "high"}}, {}, "medium", "medium"),
        (UNLISTED_MODEL | {"effort": {"min": "medium"}}, {}, "low", "medium"),
        (UNLISTED_MODEL | {"effort": {"min": "medium"}}, {}, None, None),
    ],
    ids=str,
)
async def test_effort_precedence_and_bounds(gearbox, provider, protocol, options, session, client, expected):
    await gearbox.start(**options)
    await gearbox.patch(**session)
    reply = await gearbox.create_client(protocol, effort=client).send_message("Hello")
    assert provider.last_request.effort == expected
    assert reply.applied.get("effort") == (expected if expected != client else None)
    assert provider.last_request.prompt


@pytest.mark.parametrize("upstream", ["messages", "chat", "responses"])
async def test_translation_removes_client_effort_field(gearbox, provider, protocol, upstream):
    await gearbox.start(upstream={"protocols": [upstream]}, **SPARSE_LEVELS)
    await gearbox.create_client(protocol, effort="medium").send_message("Hello")
    assert provider.last_request.effort == "high"
    assert provider.last_request.text.count('effort"') == 1


async def test_title_ignores_route_default_and_bounds(gearbox, provider, protocol):
    await gearbox.start({"gaps": SPARSE_LEVELS}, effort={"default": "max", "min": "high"})
    for base, expected in (("", "off"), ("/r/gaps", "low")):
        system = "Create a concise title for an AI coding-assistant session"
        await gearbox.create_client(protocol, effort="off", system=system, tools={}, base=base).send_message(
            "Hello"
        )
        assert provider.last_request.effort == expected


@pytest.mark.parametrize(
    ("gear", "main_effort", "compaction_effort"),
    [("off", "max", "off"), ("max", "high", "off"), ("max", "off", "high")],
)
async def test_compaction_uses_session_effort(
    gearbox_process, provider, gear, main_effort, compaction_effort
):
    protocol = "messages"
    client = (await gearbox_process.start(gear={"default": gear})).create_client(protocol, effort=main_effort)
    await client.send_message("Hello")
    await gearbox_process.restart()
    compaction_client = gearbox_process.create_client(
        protocol, effort=compaction_effort, headers={"x-deepseek-harness-compact": "1"}
    )
    compaction_client.history = client.history
    await compaction_client.send_message("Summarise")
    assert_prefix_preserved(provider.requests)


async def test_inline_effort_is_clamped(gearbox, provider):
    client = (await gearbox.start(effort={"max": "high"})).create_client("messages", effort="low")
    client.add_message("Hello")
    client.history.append({"role": "system", "content": [], "output_config": {"effort": "max"}})
    await client.send()
    assert provider.last_request.history[-1]["output_config"] == {"effort": "high"}
    assert provider.last_request.effort == "low"


@pytest.mark.parametrize("protocol", ["messages", "chat"])
async def test_enabling_thinking_pads_earlier_calls(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="off")
    provider.enqueue_replies(ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"})]))
    await client.send_message("Hello")
    await gearbox.patch(effort="high")
    await client.send_tool_results("a.txt")
    assert provider.last_request.effort == "high"
    assert "a.txt" in provider.last_request.prompt
