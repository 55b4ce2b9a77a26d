import pytest

from tests.support.dsh import start_dsh
from tests.support.provider import assert_prefix_preserved
from tests.support.real_clients import ClaudeCode, QwenCode
from tests.support.recipes import start_recipe
from tests.support.replies import ScriptedReply, make_tool_call

pytestmark = pytest.mark.slow


def enqueue_call(provider, reply):
    """Only a request with tools gets `reply`, so that a title request cannot take it."""
    replies = [reply]
    provider.default = lambda request: replies.pop() if replies and request.json.get("tools") else "Done."


async def list_fired_rules(gearbox):
    return {(record["purpose"], record["rule"]) for record in await gearbox.get_records()}


@pytest.mark.dsh
async def test_dsh_follows_rules_across_a_kill(gearbox_process, provider, second_provider, tmp_path):
    gearbox = await start_recipe(gearbox_process, "Rules", second_provider)
    enqueue_call(provider, make_tool_call("subagent", description="Look", prompt="Count the files"))
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        await dsh.run("Delegate it")
        provider.default = ScriptedReply("Done.", usage=(1000, 200_000, 5))
        await dsh.run("Read a lot")
        await dsh.run("Go on")
        assert await list_fired_rules(gearbox) >= {("main", "default.rules.3"), ("main", "default.rules.4")}
        await gearbox.restart()
        await dsh.run("After the restart")
    assert "After the restart" in second_provider.last_request.text


@pytest.mark.dsh
async def test_dsh_switches_route(gearbox_process, provider, second_provider, tmp_path):
    gearbox = await start_recipe(gearbox_process, "Switching a session", second_provider)
    async with start_dsh(tmp_path, gearbox.url) as dsh:
        await dsh.run("/gear max\nHello")
        await dsh.run("/route deep")
        await dsh.run("Go on")
        await gearbox.restart()
        await dsh.run("After the restart")
    assert "/route" not in second_provider.last_request.text
    assert_prefix_preserved([provider.last_request, *second_provider.requests])


@pytest.mark.claude
async def test_claude_code_follows_rules(gearbox, provider, second_provider, tmp_path):
    await start_recipe(gearbox, "Rules", second_provider)
    enqueue_call(provider, make_tool_call("Agent", description="Look", prompt="Count the files"))
    client = ClaudeCode(tmp_path, gearbox.url)
    await client.run("Delegate it", "--permission-mode", "default")
    await gearbox.restart()
    await client.run("--continue", "/compact")
    await client.run("--continue", "After the compaction")
    assert await list_fired_rules(gearbox) >= {("main", "default.rules.3"), ("compaction", "default.rules.1")}
    assert "After the compaction" in provider.last_request.text


@pytest.mark.claude
async def test_claude_code_switches_route(gearbox, provider, second_provider, tmp_path):
    await start_recipe(gearbox, "Switching a session", second_provider)
    client = ClaudeCode(tmp_path, gearbox.url)
    await client.run("Hello")
    assert "will miss" in (await client.run("--continue", "/route deep")).stdout
    await gearbox.restart()
    await client.run("--continue", "After the restart")
    assert "After the restart" in second_provider.last_request.text
    assert "/route deep" not in second_provider.last_request.text


@pytest.mark.claude
@pytest.mark.tmux
async def test_claude_code_picker_shows_listed_model(gearbox, tmp_path):
    await gearbox.start({"other": {"match": ["claude-on-other-route"]}})
    client = ClaudeCode(tmp_path, gearbox.url)
    client.environment["CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY"] = "1"
    async with client.open_terminal() as terminal:
        await terminal.submit_text("/model")
        await terminal.wait_for_text("claude-on-other-route", 20)


@pytest.mark.qwen
async def test_qwen_code_starts_with_merged_list(gearbox, provider, tmp_path):
    await gearbox.start({"other": {"match": ["deepseek-a"]}})
    result = await QwenCode(tmp_path, gearbox.url).run("Hello")
    assert "/v1/models" in [request.path for request in provider.other_requests]
    assert "Done." in result.stdout
