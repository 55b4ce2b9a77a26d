"""Real interactive clients send a title, a subagent, a gear switch and a compaction through Gearbox."""

import asyncio
import json

import pytest

from policies.gears import PROMPTS
from tests.admin.traffic import delete_session
from tests.support.real_clients import ClaudeCode, Codex
from tests.support.replies import make_tool_call

pytestmark = [pytest.mark.slow, pytest.mark.tmux]
SUBAGENT_TASK = "/effort max\nReview the parser"
SECTION = "Follow the team's conventions."
GEAR_TEXT = json.dumps(PROMPTS["fast"][:40])[1:-1]


async def wait_for_record(gearbox, purpose):
    async with asyncio.timeout(60):
        while purpose not in [record["purpose"] for record in await gearbox.get_records()]:
            await asyncio.sleep(0.1)


async def start_gearbox(gearbox, provider, subagent_call):
    calls = [subagent_call]

    def handle_request(request):
        if "Generate a concise" in request.text or "naming a coding session" in request.text:
            return '{"title": "Parser fix"}'
        if "TEXT ONLY" in request.newest or "CHECKPOINT COMPACTION" in request.newest:
            return "<summary>The work so far.</summary>"
        if "Fix the failing test" in request.text and calls:
            return calls.pop()
        if "Second prompt" in request.text or "Third prompt" in request.text:
            return "Third answer." if "Third prompt" in request.text else "Second answer."
        return "Parent is done." if "Fix the failing test" in request.text else "Review is done."

    provider.default = handle_request
    upstream = {"provider": None, "protocols": ["chat"]}
    await gearbox.start(upstream=upstream, sections=[{"name": "team", "text": SECTION}])


async def run_conversation(gearbox, terminal, gear_command):
    await terminal.submit_text("Fix the failing test")
    await terminal.wait_for_text("Parent is done.")
    await wait_for_record(gearbox, "title")
    # Claude Code starts another turn when the subagent finishes.
    await asyncio.sleep(3)
    await terminal.submit_text(gear_command)
    await terminal.wait_for_text("Gear fast")
    await terminal.submit_text("Second prompt")
    await terminal.wait_for_text("Second answer.")
    await terminal.submit_text("/compact")
    await wait_for_record(gearbox, "compaction")
    await terminal.wait_for_text("ompacted")
    await terminal.submit_text("Third prompt")
    await terminal.wait_for_text("Third answer.")


async def assert_conversation(gearbox, provider, client_name):
    records, sessions = await gearbox.get_records(), await gearbox.get("sessions")
    parent, subagent = sorted(sessions, key=lambda session: session["is_subagent"])
    assert {record["client"] for record in records} == {client_name}
    assert (parent["title"], parent["gear"], parent["effort"]) == ("Fix the failing test", "fast", "inherit")
    assert (subagent["parent"], subagent["effort"]) == (parent["id"], "inherit")
    own_call_count = parent["own_usage"]["model_calls"]
    assert parent["metrics"]["model_calls"] == own_call_count + subagent["metrics"]["model_calls"]
    assert (await gearbox.get("stats"))["total"]["model_calls"] == len(provider.requests)

    # The only miss is real: the summary replaces the history.
    main_records = [record for record in records if record["purpose"] == "main"]
    assert [record for record in records if record["cache_miss"]] == main_records[-1:]
    assert main_records[-1]["cache_miss"]["cause"] == "client"

    title_requests = [request for request in provider.requests if "title" in request.newest]
    assert title_requests
    assert not any(SECTION in request.text for request in title_requests)
    conversation = [
        request
        for request in provider.requests
        if request not in title_requests and "Fix the failing test" in request.text
    ]
    conversation = [request for request in conversation if "Third prompt" not in request.text]
    *_, second, compaction = conversation
    assert "gear fast" not in second.text
    assert "command-args" not in second.text
    assert compaction.history[: len(second.history)] == second.history
    third = next(request for request in provider.requests if request.tools and "Third prompt" in request.text)
    assert third.text.count(GEAR_TEXT) == 1
    assert "[Gearbox]" not in third.text

    assert (await delete_session(gearbox, parent["id"]))[1] == {"deleted": [parent["id"], subagent["id"]]}
    assert not any(parent["id"].encode() in path.read_bytes() for path in gearbox.data_dir.glob("*.*"))


@pytest.mark.claude
@pytest.mark.parametrize("sends_hints", [False, True])
async def test_interactive_claude_code_has_no_false_cache_miss(gearbox, provider, tmp_path, sends_hints):
    call = make_tool_call(
        "Agent", description="Review", prompt=SUBAGENT_TASK, subagent_type="general-purpose"
    )
    await start_gearbox(gearbox, provider, call)
    claude = ClaudeCode(tmp_path, gearbox.url)
    claude.environment |= {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"} if sends_hints else {}
    claude.write_home_file(".claude/commands/gear.md", "/gearbox gear $ARGUMENTS\n")
    async with claude.open_terminal("--permission-mode", "default") as terminal:
        await run_conversation(gearbox, terminal, "/gear fast")
    await assert_conversation(gearbox, provider, "claude")


@pytest.mark.codex
async def test_interactive_codex_has_no_false_cache_miss(gearbox, provider, tmp_path):
    await start_gearbox(
        gearbox, provider, make_tool_call("multi_agent_v1__spawn_agent", message=SUBAGENT_TASK)
    )
    async with Codex(tmp_path, gearbox.url).open_terminal() as terminal:
        await run_conversation(gearbox, terminal, " /gear fast")
    await assert_conversation(gearbox, provider, "codex")
