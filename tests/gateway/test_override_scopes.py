"""A learned override is shared only if it is a fact about the model."""

import base64
import json

import pytest

from tests.support.images import make_screenshot
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedReply

GENERIC = {"upstream": {"provider": None}}
WINDOW_ERROR = (
    "'max_tokens' is too large: {0}. This model's maximum context length is 32768 tokens and your request "
    "has 10694 input tokens ({0} > 32768 - 10694)."
)


def reject_if(predicate, message):
    return lambda request: make_error_reply(400, message)(request) if predicate(request) else "Done."


def has_image(request, image):
    return base64.b64encode(image) in request.body


async def get_shared_overrides(gearbox):
    return (await gearbox.get("health"))["lessons"]


@pytest.mark.parametrize("session", ["s1", "s2"])
@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "unlisted"])
async def test_invalid_budget_affects_only_its_request(gearbox, provider, session, model):
    provider.default = reject_if(
        lambda request: request.json["thinking"]["budget_tokens"] >= request.json["max_tokens"],
        "`max_tokens` must be greater than `thinking.budget_tokens`.",
    )
    await gearbox.start(upstream={"provider": "anthropic"})
    thinking = {"type": "enabled", "budget_tokens": 10000}
    client = gearbox.create_client("messages", model=model)
    client.fields |= {"max_tokens": 4000, "thinking": thinking}
    assert (await client.send_message("Hello")).status == 200
    assert provider.last_request.json["thinking"]["type"] == "enabled"
    await gearbox.restart()
    client.headers["x-gearbox-session"], client.fields["max_tokens"] = session, 16000
    await client.send_message("Again")
    assert provider.last_request.json["thinking"] == thinking
    assert not await get_shared_overrides(gearbox)


@pytest.mark.parametrize("session", ["s1", "s2"])
@pytest.mark.parametrize(
    ("max_tokens", "message"),
    [
        (30000, WINDOW_ERROR.format(30000)),
        (256000, WINDOW_ERROR.format(256000)),
        (30000, "max_tokens is too large"),
        (30000, "max_tokens must be at most 500, the tokens remaining after the prompt"),
        (30000, "max_tokens must be at most 4096 when stream is false"),
    ],
)
async def test_request_dependent_output_limit_spares_other_requests(
    gearbox, provider, protocol, session, max_tokens, message
):
    field = "max_output_tokens" if protocol == "responses" else "max_tokens"
    provider.default = reject_if(lambda request: request.json[field] == max_tokens, message)
    client = (await gearbox.start(**GENERIC)).create_client(protocol)
    client.fields[field] = max_tokens
    assert (await client.send_message("Hello")).status == 200
    client.headers["x-gearbox-session"], client.fields[field] = session, 20000
    await client.send_message("Again")
    assert provider.last_request.json[field] == 20000
    assert not await get_shared_overrides(gearbox)


async def test_limit_above_context_window_is_rejected_once_per_session(gearbox, provider):
    provider.default = reject_if(lambda request: b"256000" in request.body, WINDOW_ERROR.format(256000))
    client = (await gearbox.start(**GENERIC)).create_client("chat")
    client.fields["max_tokens"] = 256000
    await client.send_message("Hello")
    await client.send_message("Again")
    assert [request.json["max_tokens"] for request in provider.requests] == [256000, 8192, 8192]


async def test_model_output_limit_is_shared(gearbox, provider):
    provider.enqueue_replies(
        make_error_reply(400, "max_tokens: 256000 > 64000, which is the maximum allowed")
    )
    client = (await gearbox.start(**GENERIC)).create_client("chat")
    client.fields["max_tokens"] = 256000
    await client.send_message("Hello")
    assert (await get_shared_overrides(gearbox))[0]["max_output"] == 64000


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reasoning_effort": "bogus"}, "reasoning_effort must be one of low, medium, high"),
        ({"reasoning_effort": "high", "thinking": {"type": "enabled"}}, 'Unknown name "thinking"'),
        ({"reasoning_effort": "high"}, "reasoning_effort must be one of low, medium when n is above 1"),
        ({"reasoning_effort": "high", "thinking_budget": 10**9}, "thinking_budget is out of range"),
        ({"reasoning_effort": "high"}, "The reasoning_content must be passed back to the API."),
    ],
)
async def test_client_mistake_does_not_change_other_conversation(gearbox, provider, fields, message):
    client = (await gearbox.start(**GENERIC)).create_client("chat")
    client.fields |= fields
    provider.enqueue_replies(make_error_reply(400, message))
    assert (await client.send_message("Hello")).status == 200
    other_agent = gearbox.create_client("chat", effort="high", session="s2")
    other_agent.add_message("Hello")
    await other_agent.send(keep=False)
    assert provider.last_request.body == json.dumps(other_agent.body()).encode()
    assert not await get_shared_overrides(gearbox)


@pytest.mark.parametrize(
    ("message", "is_shared"),
    [("gemma3 does not support tools", True), ("tools.1.input_schema: JSON schema is invalid", False)],
)
async def test_only_missing_tool_support_is_shared(gearbox, provider, message, is_shared):
    provider.enqueue_replies(make_error_reply(400, message))
    await gearbox.start(vision={"mode": "text-only", "reader": "default"})
    assert (await gearbox.create_client("chat").send_message("Hello")).status == 200
    assert bool(await get_shared_overrides(gearbox)) == is_shared


@pytest.fixture
async def image_gearbox(gearbox, second_provider):
    """The reader is the `other` provider, so that no OCR process starts."""
    second_provider.default = ScriptedReply("A caption")
    routes = {"reader": {"upstream": {"url": second_provider.url}}}
    return await gearbox.start(routes, **GENERIC, vision={"reader": "reader"})


@pytest.mark.parametrize(
    "message",
    ["Could not process image", "Request contains an invalid argument.", "Model does not support image/bmp"],
)
async def test_only_corrupt_image_is_replaced(image_gearbox, provider, protocol, message):
    corrupt, first, second = (
        make_screenshot("Corrupt")[:60],
        make_screenshot("First"),
        make_screenshot("Second"),
    )
    provider.default = reject_if(lambda request: has_image(request, corrupt), message)
    client = image_gearbox.create_client(protocol)
    assert (await client.send_message("Look", corrupt, first)).status == 200
    accepted_history = provider.last_request.history
    await image_gearbox.restart()
    await client.send_message("And this", second)
    assert len(provider.requests) == (3 if "image" in message else 4)
    assert provider.last_request.history[: len(accepted_history)] == accepted_history
    assert has_image(provider.last_request, first)
    assert has_image(provider.last_request, second)
    assert not await get_shared_overrides(image_gearbox)


@pytest.mark.parametrize("rejected_index", range(3))
async def test_well_formed_rejected_image_is_found_by_elimination(image_gearbox, provider, rejected_index):
    images = [make_screenshot(str(index)) for index in range(3)]
    provider.default = reject_if(lambda request: has_image(request, images[rejected_index]), "Invalid image")
    await image_gearbox.create_client("chat").send_message("Look", *images)
    actual = [has_image(provider.last_request, image) for image in images]
    assert actual == [index != rejected_index for index in range(3)]


async def test_corrupt_image_to_listed_model_keeps_effort(gearbox, provider, protocol):
    provider.default = reject_if(lambda request: request.has_image, "Could not process image")
    await (
        (await gearbox.start(gear={"default": "max"}))
        .create_client(protocol, effort="high")
        .send_message("Look", b"corrupt")
    )
    assert not provider.last_request.has_image
    assert provider.last_request.effort == "low"


@pytest.mark.parametrize(
    "message",
    [
        "'reasoning_effort' does not support 'minimal' with web_search. Supported values are: 'low', 'high'.",
        "max_tokens must be at most 4096 with logprobs enabled",
        "max_tokens: 30000 > 4096, which is the maximum allowed for your tier",
    ],
)
async def test_conditional_error_does_not_reach_other_conversation(gearbox, provider, message):
    await gearbox.start(**GENERIC)
    provider.enqueue_replies(make_error_reply(400, message))
    for session in ("s1", "s2"):
        client = gearbox.create_client("chat", effort="minimal", session=session)
        client.fields["max_tokens"] = 30000
        client.add_message("Hello")
        assert (await client.send(keep=False)).status == 200
    assert provider.last_request.body == json.dumps(client.body()).encode()
    assert not await get_shared_overrides(gearbox)
