"""`x-gearbox-applied` and the record name every change, and `none` means identical."""

import asyncio
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gearbox import Gearbox
from tests.support.provider import PATHS, FakeProvider, make_error_reply
from tests.support.replies import ScriptedCall, ScriptedReply

GENERIC = {"provider": None}
SECTIONS = [{"name": "rules", "text": "Be brief."}]


@pytest.mark.parametrize(
    ("options", "fields", "expected"),
    [
        ({"upstream": {"model": "deepseek-v4-pro"}}, {}, {"model": "deepseek-v4-pro"}),
        ({"upstream": {"model": "modèle, a=b"}}, {}, {"model": "mod_le__a_b"}),
        ({"models": {"*": {"max_output": 100}}}, {"max_tokens": 200}, {"max-output": "100"}),
        ({}, {"dsh_session_log": {}}, {"dropped": "dsh-fields"}),
        ({"models": {"*": {"efforts": []}}}, {"reasoning_effort": "low"}, {"dropped": "effort"}),
        ({}, {"user": "\ud800"}, {"surrogates": "replaced"}),
        ({"vision": {"mode": "text-only", "reader": "default"}}, {}, {"tools": "understand_image"}),
    ],
)
async def test_field_change_is_named(gearbox, protocol, options, fields, expected):
    client = (await gearbox.start(**options)).create_client(protocol)
    client.fields |= fields
    assert (await client.send_message("Hello")).applied == expected
    assert (await gearbox.get_records())[-1]["applied"] == expected


async def test_translation_is_named(gearbox):
    client = (await gearbox.start(upstream={"protocols": ["chat"]})).create_client("messages")
    assert (await client.send_message("Hello")).applied == {"translated": "messages-to-chat"}


async def test_replaced_role_is_named_on_every_step(gearbox):
    client = (await gearbox.start()).create_client("chat", system="")
    client.history.append({"role": "developer", "content": "Be brief."})
    assert [(await client.send_message("Hello")).applied for _ in range(8)] == [{"role": "system"}] * 8


@pytest.mark.parametrize(
    ("message", "thinking", "expected"),
    [
        ("The reasoning_content must be passed back", "", "reasoning"),
        ("Invalid `signature` in `thinking` block", "Foreign", "hidden-thinking"),
    ],
)
async def test_learned_override_is_named_after_restart(gearbox, provider, message, thinking, expected):
    client = (await gearbox.start(upstream=GENERIC)).create_client("chat")
    provider.enqueue_replies(
        ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"})], thinking=thinking),
        make_error_reply(400, message),
    )
    await client.send_message("Hello")
    await client.send_tool_results("a.txt")
    await gearbox.restart()
    assert list((await client.send_message("Again")).applied) == [expected]


async def test_pins_of_disabled_intent_are_named(gearbox, protocol):
    client = (await gearbox.start(intent={"strategy": "direct"})).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.patch(strategy="off")
    assert (await client.send_message("Again")).applied == {"pinned": "intent"}


def draw_subset(**strategies):
    return st.fixed_dictionaries({}, optional=strategies)


configs = draw_subset(
    upstream=draw_subset(
        provider=st.sampled_from([None, "anthropic", "openai"]),
        model=st.sampled_from(["deepseek-flash", "claude-sonnet-4-6"]),
        protocols=st.sampled_from([list(PATHS), list(PATHS), ["chat"]]),
    ),
    sections=st.sampled_from([[], SECTIONS]),
    gear=st.sampled_from([{"default": "off"}, {"default": "max"}]),
    effort=st.sampled_from([{"max": "high"}, {"default": "high"}]),
    models=st.sampled_from([{"*": {"efforts": []}}, {"*": {"max_output": 5000}}]),
)
extra_fields = draw_subset(
    max_tokens=st.sampled_from([2000, 10**6]), dsh_session_log=st.just({}), user=st.sampled_from("a\ud800")
)
actions = st.sampled_from(
    ["Hello", "Text \ud800", "/gear fast\nGo on", "/gear off\nGo on", "RESET", "SYSTEM"]
)


async def run_conversation(directory, protocol, config, effort, fields, steps, is_compact):
    """Return the client's body, the upstream body and the header of each step."""
    provider, results = await FakeProvider().start(), []
    gearbox = Gearbox(directory, provider)
    try:
        client = (await gearbox.start(**config)).create_client(protocol, effort=effort)
        client.fields |= fields
        for step in steps:
            if step == "RESET":
                await gearbox.configure()
            if step == "SYSTEM":
                role = "system" if protocol == "messages" else "developer"
                client.history.append({"role": role, "content": "Be brief."})
            client.add_message(step)
            body = json.dumps(client.body(), separators=(",", ":") if is_compact else None).encode()
            async with client.post(body) as response:
                assert response.status == 200, await response.text()
                await response.read()
            results.append((body, provider.last_request.body, response.headers["x-gearbox-applied"]))
            client.history.append({"role": "assistant", "content": "Done."})
    finally:
        await gearbox.close()
        await provider.stop()
    return results


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(list(PATHS)),
    configs,
    st.sampled_from([None, "off", "high", "xhigh"]),
    extra_fields,
    st.lists(actions, min_size=1, max_size=4),
    st.booleans(),
)
def test_header_is_none_exactly_when_bytes_are_equal(protocol, config, effort, fields, steps, is_compact):
    with tempfile.TemporaryDirectory() as directory:
        arguments = Path(directory), protocol, config, effort, fields, steps, is_compact
        for client_body, upstream_body, header in asyncio.run(run_conversation(*arguments)):
            assert (header == "none") == (client_body == upstream_body), header
            assert "body=" not in header
