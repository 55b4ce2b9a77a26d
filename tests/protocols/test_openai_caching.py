"""What a translation sends so that a provider with automatic prefix caching can use its cache."""

import json

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from tests.compatibility import sample_files
from tests.compatibility.capture import send_request, start_gearbox
from tests.support.provider import assert_prefix_preserved, make_error_reply

SDK_TYPES = {"chat": CompletionCreateParamsBase, "responses": ResponseCreateParamsBase}
HINTS = {
    "prompt_cache_key": "project-7",
    "prompt_cache_retention": "24h",
    "prompt_cache_options": {"ttl": "30m"},
    "service_tier": "flex",
    "safety_identifier": "user-hash",
}
OPENAI_PAIRS = [("chat", "responses"), ("responses", "chat")]
TRANSLATED_PAIRS = [*OPENAI_PAIRS, ("messages", "chat"), ("messages", "responses")]
BILLING_LINE = "x-anthropic-billing-header: cc_version=2.1.359.a1f; cc_entrypoint=cli;"


async def create_agent(gearbox, protocol, upstream_protocol, provider_name="openai", **options):
    await gearbox.start(upstream={"provider": provider_name, "protocols": [upstream_protocol]})
    return gearbox.create_client(protocol, **options)


def validate_with_sdk(request):
    """Raises unless the SDK's type declares each top-level field and accepts its value."""
    sdk_type = SDK_TYPES[request.protocol]
    assert request.json.keys() - {"stream"} <= sdk_type.__annotations__.keys()
    TypeAdapter(sdk_type).validate_python(request.json)


def build_text_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(("client", "upstream"), OPENAI_PAIRS)
async def test_hints_are_carried_between_openai_protocols(gearbox, provider, client, upstream, streamed):
    agent = await create_agent(gearbox, client, upstream, stream=streamed)
    agent.fields |= HINTS
    reply = await agent.send_message("Hello")
    assert {name: provider.last_request.json.get(name) for name in HINTS} == HINTS
    assert "cache-key" not in reply.applied
    validate_with_sdk(provider.last_request)


async def test_hint_values_of_one_protocol_are_adapted(gearbox, provider):
    client = await create_agent(gearbox, "responses", "chat")
    client.fields |= {"service_tier": "ultrafast", "prompt_cache_options": {"mode": "explicit"}}
    await client.send_message("Hello")
    assert provider.last_request.json["service_tier"] == "fast"
    assert "prompt_cache_options" not in provider.last_request.json
    validate_with_sdk(provider.last_request)


async def test_anthropic_service_tier_is_not_carried(gearbox, provider):
    client = await create_agent(gearbox, "messages", "responses")
    client.fields["service_tier"] = "standard_only"
    await client.send_message("Hello")
    assert "service_tier" not in provider.last_request.json


@pytest.mark.parametrize(
    ("provider_name", "upstream", "expected_names"),
    [
        ("gemini", "chat", set()),
        ("deepseek", "chat", set()),
        (None, "chat", set()),
        ("openai", "messages", set()),
        ("kimi", "chat", {"prompt_cache_key"}),
    ],
)
@pytest.mark.parametrize("hints", [HINTS, {}])
async def test_provider_gets_only_accepted_hints(
    gearbox, provider, provider_name, upstream, expected_names, hints
):
    client = await create_agent(gearbox, "responses", upstream, provider_name)
    client.fields |= hints
    await client.send_message("Hello")
    assert provider.last_request.json.keys() & HINTS.keys() == expected_names


@pytest.mark.parametrize("session", ["private-id" * 20, None], ids=["id", "no-id"])
@pytest.mark.parametrize(("client", "upstream"), TRANSLATED_PAIRS)
async def test_cache_key_is_constant_within_session_only(gearbox, provider, client, upstream, session):
    agent = await create_agent(gearbox, client, upstream, session=session)
    reply = await agent.send_message("Hello")
    await gearbox.create_client(client, session=session and "second").send_message("Good morning")
    await gearbox.restart()
    await agent.send_message("Continue")
    first_key, other_key, last_key = (request.json["prompt_cache_key"] for request in provider.requests)
    assert first_key == last_key
    assert first_key != other_key
    assert len(first_key) <= 64
    assert "private-id" not in first_key
    assert reply.applied["cache-key"] == "session"
    validate_with_sdk(provider.last_request)


@pytest.mark.parametrize(("client", "upstream"), TRANSLATED_PAIRS)
async def test_branch_inherits_cache_key(gearbox, provider, client, upstream):
    agent = await create_agent(gearbox, client, upstream, session=None)
    await agent.send_message("Hello")
    shared_history = list(agent.history)
    for prompt in ("First branch", "Second branch", "Third branch"):
        agent.history = list(shared_history)
        await agent.send_message(prompt)
        await gearbox.restart()
    assert len(await gearbox.get("sessions")) == 3
    assert len({request.json["prompt_cache_key"] for request in provider.requests}) == 1


@pytest.mark.parametrize("upstream", ["chat", "responses"])
@pytest.mark.parametrize(
    "message",
    [
        "property 'prompt_cache_key' is unsupported",
        'Invalid JSON payload received. Unknown name "prompt_cache_key": Cannot find field.',
        "Unrecognized request argument supplied: prompt_cache_key",
        "body.prompt_cache_key: Extra inputs are not permitted",
        "Bad request",
    ],
)
async def test_rejected_cache_key_is_not_sent_again(gearbox, provider, upstream, message):
    client = await create_agent(gearbox, "messages", upstream, effort="high")
    provider.default = lambda request: (
        make_error_reply(400, message)(request) if "prompt_cache_key" in request.json else "OK"
    )
    await client.send_message("Hello")
    await gearbox.restart()
    await client.send_message("Continue")
    expected = [True] * (2 if message == "Bad request" else 1) + [False, False]
    assert ["prompt_cache_key" in request.json for request in provider.requests] == expected
    assert provider.last_request.effort == "high"
    assert len((await gearbox.get("health"))["lessons"]) == (message != "Bad request")


async def test_rejected_hint_value_reaches_client(gearbox, provider):
    client = await create_agent(gearbox, "chat", "responses")
    client.fields["service_tier"] = "flex"
    message = "Unsupported value: 'service_tier' does not support 'flex' with this model."
    provider.default = lambda request: (
        make_error_reply(400, message)(request) if "service_tier" in request.json else "OK"
    )
    assert (await client.send_message("Hello")).error == message


async def test_rejected_developer_role_becomes_system(gearbox, provider):
    client = await create_agent(gearbox, "messages", "responses", None)
    provider.enqueue_replies(make_error_reply(400, "Unexpected message role."))
    await client.send_message("Hello")
    await client.send_message("Continue")
    assert [request.history[0]["role"] for request in provider.requests] == ["developer", "system", "system"]


@pytest.mark.parametrize("client", ["chat", "responses"])
async def test_untranslated_request_gets_no_cache_key(gearbox, provider, client):
    agent = await create_agent(gearbox, client, client)
    await agent.send_message("Hello")
    assert "prompt_cache_key" not in provider.last_request.json


@pytest.mark.parametrize("client", ["messages", "chat"])
@pytest.mark.parametrize(("provider_name", "role"), [("openai", "developer"), ("deepseek", "system")])
async def test_system_prompt_leads_responses_input(gearbox, provider, client, provider_name, role):
    agent = await create_agent(gearbox, client, "responses", provider_name)
    await agent.send_message("Hello")
    await gearbox.restart()
    await agent.send_message("Continue")
    expected = {"type": "message", "role": role, "content": [{"type": "input_text", "text": agent.system}]}
    assert [request.history[0] for request in provider.requests] == [expected, expected]
    assert "instructions" not in provider.last_request.json
    assert_prefix_preserved(provider.requests)


async def test_layout_is_constant_after_fallback_to_translated_route(gearbox, provider):
    routes = {"backup": {"upstream": {"provider": "openai", "protocols": ["responses"]}}}
    client = (await gearbox.start(routes, fallback=["backup"])).create_client("chat")
    await client.send_message("Hello")
    provider.enqueue_replies(make_error_reply(503, "Busy"))
    await client.send_message("Continue")
    assert provider.last_request.history[0]["role"] == "developer"


@pytest.mark.parametrize("upstream", ["chat", "responses"])
@pytest.mark.parametrize(
    "system",
    [
        build_text_blocks(BILLING_LINE, "Be exact."),
        build_text_blocks("Be exact.", BILLING_LINE),
        build_text_blocks(f"{BILLING_LINE}\r\nBe exact."),
        f"{BILLING_LINE}\n\nBe exact.",
    ],
    ids=["first-block", "later-block", "shared-block", "string"],
)
async def test_billing_header_is_removed_and_reported(gearbox, provider, upstream, system):
    reply = await (await create_agent(gearbox, "messages", upstream, system=system)).send_message("Hello")
    assert provider.last_request.system == "Be exact."
    assert reply.applied["billing-header"] == "removed"


async def test_quoted_billing_header_is_kept(gearbox, provider):
    system = f'Explain the line "{BILLING_LINE}" to the user.'
    reply = await (await create_agent(gearbox, "messages", "chat", system=system, tools={})).send_message(
        BILLING_LINE
    )
    assert [message["content"] for message in provider.last_request.history] == [system, BILLING_LINE]
    assert "billing-header" not in reply.applied


async def test_untranslated_billing_header_is_kept(gearbox, provider):
    system = build_text_blocks(BILLING_LINE, "Be exact.")
    await (await create_agent(gearbox, "messages", "messages", "deepseek", system=system)).send_message(
        "Hello"
    )
    assert provider.last_request.json["system"] == system


@pytest.mark.parametrize(("suffix", "is_preserved"), [("", True), (" cch=71fea;", False)])
async def test_format_1_conversation_keeps_only_constant_billing_header(
    gearbox, provider, suffix, is_preserved
):
    conversations = json.loads(
        sample_files.read_sample(sample_files.FORMAT_1_DIRECTORY / "conversations.json")
    )
    request = conversations["messages-to-openai"]["request"]
    system = build_text_blocks(BILLING_LINE + suffix, "Be exact.")
    request["body"] = json.dumps(json.loads(request["body"]) | {"system": system})
    gearbox.data_dir.mkdir()
    sample_files.restore_store(gearbox)
    await start_gearbox(gearbox)
    await send_request(gearbox, request)
    assert (BILLING_LINE in provider.last_request.json["instructions"]) == is_preserved
