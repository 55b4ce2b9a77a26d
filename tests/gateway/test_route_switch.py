import asyncio

import pytest
from typer.testing import CliRunner

from gearbox_app.cli import app
from tests.support.claude import FakeClaude
from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved
from tests.support.recipes import start_recipe
from tests.support.replies import ScriptedReply, make_tool_call


@pytest.fixture
async def gearbox(gearbox, second_provider):
    return await start_recipe(gearbox, "Switching a session", second_provider)


@pytest.mark.parametrize("session", ["s1", None])
@pytest.mark.parametrize("command", ["/route deep", "/gearbox route DEEP"])
async def test_command_moves_session_and_back(gearbox, provider, second_provider, protocol, command, session):
    client = gearbox.create_client(protocol, session=session, effort="off")
    await client.send_message("Hello", make_screenshot("a"))
    answer = await client.send_message(command)
    assert "route deep (deepseek-v4-pro)" in answer.text
    assert "will miss the provider's cache" in answer.text
    await gearbox.restart()
    assert (await client.send_message("Go on")).applied["rule"] == "user"
    assert not second_provider.last_request.has_image
    await client.send_message("/route default")
    await client.send_message("Go on again")
    assert (len(provider.requests), len(second_provider.requests)) == (2, 1)
    assert "[Gearbox]" not in provider.last_request.text
    assert provider.last_request.history[:1] == provider.requests[0].history[:1]


async def test_command_before_first_prompt_applies(gearbox, provider, second_provider, protocol):
    client = gearbox.create_client(protocol, session=None, effort="off")
    assert "miss" not in (await client.send_message("/route deep")).text
    await client.send_message("Hello")
    await client.send_message("Go on")
    assert not provider.requests
    assert_prefix_preserved(second_provider.requests)


async def test_unknown_route_changes_nothing(gearbox, provider):
    client = gearbox.create_client("chat")
    assert "takes one of: default, deep" in (await client.send_message("/route nowhere")).text
    await client.send_message("Hello")
    assert "nowhere" not in provider.last_request.text


async def test_route_without_its_key_is_refused(gearbox):
    await gearbox.configure({"deep": {"upstream": {"api_key_env": "UNSET_TEST_KEY"}}})
    assert "Nothing was changed" in (await gearbox.create_client("chat").send_message("/route deep")).text
    assert (await gearbox.patch(route="deep"))[0] == 400


async def test_patch_moves_session_and_warns(gearbox, provider, second_provider):
    client = gearbox.create_client("chat")
    await client.send_message("Hello")
    _, state = await gearbox.patch(route="deep", expected_revision=0)
    assert (state["route"], state["selected_route"], state["revision"]) == ("deep", "deep", 1)
    assert "miss" in state["cache_warning"]
    await gearbox.restart()
    await client.send_message("Go on")
    assert (await gearbox.patch(route=None))[1]["route"] == "default"
    await gearbox.restart()
    await client.send_message("Go on again")
    assert (len(provider.requests), len(second_provider.requests)) == (2, 1)


@pytest.mark.parametrize("route", ["nowhere", "", 3])
async def test_patch_rejects_unknown_route(gearbox, route):
    assert (await gearbox.patch(route=route))[0] == 400


async def test_cli_moves_session_and_warns(gearbox):
    await gearbox.create_client("chat").send_message("Hello")
    arguments = ["gear", "--route", "deep", "--url", gearbox.url]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments)
    assert "route deep.\nThe next request will miss" in result.output


async def test_thinking_is_valid_for_claude_after_switch(
    gearbox, provider, second_provider, protocol, monkeypatch
):
    monkeypatch.setenv("TEST_KEY", "dummy-key")
    FakeClaude(second_provider)
    upstream = {"provider": "anthropic", "url": second_provider.url, "model": "claude-sonnet-4-6"}
    await gearbox.configure({"deep": {"upstream": upstream | {"api_key_env": "TEST_KEY"}}})
    client = gearbox.create_client(protocol, effort="high", headers={"anthropic-version": "2023-06-01"})
    provider.enqueue_replies(ScriptedReply("", make_tool_call("bash", command="ls").calls, "A thought"))
    await client.send_message("Hello")
    await gearbox.patch(route="deep")
    assert (await client.send_tool_results("a.txt")).status == 200
    assert (await client.send_message("Go on")).status == 200


async def test_api_does_not_move_a_history_that_the_provider_stores(gearbox):
    client = gearbox.create_client("responses")
    client.fields["previous_response_id"] = "resp_1"
    await client.send_message("Hello")
    await gearbox.restart()
    status, body = await gearbox.patch(route="deep")
    assert status == 400
    assert "only the current provider" in body["error"]["message"]
    assert (await gearbox.get("sessions/s1"))["selected_route"] == "default"
    assert (await gearbox.patch(route="default"))[0] == 200
