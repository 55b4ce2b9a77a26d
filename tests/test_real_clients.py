"""Checks that each real client starts with the settings of `tests.support.real_clients`."""

import pytest

from tests.support.real_clients import ClaudeCode, Codex, OpenCode

pytestmark = pytest.mark.slow
CLIENT_TYPES = [
    pytest.param(client_type, marks=getattr(pytest.mark, client_type.program))
    for client_type in (ClaudeCode, Codex, OpenCode)
]


@pytest.mark.parametrize("client_type", CLIENT_TYPES)
async def test_headless_client_prints_reply(client_type, provider, tmp_path):
    result = await client_type(tmp_path, provider.url.removesuffix("/v1")).run("Say something")
    assert "Done." in result.stdout, result.stderr


@pytest.mark.tmux
@pytest.mark.parametrize("client_type", CLIENT_TYPES)
async def test_interactive_client_sends_prompt(client_type, provider, tmp_path):
    async with client_type(tmp_path, provider.url.removesuffix("/v1")).open_terminal() as terminal:
        await terminal.submit_text("Say something")
        await terminal.wait_for_text("Done.")
    assert any("Say something" in request.text for request in provider.requests)
