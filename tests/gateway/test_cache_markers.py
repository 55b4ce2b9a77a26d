"""Cache markers, checked against the strict fake Claude."""

import json

import pytest

from tests.support.claude import FakeClaude, assert_prompts_are_cached
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply, make_tool_call

SYSTEM_PROMPT = "Follow the project's conventions. " * 200
MARKER = {"type": "ephemeral"}
HOUR_MARKER = {"type": "ephemeral", "ttl": "1h"}
ANTHROPIC = {"provider": "anthropic", "protocols": ["messages"], "model": "claude-opus-5-5"}
UPSTREAMS = {
    "anthropic": ANTHROPIC,
    "openrouter": {"provider": "openrouter", "protocols": ["chat"], "model": "anthropic/claude-opus-5.5"},
    "messages-gateway": {"provider": None, "protocols": ["messages"], "model": "claude-opus-5-5"},
    "chat-gateway": {"provider": None, "protocols": ["chat"], "model": "anthropic/claude-opus-5.5"},
}
each_upstream = pytest.mark.parametrize("upstream", UPSTREAMS.values(), ids=UPSTREAMS)


@pytest.fixture
def claude(provider):
    fake = FakeClaude(provider)
    yield fake
    assert fake.rejections == []


async def start_agent(gearbox, protocol, upstream, system=SYSTEM_PROMPT, **route_options):
    await gearbox.start(upstream=upstream, **route_options)
    return gearbox.create_client(protocol, system=system, headers={"anthropic-version": "2023-06-01"})


def build_text(text, marker=None):
    return {"type": "text", "text": text} | ({"cache_control": marker} if marker else {})


def build_parallel_calls(call_count):
    return ScriptedReply(
        calls=[ScriptedCall("bash", {"command": f"echo {index}"}) for index in range(call_count)]
    )


@each_upstream
async def test_each_step_reads_the_previous_prompt(gearbox, claude, protocol, upstream):
    client = await start_agent(gearbox, protocol, upstream, gear={"default": "fast"})
    claude.add_replies(*(make_tool_call("bash", command="ls") for _ in range(6)))
    await client.send_message("Fix the parser")
    for index in range(6):
        if index == 3:
            await gearbox.restart()
        await client.send_tool_results(f"output {index}")
    response = await client.send_message("Continue")
    assert_prompts_are_cached(claude.accepted)
    assert response.applied["cache-markers"] == "added"
    assert [record["cache_miss"] for record in await gearbox.get_records()] == [None] * 8


@each_upstream
async def test_tools_system_prompt_and_newest_message_are_marked(gearbox, claude, protocol, upstream):
    client = await start_agent(gearbox, protocol, upstream)
    await client.send_message("Hello")
    await client.send_message("Continue")
    assert list(claude.accepted[-1].markers) == ["tools.0", "system.0", "messages.2.content.0"]


@each_upstream
@pytest.mark.parametrize("call_count", [8, 10, 40])
async def test_step_with_many_blocks_reads_the_cache(gearbox, claude, protocol, upstream, call_count):
    client = await start_agent(gearbox, protocol, upstream)
    claude.add_replies(*(build_parallel_calls(call_count) for _ in range(3)))
    await client.send_message("Run everything")
    for _ in range(3):
        await client.send_tool_results(*["output"] * call_count)
    assert_prompts_are_cached(claude.accepted)


@each_upstream
async def test_steps_that_did_not_reach_the_provider_keep_the_cache(gearbox, claude, protocol, upstream):
    client = await start_agent(gearbox, protocol, upstream)
    await client.send_message("Hello")
    await client.send_message("Continue")
    for index in range(15):
        client.add_message(f"Question {index}")
        client.history.append({"role": "assistant", "content": f"Answer {index}"})
    await client.send_message("Last question")
    assert_prompts_are_cached(claude.accepted)


@each_upstream
async def test_single_request_without_tools_gets_no_markers(gearbox, claude, protocol, upstream):
    client = await start_agent(gearbox, protocol, upstream)
    client.tools = {}
    assert "cache-markers" not in (await client.send_message("Hello")).applied
    assert claude.accepted[0].markers == {}
    assert (await client.send_message("Continue")).applied["cache-markers"] == "added"


@each_upstream
async def test_compaction_reads_the_cache(gearbox, claude, protocol, upstream):
    client = await start_agent(gearbox, protocol, upstream)
    await client.send_message("Hello")
    await client.send_message("You are now acting as a compaction engine")
    assert_prompts_are_cached(claude.accepted)


@each_upstream
async def test_rounds_of_gearbox_tools_read_the_cache(gearbox, claude, second_provider, protocol, upstream):
    routes = {"reader": {"upstream": {"url": second_provider.url, "model": "deepseek-flash"}}}
    options = {"routes": routes, "vision": {"reader": "reader"}, "models": {"*": {"images": False}}}
    client = await start_agent(gearbox, protocol, upstream, **options)
    rounds = [
        ScriptedReply(calls=[ScriptedCall("understand_image", {}) for _ in range(count)]) for count in (1, 12)
    ]
    claude.add_replies(*rounds, make_tool_call("bash", command="ls"))
    await client.send_message("What is this?", b"image")
    await client.send_tool_results("output")
    assert len(claude.accepted) == 4
    assert_prompts_are_cached(claude.accepted)


@each_upstream
@pytest.mark.parametrize("client", ["messages", "chat"])
async def test_client_markers_keep_position_and_ttl(gearbox, claude, client, upstream):
    system = [build_text(SYSTEM_PROMPT, HOUR_MARKER), build_text("Today is Friday.")]
    agent = await start_agent(gearbox, client, upstream, system)
    await agent.send_message(build_text("A document", MARKER), build_text("A question"))
    assert claude.accepted[0].markers == {"system.0": HOUR_MARKER, "messages.0.content.0": MARKER}
    assert claude.accepted[0].body["system"][0]["text"] == SYSTEM_PROMPT


@each_upstream
@pytest.mark.parametrize("client", ["messages", "chat"])
async def test_client_marker_covers_appended_text(gearbox, claude, client, upstream):
    sections = [{"name": "rules", "text": "Use tabs."}]
    agent = await start_agent(
        gearbox, client, upstream, [build_text(SYSTEM_PROMPT, HOUR_MARKER)], sections=sections
    )
    for index in range(4):
        if index == 1:
            await gearbox.configure(
                upstream=upstream, sections=[*sections, {"name": "new", "text": "Be brief."}]
            )
            await gearbox.patch(intent="direct")
        block = build_text(f"Question {index}", HOUR_MARKER)
        await agent.send_message(block)
        del block["cache_control"]
        claude.cache.current_time += 1800
    assert_prompts_are_cached(claude.accepted)


async def test_request_with_client_markers_is_forwarded_unchanged(gearbox, provider, claude):
    client = await start_agent(gearbox, "messages", ANTHROPIC, intent={"strategy": "off"})
    client.fields["model"] = ANTHROPIC["model"]
    response = await client.send_message(build_text("Hello", MARKER))
    del client.history[-1]
    assert provider.last_request.body == json.dumps(client.body()).encode()
    assert response.applied == {}


async def test_top_level_marker_keeps_its_ttl_in_translation(gearbox, claude):
    client = await start_agent(gearbox, "messages", UPSTREAMS["openrouter"])
    client.fields["cache_control"] = HOUR_MARKER
    await client.send_message("Hello")
    assert list(claude.accepted[0].markers.values()) == [HOUR_MARKER] * 3


async def test_responses_gateway_gets_a_top_level_marker(gearbox, provider, protocol):
    upstream = {"provider": None, "protocols": ["responses"], "model": "anthropic/claude-opus-5.5"}
    await (await start_agent(gearbox, protocol, upstream)).send_message("Hello")
    assert provider.last_request.json["cache_control"] == MARKER


@pytest.mark.parametrize(
    ("provider_name", "model", "is_marked"),
    [
        ("deepseek", "claude-opus-5-5", False),
        (None, "gpt-5.5", False),
        ("openrouter", "openai/gpt-5.5", False),
        ("openrouter", "qwen/qwen3-coder-plus", True),
        ("openrouter", "~anthropic/claude-sonnet-latest", True),
        (None, "us.anthropic.claude-sonnet-4-6-v1:0", True),
    ],
)
async def test_catalogue_selects_the_marked_models(
    gearbox, provider, protocol, provider_name, model, is_marked
):
    await (await start_agent(gearbox, protocol, {"provider": provider_name, "model": model})).send_message(
        "Hello"
    )
    assert ("cache_control" in provider.last_request.text) == is_marked


@pytest.mark.parametrize("name", ["messages-gateway", "chat-gateway"])
@pytest.mark.parametrize("client_marker", [None, MARKER])
@pytest.mark.parametrize(
    "message",
    ["system.0.cache_control: Extra inputs are not permitted", "Unknown field: cache_control", "Bad input"],
)
async def test_rejected_markers_are_removed(gearbox, provider, name, client_marker, message):
    provider.default = lambda request: (
        make_error_reply(400, message)(request) if "cache_control" in request.text else "Done."
    )
    client = await start_agent(
        gearbox, "messages", UPSTREAMS[name], [build_text(SYSTEM_PROMPT, client_marker)]
    )
    client.fields |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    assert (await client.send_message(build_text("Hello", client_marker))).text == "Done."
    assert provider.last_request.effort == "high"
    await client.send_message("Continue")
    await client.send_message("Continue")
    assert len(provider.requests) <= 5


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-5"])
@pytest.mark.parametrize("index", [2, 3], ids=["before-user", "after-user"])
async def test_system_message_is_adapted_to_the_model(gearbox, claude, model, index):
    client = await start_agent(gearbox, "messages", ANTHROPIC | {"model": model})
    await client.send_message("Hello")
    client.add_message("Continue")
    client.history.insert(index, {"role": "system", "content": "Plan mode is on."})
    await client.send()
    await client.send_message("Finish")
    assert "Plan mode is on." in json.dumps(claude.accepted[-1].body)
    assert_prompts_are_cached(claude.accepted)


@pytest.mark.parametrize("signature", [{}, {"signature": ""}, {"signature": "gearbox:"}])
async def test_unsigned_thinking_is_removed(gearbox, claude, signature):
    client = await start_agent(gearbox, "messages", ANTHROPIC)
    client.add_message("Hello")
    thinking = {"type": "thinking", "thinking": "From another model.", **signature}
    client.history.append({"role": "assistant", "content": [thinking, build_text("Hi")]})
    assert (await client.send_message("Continue")).text == "Done."


@pytest.mark.parametrize(("model", "is_deferred"), [("claude-sonnet-4-6", False), ("claude-opus-5", True)])
async def test_tool_that_dsh_adds_later_is_available(gearbox, claude, model, is_deferred):
    client = await start_agent(gearbox, "messages", ANTHROPIC | {"model": model})
    client.headers |= {
        "user-agent": "deepseek-harness/0.2.1",
        "anthropic-beta": "mid-conversation-tool-changes-2026-07-01",
    }
    client.add_message("Hello")
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "search"}}
    client.history.append({"role": "system", "content": [addition]})
    body = client.body()
    body["tools"].append({"name": "search", "input_schema": {"type": "object"}, "defer_loading": True})
    async with client.post(json.dumps(body).encode()) as response:
        assert response.status == 200
    assert ("defer_loading" in claude.accepted[0].body["tools"][1]) == is_deferred


ALIASED = {"provider": None, "protocols": ["messages"], "model": "my-alias"}


@pytest.mark.parametrize(
    ("protocol", "is_marked"), [("chat", True), ("responses", True), ("messages", False)]
)
async def test_translation_to_generic_messages_server_is_marked(gearbox, provider, protocol, is_marked):
    await (await start_agent(gearbox, protocol, ALIASED)).send_message("Hello")
    assert ("cache_control" in provider.last_request.text) == is_marked


async def test_client_marker_is_kept_for_model_alias(gearbox, provider):
    await (await start_agent(gearbox, "chat", ALIASED)).send_message(build_text("Hello", HOUR_MARKER))
    assert provider.last_request.json["messages"][-1]["content"][-1]["cache_control"] == HOUR_MARKER


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("upstream", [ALIASED, *UPSTREAMS.values()])
async def test_model_option_selects_markers(gearbox, provider, protocol, upstream, is_enabled):
    client = await start_agent(gearbox, protocol, upstream, models={"*": {"cache_markers": is_enabled}})
    await client.send_message("Hello")
    assert ("cache_control" in provider.last_request.text) == is_enabled


@pytest.mark.parametrize(
    "message",
    [
        "upstream error, please try again",
        "A maximum of 4 blocks with cache_control may be provided. Found 5.",
        "thinking.cache_control: Extra inputs are not permitted",
    ],
)
async def test_rejection_after_accepted_markers_affects_one_request(gearbox, provider, protocol, message):
    client = await start_agent(gearbox, protocol, UPSTREAMS["messages-gateway"])
    await client.send_message("Hello")
    await gearbox.restart()
    provider.enqueue_replies(*[make_error_reply(400, message)] * (2 if "try again" in message else 1))
    assert (await client.send_message("Continue")).status == 200
    assert "cache_control" not in provider.last_request.text
    await client.send_message("Finish")
    assert "cache_control" in provider.last_request.text
