"""Subagents, auxiliary requests and compactions, in the shapes that the real clients send."""

import json

import pytest

from tests.support.client import BASH
from tests.support.provider import assert_prefix_preserved

CLAUDE = {"user-agent": "claude-cli/2.1", "x-claude-code-session-id": "s1"}
CODEX = {"user-agent": "codex-tui/0.1", "session-id": "s1", "thread-id": "s1"}
OPENCODE = {"user-agent": "opencode/1", "x-opencode-session-id": "s1"}
PI = {"user-agent": "pi/1", "x-session-affinity": "s1"}
QWEN = {"user-agent": "QwenCode/1", "x-gearbox-session": "s1"}
CODEX_SUBAGENT = CODEX | {"thread-id": "t2", "x-codex-parent-thread-id": "s1"}
CODEX_TITLE = {
    "session-id": "t",
    "thread-id": "t",
    "x-codex-turn-metadata": '{"thread_source":"thread_title"}',
}
SECTIONS = [{"name": "team", "text": "Follow the conventions."}]


def create_client(gearbox, protocol, headers, **options):
    return gearbox.create_client(protocol, session=None, headers=headers, **options)


@pytest.mark.parametrize(
    ("protocol", "headers", "subagent_headers", "system"),
    [
        ("messages", CLAUDE, {"x-claude-code-agent-id": "a1"}, "Review."),
        ("messages", CLAUDE, {}, "x-anthropic-billing-header: cc_version=2; cc_is_subagent=true;"),
        ("responses", CODEX, CODEX_SUBAGENT, "Review."),
        ("chat", OPENCODE, {"x-opencode-session-id": "s2", "x-parent-session-id": "s1"}, "Review."),
        ("chat", QWEN, {}, "Rules:\n - You operate in non-interactive mode: do not ask the user questions"),
    ],
)
async def test_subagent_has_own_session_under_parent(
    gearbox, provider, protocol, headers, subagent_headers, system
):
    await gearbox.start()
    parent = create_client(gearbox, protocol, headers)
    subagent = create_client(gearbox, protocol, headers | subagent_headers, system=system)
    await parent.send_message("/gearbox gear fast\nCreate a snake game")
    reply = await subagent.send_message("/effort max\nFix the failing test")
    assert "/effort max" in provider.last_request.text
    assert (reply.applied["gear"], reply.applied["intent"]) == ("fast", "inspect-first")
    await gearbox.restart()
    await parent.send_message("Continue")
    await subagent.send_message("/gear off")

    child, root = await gearbox.get("sessions")
    assert (child["parent"], child["is_subagent"], child["gear"]) == ("s1", True, "fast")
    assert (root["effort"], root["intent"]) == ("inherit", "direct")
    assert (root["metrics"]["model_calls"], root["own_usage"]["model_calls"]) == (4, 2)
    stats = (await gearbox.get("stats"))["total"]
    assert (stats["model_calls"], stats["cache_misses"]) == (4, 0)
    assert root["metrics"]["cost"] == pytest.approx(stats["cost"])


async def test_nested_subagent_adds_to_every_ancestor(gearbox):
    await gearbox.start()
    nested = {"x-claude-code-agent-id": "b", "x-claude-code-parent-agent-id": "a"}
    for headers in ({}, {"x-claude-code-agent-id": "a"}, nested):
        await create_client(gearbox, "messages", CLAUDE | headers).send_message("Work")
    assert [session["metrics"]["model_calls"] for session in await gearbox.get("sessions")] == [1, 2, 3]
    assert (await gearbox.services.sessions.get_session("s1.b")).root_ancestor.id == "s1"


async def test_cyclic_parent_ids_count_each_call_once(gearbox):
    await gearbox.start()
    for own_id, parent_id in ("ab", "ba", "ab"):
        headers = CODEX | {"thread-id": own_id, "x-codex-parent-thread-id": parent_id}
        assert (await create_client(gearbox, "responses", headers).send_message("Work")).status == 200
    assert (await gearbox.get("sessions/a"))["metrics"]["model_calls"] == 3


async def test_forked_subagent_gets_intent_of_own_task(gearbox):
    await gearbox.start()
    parent, fork = (create_client(gearbox, "responses", headers) for headers in (CODEX, CODEX_SUBAGENT))
    await parent.send_message("Create a snake game")
    fork.history = list(parent.history)
    assert (await fork.send_message("Fix the failing test")).applied["intent"] == "inspect-first"


@pytest.mark.parametrize(
    ("protocol", "headers", "system", "tools", "purpose"),
    [
        ("messages", CLAUDE, "You are naming a coding session so", {}, "title"),
        ("messages", CLAUDE, "You are a security monitor for autonomous AI coding agents.", {}, "classifier"),
        ("messages", CLAUDE | {"x-claude-code-request-class": "auxiliary"}, "Extract.", {}, "auxiliary"),
        ("responses", CODEX | CODEX_TITLE, "You are a coding agent.", {}, "title"),
        ("chat", OPENCODE, "You are a title generator.", {}, "title"),
        ("chat", OPENCODE, "You are a context summarization agent.", {}, "compaction"),
        ("chat", {"user-agent": "pi/1"}, "You are a context summarization assistant.", {}, "compaction"),
        ("chat", QWEN, "You are a security classifier for", {"respond_in_schema": BASH}, "classifier"),
        ("chat", {"user-agent": "QwenCode/1"}, "Select.", {"respond_in_schema": BASH}, "auxiliary"),
        ("chat", QWEN, "You are performing a managed memory dream", {"bash": BASH}, "auxiliary"),
    ],
)
async def test_auxiliary_request_is_unchanged(gearbox, provider, protocol, headers, system, tools, purpose):
    await gearbox.start(sections=SECTIONS, gear={"default": "max"})
    auxiliary = create_client(gearbox, protocol, headers, system=system, tools=tools)
    auxiliary.add_message("/gear off")
    main = gearbox.create_client(protocol)
    for _ in range(2):
        await auxiliary.send(keep=False)
        assert provider.last_request.body == json.dumps(auxiliary.body()).encode()
        await main.send_message("Fix the failing test")
    records = await gearbox.get_records()
    assert [record["purpose"] for record in records] == [purpose, "main"] * 2
    assert not any(record["cache_miss"] for record in records)
    assert [session["title"] for session in await gearbox.get("sessions")] == ["Fix the failing test"]


async def test_unknown_request_without_tools_is_auxiliary(gearbox):
    await gearbox.start(sections=SECTIONS)
    await create_client(gearbox, "messages", CLAUDE).send_message("Fix the failing test")
    reply = await create_client(gearbox, "messages", CLAUDE, tools={}).send_message("Web page content:")
    assert reply.applied == {}


async def test_side_question_shares_prefix_and_causes_no_miss(gearbox, provider):
    await gearbox.start(sections=SECTIONS, gear={"default": "max"})
    client = create_client(gearbox, "messages", CLAUDE)
    await client.send_message("Fix the failing test")
    client.add_message("<system-reminder>This is a side question from the user.</system-reminder>", "Why?")
    await client.send(keep=False)
    assert_prefix_preserved(provider.requests)
    client.history.pop()
    await client.send_message("Continue")
    records = await gearbox.get_records()
    assert [record["purpose"] for record in records] == ["main", "side", "main"]
    assert not any(record["cache_miss"] for record in records)


@pytest.mark.parametrize("later_prompts", [[], ["Continue"]])
async def test_command_that_codex_retains_does_not_run_again(gearbox, provider, later_prompts):
    await gearbox.start()
    client = create_client(gearbox, "responses", CODEX)
    for text in ("Fix the failing test", "Go on", "/gear max"):
        await client.send_message(text)
    await gearbox.patch(gear="off")
    client.history = [message for message in client.history if message.get("role") == "user"]
    for text in ("Another language model started to solve this problem. Summary.", *later_prompts):
        client.add_message(text)
    await client.send()
    await client.send_message("Finish")
    assert (await gearbox.get("sessions/s1"))["gear"] == "off"
    assert not any("/gear" in request.text for request in provider.requests)


async def test_opencode_keeps_gear_after_compaction(gearbox):
    await gearbox.start()
    client = create_client(gearbox, "chat", OPENCODE)
    await client.send_message("/gear fast")
    client.history = [
        {"role": "user", "content": "What did we do so far?"},
        {"role": "assistant", "content": "A"},
    ]
    assert (await client.send_message("Continue")).applied["gear"] == "fast"


@pytest.mark.parametrize("headers", [OPENCODE, PI, QWEN])
async def test_conversation_with_generated_id_keeps_prefix_under_client_id(gearbox, provider, headers):
    await gearbox.start(sections=SECTIONS)
    client = create_client(gearbox, "chat", {"user-agent": headers["user-agent"]})
    await client.send_message("Fix the failing test")
    await client.send_message("/gear fast\nContinue")
    await gearbox.restart()
    client.headers |= headers
    await client.send_message("Finish")
    assert_prefix_preserved(provider.requests)
    session = await gearbox.get("sessions/s1")
    assert (session["gear"], session["parent"]) == ("fast", None)
