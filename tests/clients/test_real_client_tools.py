"""Real clients use their default tools through a provider of another protocol."""

from collections import deque

import pytest

from tests.support.claude import FakeClaude
from tests.support.openai import FakeChatServer, FakeOpenAI
from tests.support.real_clients import ClaudeCode, Codex
from tests.support.replies import ScriptedReply, make_tool_call

pytestmark = pytest.mark.slow
UPSTREAMS = {
    "chat": (FakeChatServer, {"provider": None, "protocols": ["chat"]}),
    "messages": (FakeClaude, {"provider": "anthropic", "model": "claude-sonnet-4-6"}),
    "responses": (FakeOpenAI, {"provider": "openai", "model": "gpt-5.5"}),
}
PATCH = "*** Begin Patch\n*** Update File: notes.txt\n@@\n-old\n+new\n*** End Patch\n"
CODEX_CALLS = {
    "unknown-model": [
        ("mcp__codex_tui__list_threads", {}),
        ("exec_command", {"cmd": "echo new > notes.txt"}),
    ],
    "gpt-5.5": [
        ("tool_search", {"query": "list_threads"}),
        ("call_loaded_tool", {"name": "mcp__codex_tui__list_threads", "arguments": {}}),
        ("apply_patch", {"input": PATCH}),
    ],
    "gpt-6.3-astra": [
        ("clock__sleep", {"duration_ms": 1}),
        ("exec", {"input": f"text(await tools.apply_patch({PATCH!r}))"}),
    ],
}


async def start_server(gearbox, provider, upstream_protocol, calls):
    """Starts a strict fake that makes `calls` in the conversation's own requests."""
    server_type, upstream = UPSTREAMS[upstream_protocol]
    server = server_type(provider)
    replies = deque(make_tool_call(name, **arguments) for name, arguments in calls)
    replies.append(ScriptedReply("Finished."))

    def handle_request(request):
        # Codex's title request has tools too.
        is_title = "response_format" in request.json or "format" in request.json.get("output_config", ())
        if is_title or not request.tools:
            return server.handle_request(request)
        server.script, default_script = replies, server.script
        response = server.handle_request(request)
        server.script = default_script
        return response

    provider.default = handle_request
    await gearbox.start(upstream=upstream)
    return server


@pytest.mark.codex
@pytest.mark.tmux
@pytest.mark.sandbox
@pytest.mark.parametrize("model", CODEX_CALLS)
@pytest.mark.parametrize("upstream_protocol", ["chat", "messages"])
async def test_interactive_codex_edits_file(gearbox, provider, tmp_path, upstream_protocol, model):
    server = await start_server(gearbox, provider, upstream_protocol, CODEX_CALLS[model])
    codex = Codex(tmp_path, gearbox.url, model)
    (notes := codex.workspace / "notes.txt").write_text("old\n")
    async with codex.open_terminal() as terminal:
        await terminal.submit_text("Update the notes")
        screen = await terminal.wait_for_text("Finished.", 30)
    assert notes.read_text() == "new\n", screen
    # A provider that is not in the catalogue has to reject `verbosity` before Gearbox omits it.
    assert [rejection for rejection in server.rejections if "verbosity" not in rejection] == []
    assert not any("unsupported call" in request.text for request in provider.requests)


@pytest.mark.claude
@pytest.mark.parametrize("upstream_protocol", ["chat", "responses"])
async def test_claude_code_calls_tool_found_by_search(gearbox, provider, tmp_path, upstream_protocol):
    calls = [("ToolSearch", {"query": "select:CronList", "max_results": 1}), ("CronList", {})]
    server = await start_server(gearbox, provider, upstream_protocol, calls)
    claude = ClaudeCode(tmp_path, gearbox.url)
    claude.environment["ENABLE_TOOL_SEARCH"] = "true"
    result = await claude.run("List the jobs")
    assert "Finished." in result.stdout, result.stdout + result.stderr
    assert ["CronList" in request.tools for request in provider.requests] == [False, True, True]
    assert "No scheduled jobs" in provider.last_request.text
    assert server.rejections == []
