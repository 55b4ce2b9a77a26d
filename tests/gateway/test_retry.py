"""A request that the provider rejects is adjusted and retried before the client receives a byte."""

import time

import pytest

from proxy.gateway import retry
from proxy.providers.overrides import OVERRIDE_TTL_SECONDS
from tests.support.provider import assert_prefix_preserved, make_error_reply, send_stream
from tests.support.provider_errors import PROVIDER_ERRORS
from tests.support.replies import ScriptedCall, ScriptedReply, make_tool_call

GENERIC = {"upstream": {"provider": None}}
ALL_LEVELS = GENERIC | {
    "models": {"*": {"efforts": ["off", "minimal", "low", "medium", "high", "xhigh", "max"]}}
}
REQUEST_ERRORS = (
    "deepseek-effort",
    "deepseek-effort-422",
    "deepseek-off-with-effort",
    "gemini-unknown-field",
    "ollama-level",
)
"""These cases reject a value or a field from the client, so their overrides are not shared."""


def parametrize_causes(*causes):
    return pytest.mark.parametrize(
        "name", [name for name, case in PROVIDER_ERRORS.items() if case.expected.cause in causes]
    )


def reject_if(name, predicate):
    return lambda request: (
        make_error_reply(*PROVIDER_ERRORS[name][:2])(request) if predicate(request) else "Done."
    )


@parametrize_causes("effort")
async def test_rejected_effort_is_adjusted_and_stored(gearbox, provider, name):
    expected = PROVIDER_ERRORS[name].expected
    protocol = "messages" if expected.dialect else "chat"
    level = next(level for level in ("off", "xhigh", "minimal", "bogus") if level not in expected.levels)
    await gearbox.start(**GENERIC)
    provider.default = reject_if(name, lambda request: request.body == provider.requests[0].body)
    assert (
        await gearbox.create_client(protocol, effort="xhigh" if expected.dialect else level).send_message(
            "Hello"
        )
    ).text == "Done."
    if expected.levels and level != "bogus":
        assert provider.last_request.effort in expected.levels
    request_count = len(provider.requests)
    await gearbox.restart()
    await gearbox.create_client(
        protocol, effort="xhigh" if expected.dialect else level, session="s2"
    ).send_message("Hello")
    is_shared = name not in REQUEST_ERRORS
    assert len(provider.requests) == request_count + (1 if is_shared else 2)
    assert bool((await gearbox.get("health"))["lessons"]) == is_shared


@parametrize_causes("image")
async def test_rejected_image_becomes_text(gearbox, provider, name):
    provider.default = reject_if(name, lambda request: request.has_image)
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    assert (await (await gearbox.start(**GENERIC)).create_client("chat").send_message(image)).text == "Done."


@parametrize_causes("overflow", "other")
async def test_unrecoverable_error_reaches_client_unchanged(gearbox, provider, name):
    provider.default = reject_if(name, lambda request: True)
    reply = (
        await (await gearbox.start(gear={"default": "max"}))
        .create_client("chat", effort="high")
        .send_message("Hello")
    )
    assert (reply.status, reply.data, len(provider.requests)) == (*PROVIDER_ERRORS[name][:2], 1)


@parametrize_causes("overflow")
async def test_translated_overflow_has_dsh_wording(gearbox, provider, name):
    provider.default = reject_if(name, lambda request: True)
    reply = (
        await (await gearbox.start(upstream={"protocols": ["chat"]}))
        .create_client("messages")
        .send_message("Hello")
    )
    assert reply.status == 400
    assert "maximum context length" in reply.error
    assert reply.data.startswith(b'{"type":"error"')


@parametrize_causes("role", "surrogate", "reasoning", "output_limit")
async def test_rejected_client_content_is_adapted(gearbox, provider, name):
    client = (await gearbox.start(**GENERIC)).create_client("chat", system="")
    client.history.append({"role": "developer", "content": "Be brief \ud800"})
    client.fields["max_tokens"] = 10**7
    provider.enqueue_replies(ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"})]))
    await client.send_message("Hello")
    faults = {"role": b'"developer"', "surrogate": b"\\ud800", "output_limit": b"10000000"}
    fault = faults.get(PROVIDER_ERRORS[name].expected.cause)
    state_field = "thought_signature" if name == "gemini-signature" else "reasoning_content"
    provider.default = reject_if(
        name, lambda request: fault in request.body if fault else state_field not in request.text
    )
    assert (await client.send_tool_results("a.txt")).text == "Done."
    assert len(provider.requests) == 3


async def test_effort_falls_back_from_stage_to_client_to_none(gearbox, provider, protocol):
    provider.default = lambda request: (
        make_error_reply(400, "Unknown field reasoning_effort")(request) if request.effort else "Done."
    )
    client = (await gearbox.start(**ALL_LEVELS, gear={"default": "max"})).create_client(
        protocol, effort="high"
    )
    assert "effort" not in (await client.send_message("Hello")).applied
    await client.send_message("Again")
    assert [request.effort for request in provider.requests] == ["low", "high", None, None]
    assert [record["retries"] for record in await gearbox.get_records()] == [2, 0]


@parametrize_causes("invalid")
async def test_guessed_override_applies_to_one_session(gearbox, provider, name):
    provider.default = reject_if(name, lambda request: request.effort == "low")
    client = (await gearbox.start(gear={"default": "max"})).create_client("chat", effort="high")
    await client.send_message("Hello")
    await gearbox.restart()
    await client.send_message("Again")
    await gearbox.create_client("chat", effort="high", session="s2").send_message("Hello")
    assert [request.effort for request in provider.requests] == [
        "low",
        "low",
        "high",
        "high",
        "low",
        "low",
        "high",
    ]
    assert not (await gearbox.get("health"))["lessons"]


@pytest.mark.parametrize(("gear", "attempts"), [("off", 1), ("max", 3)])
async def test_failed_guess_stores_no_override(gearbox, provider, protocol, gear, attempts):
    client = (await gearbox.start(gear={"default": gear})).create_client(protocol, effort="high")
    provider.default = make_error_reply(400, "No.")
    assert (await client.send_message("Hello")).error == "No."
    assert len(provider.requests) == attempts
    provider.default = "Done."
    await client.send()
    assert provider.last_request.body == provider.requests[0].body


async def test_retry_count_is_limited(gearbox, provider):
    level_lists = ("low, high", "medium, max")
    provider.default = lambda request: make_error_reply(
        400, f"effort must be one of {level_lists[len(provider.requests) % 2]}"
    )(request)
    assert (
        await (await gearbox.start()).create_client("chat", effort="high").send_message("Hello")
    ).status == 400
    assert len(provider.requests) == retry.MAX_RETRIES + 1


async def test_rejected_internal_tool_is_removed(gearbox, provider, protocol):
    provider.default = lambda request: (
        make_error_reply(400, "This model does not support tools")(request) if request.tools else "Done."
    )
    client = (await gearbox.start(vision={"mode": "text-only", "reader": "default"})).create_client(
        protocol, tools={}
    )
    await client.send_message("Hello")
    await client.send_message("Again")
    assert [bool(request.tools) for request in provider.requests] == [True, False, False]


async def test_shared_override_change_affects_only_new_sessions(gearbox, provider, monkeypatch):
    await gearbox.start(**GENERIC, gear={"default": "max"})
    before, after = (
        gearbox.create_client("chat", effort="high"),
        gearbox.create_client("chat", effort="high", session="after"),
    )
    await before.send_message("Hello")
    provider.enqueue_replies(make_error_reply(400, "reasoning_effort must be one of low, high"))
    await gearbox.create_client("chat", effort="max", session="taught").send_message("Hello")
    provider.requests.clear()
    await before.send_message("Again")
    await after.send_message("Hello")
    later = time.time() + OVERRIDE_TTL_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    await after.send_message("Again")
    await gearbox.create_client("chat", effort="high", session="last").send_message("Hello")
    assert [request.effort for request in provider.requests] == ["high", "low", "low", "high"]
    assert_prefix_preserved(provider.requests[1:3])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            b'"max_tokens"',
            "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        ),
        (b'"stream_options"', "Unrecognized request argument supplied: stream_options"),
        (b'"reasoning_content"', "'messages.2': property 'reasoning_content' is unsupported"),
        (b"256000", "max_tokens must be at most 8192"),
        (b"256000", "max_tokens is too large"),
    ],
)
async def test_rejected_translated_field_is_removed(gearbox, provider, fault, message):
    provider.default = lambda request: (
        make_error_reply(400, message)(request)
        if fault in request.body
        else make_tool_call("bash", command="ls")
    )
    client = (await gearbox.start(upstream={"provider": None, "protocols": ["chat"]})).create_client(
        "messages", effort="high"
    )
    client.fields["max_tokens"] = 256000
    await client.send_message("Hello")
    for _ in range(2):
        assert (await client.send_tool_results("a.txt")).status == 200
    assert len(provider.requests) == 4
    assert provider.last_request.effort == "high"


async def test_only_unverifiable_thinking_is_removed(gearbox, provider, protocol):
    client = (await gearbox.start(**GENERIC)).create_client(protocol)
    provider.enqueue_replies(ScriptedReply("One.", thinking="FOREIGN"))
    await client.send_message("Hello")
    reject = make_error_reply(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    provider.default = lambda request: (
        reject(request) if "FOREIGN" in request.text else ScriptedReply("Two.", thinking="OWN")
    )
    await client.send_message("Again")
    await client.send_message("And again")
    assert len(provider.requests) == 4
    assert "One." in provider.last_request.text
    assert "OWN" in provider.last_request.text
    assert not (await gearbox.get("health"))["lessons"]


async def test_chat_tools_effort_override_affects_no_other_request(gearbox, provider):
    await gearbox.start(**GENERIC)
    provider.enqueue_replies(
        make_error_reply(
            400, "Function tools with reasoning_effort are not supported: set reasoning_effort to 'none'."
        )
    )
    for index, (protocol, tools) in enumerate(
        [("chat", {"bash": {}}), ("chat", {}), ("responses", {"bash": {}})]
    ):
        await gearbox.create_client(protocol, effort="high", tools=tools, session=f"s{index}").send_message(
            "Hello"
        )
    assert [request.effort for request in provider.requests] == ["high", "off", "high", "high"]


async def test_status_500_with_invalid_wording_is_retried(gearbox, provider):
    provider.enqueue_replies(*[make_error_reply(500, "Invalid request")] * 2)
    reply = (
        await (await gearbox.start(gear={"default": "max"}))
        .create_client("chat", effort="high")
        .send_message("Hello")
    )
    assert reply.text == "Done."
    assert provider.last_request.effort == "high"


async def test_overflow_in_status_200_has_dsh_wording(gearbox, provider, streamed):
    client = (await gearbox.start(upstream={"protocols": ["chat"]})).create_client(
        "messages", stream=streamed
    )
    body = b'{"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}'
    provider.enqueue_replies(
        (lambda request: send_stream(request, [b"data: %b\n\n" % body]))
        if streamed
        else make_error_reply(200, body)
    )
    client.add_message("Hello")
    async with client.post() as response:
        assert b"maximum context length" in await response.read()
