import json

import pytest
from aiohttp import FormData

from gearbox_app.diagnostics.explanation import explain_request
from proxy.config.errors import ConfigError
from proxy.gateway.live_config import LiveConfig
from proxy.wire.transcript import Transcript
from tests.support.client import API_KEY
from tests.support.images import make_screenshot
from tests.support.provider import assert_prefix_preserved
from tests.support.recipes import start_recipe
from tests.support.replies import ScriptedReply, make_tool_call

COMPACTION_PROMPT = "You are now acting as a compaction engine"
TITLE_PROMPT = "Create a concise title for an AI coding-assistant session"
SEARCH_FIELDS = {
    "messages": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    "responses": {"tools": [{"type": "web_search_preview"}]},
    "chat": {"web_search_options": {}},
}


@pytest.fixture
def start_rule(gearbox, second_provider):
    async def start(when, other_options=None, **default_options):
        other = {"upstream": {"url": second_provider.url}, **(other_options or {})}
        await gearbox.start({"other": other}, rules=[{"when": when, "route": "other"}], **default_options)

    return start


async def list_routes(gearbox):
    return [record["route"] for record in await gearbox.get_records()]


async def test_long_session_stays_after_compaction_and_restart(gearbox, provider, second_provider, protocol):
    await start_recipe(gearbox, "Rules", second_provider)
    client = gearbox.create_client(protocol)
    provider.default = ScriptedReply("Done.", usage=(1000, 198_000, 5))
    await client.send_message("Hello")
    await client.send_message("A short message")
    await client.send_message("word " * 1000)
    await gearbox.restart()
    client.history = []
    await client.send_message("A summary")
    assert await list_routes(gearbox) == ["default", "default", "long", "long"]
    assert (await gearbox.get_records())[-1]["rule"] == "default.rules.4"


async def test_image_counts_as_tokens_not_bytes(gearbox, start_rule, protocol):
    await start_rule({"min_input_tokens": 5000})
    await gearbox.create_client(protocol).send_message("Look", make_screenshot("a") + bytes(100_000))
    assert await list_routes(gearbox) == ["default"]


@pytest.mark.parametrize("usage", [None, (100, 900, 20)])
async def test_estimate_parses_only_new_messages(gearbox, provider, start_rule, monkeypatch, usage):
    await start_rule({"min_input_tokens": 50_000})
    provider.default, client = ScriptedReply("Done.", usage=usage), gearbox.create_client("chat")
    for index in range(10):
        await client.send_message(f"Message {index}")
    indexes, parse_message = [], Transcript.parse_message
    monkeypatch.setattr(
        Transcript, "parse_message", lambda self, index: indexes.append(index) or parse_message(self, index)
    )
    await client.send_message("The last message")
    assert not set(indexes) & set(range(2, 19))


async def test_move_keeps_pinned_prefix(gearbox, provider, second_provider, start_rule, protocol):
    await start_rule({"min_input_tokens": 2000})
    client = gearbox.create_client(protocol, effort="off")
    await client.send_message("Hello")
    await client.send_message("/gear max\nGo on")
    await client.send_message("word " * 1000)
    assert second_provider.last_request.history[:-2] == provider.last_request.history
    await gearbox.restart()
    await client.send_message("Go on")
    assert_prefix_preserved(second_provider.requests)


async def test_compaction_is_valid_elsewhere_and_moves_nothing(
    gearbox, provider, second_provider, start_rule, protocol
):
    await start_rule({"purpose": "compaction"}, {"models": {"*": {"images": False}}})
    client = gearbox.create_client(protocol)
    await client.send_message("/gear max")
    await client.send_message("Look", make_screenshot("a"))
    client.add_message(COMPACTION_PROMPT)
    await client.send(keep=False)
    client.history.pop()
    await client.send_message("Go on")
    assert (await list_routes(gearbox))[1:] == ["default", "other", "default"]
    assert not second_provider.last_request.has_image
    assert "/gear" not in second_provider.last_request.text
    assert second_provider.last_request.system == provider.last_request.system
    assert (await gearbox.get_records())[-1]["cache_miss"] is None


async def test_compaction_skips_a_smaller_context_window(gearbox, start_rule):
    await start_rule({"purpose": "compaction"}, {"models": {"*": {"context_window": 500}}})
    client = gearbox.create_client("chat")
    await client.send_message("Hello")
    await client.send_message(COMPACTION_PROMPT)
    assert await list_routes(gearbox) == ["default", "default"]


@pytest.mark.parametrize("is_first", [True, False])
async def test_search_request_moves_nothing(gearbox, start_rule, protocol, is_first):
    await start_rule({"server_tool": "web_search"})
    client, search = gearbox.create_client(protocol), gearbox.create_client(protocol, tools={})
    search.fields |= SEARCH_FIELDS[protocol]
    for sender in (search, client, client) if is_first else (client, search, client):
        await sender.send_message("Hello")
    expected = ["other", "default", "default"] if is_first else ["default", "other", "default"]
    assert await list_routes(gearbox) == expected


async def test_role_rule_applies_after_a_switch(gearbox, second_provider):
    await start_recipe(gearbox, "Rules", second_provider)
    client = gearbox.create_client("chat")
    await client.send_message("/route long\nHello")
    await client.send_message(COMPACTION_PROMPT)
    assert await list_routes(gearbox) == ["long", "cheap"]


async def test_client_rule_covers_token_counts_and_withholds_the_key(gearbox, second_provider, start_rule):
    await start_rule({"client": "claude"})
    client = gearbox.create_client("messages", headers={"user-agent": "claude-cli/2.1.0 (external, cli)"})
    client.add_message("Hello")
    url = f"{gearbox.url}/v1/messages/count_tokens"
    async with gearbox.http.post(url, json=client.body(), headers=client.headers):
        assert len(second_provider.other_requests) == 1
    assert (await client.send()).applied["rule"] == "default.rules.0"
    assert API_KEY not in str(second_provider.last_request.headers)


async def test_server_history_stays_with_its_provider(gearbox, start_rule):
    await start_rule({"min_input_tokens": 1})
    client = gearbox.create_client("responses")
    client.fields["previous_response_id"] = "resp_1"
    await client.send_message("Hello")
    assert await list_routes(gearbox) == ["default"]


async def test_explain_names_the_rule(gearbox, start_rule, tmp_path):
    await start_rule({"client": "claude"})
    file = tmp_path / "request.json"
    file.write_text(json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]}))
    headers = ["User-Agent: claude-cli/2.1.0"]
    report = await explain_request(file, LiveConfig(gearbox.config_file), "default", "chat", headers)
    assert (report.route, report.rule) == ("other", "default.rules.0")


@pytest.mark.parametrize(
    ("default_options", "rule", "expected"),
    [
        ("", "{when: {purpose: title}, route: missing}", "has no route 'missing'"),
        ("", "{when: {purpose: title}, route: other}", "cycle other -> other"),
        ("", "{when: {purpose: title}, route: matched}", "cycle other -> matched -> other"),
        ("intent: {routes: {direct: other}}", "{when: {subagent: true}, route: default}", "default -> other"),
        ("", "{when: {subagent: true}, route: default}", "cycle other -> default -> matched -> other"),
        ("", "{when: {}, route: default}", "needs at least one of"),
        ("", "{when: {client: claud}, route: default}", "did you mean 'claude'"),
        ("", "{when: {purpos: title}, route: default}", "did you mean 'purpose'"),
    ],
)
def test_invalid_rule_is_located(tmp_path, default_options, rule, expected):
    file = tmp_path / "config.yaml"
    file.write_text(
        f"routes:\n  default: {{{default_options}}}\n  other:\n    rules:\n      - {rule}\n"
        "  matched: {match: [deepseek-x], intent: {routes: {direct: other}}}\n"
    )
    with pytest.raises(ConfigError, match=rf"config.yaml:5: routes.other.rules.0.*{expected}"):
        LiveConfig(file)


async def test_subagent_rule_overrides_only_an_inherited_switch(gearbox, second_provider):
    await start_recipe(gearbox, "Rules", second_provider)
    headers = {"user-agent": "claude-cli/2.1.0", "x-claude-code-session-id": "parent"}
    parent = gearbox.create_client("messages", session=None, headers=headers)
    subagent = gearbox.create_client(
        "messages", session=None, headers=headers | {"x-claude-code-agent-id": "a"}
    )
    await parent.send_message("/route long\nHello")
    await subagent.send_message("Count the files")
    await parent.send_message("Go on")
    await gearbox.patch((await gearbox.get_records())[1]["session"], route="search")
    await subagent.send_message("Go on")
    assert await list_routes(gearbox) == ["long", "cheap", "long", "search"]


async def test_title_follows_its_rule_and_moves_nothing(gearbox, second_provider):
    await start_recipe(gearbox, "Rules", second_provider)
    await gearbox.create_client("messages", tools={}, system=TITLE_PROMPT).send_message("Hello")
    await gearbox.create_client("messages").send_message("Hello")
    assert await list_routes(gearbox) == ["cheap", "default"]


async def test_upload_is_refused_if_a_session_can_change_origin(gearbox, provider, second_provider):
    await gearbox.start({"other": {"upstream": {"url": second_provider.url}}})
    form = FormData()
    form.add_field("file", make_screenshot("a"), filename="dsh-image.png", content_type="image/png")
    headers = {"user-agent": "deepseek-harness/1"}
    async with gearbox.http.post(f"{gearbox.url}/v1/files", data=form, headers=headers) as response:
        assert response.status == 404
    assert not provider.uploads


async def test_rule_to_a_previous_route_does_not_hide_later_rules(gearbox, provider, protocol):
    routes = {"cheap": {"loops": {"stop_after": 2, "escalate_to": "default"}}, "long": {}}
    rules = [
        {"when": {"client": "other"}, "route": "cheap"},
        {"when": {"min_input_tokens": 5000}, "route": "long"},
    ]
    client = (await gearbox.start(routes, rules=rules)).create_client(protocol)
    provider.default = lambda request: make_tool_call("bash", command="ls")
    await client.send_message("Fix it")
    for result in ("same", "same", "word " * 9000):
        await client.send_tool_results(result)
    assert await list_routes(gearbox) == ["cheap", "cheap", "default", "long"]
