"""Which texts are commands, and which answers are Gearbox's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.messages.chat_commands import has_answer_syntax
from tests.support.provider import assert_prefix_preserved
from tests.support.replies import ScriptedCall, ScriptedReply

STATUS = "[Gearbox] Gear fast, effort inherit, intent auto."
ATTACHMENT = "/effort off\nsecond line\n"


@pytest.mark.parametrize(
    "text",
    [
        "/gear is the route that 404s, why?",
        "/gear 404s?",
        "/gear fast is broken\nHere is the log",
        "/intent 这个路由为什么报错",
        "/gearbox crashes\nTraceback",
        "/effort estimation\nHow do I size a sprint?",
        "/effort\nHow do I size a sprint?",
        "    /effort off\n    is my log",
        "\n\t/effort off",
        "/strategy direct",
        "/gearbox is broken",
    ],
)
async def test_sentence_after_command_name_is_forwarded(gearbox, provider, protocol, text):
    client = (await gearbox.start()).create_client(protocol, tools={})
    await client.send_message(text)
    assert provider.last_request.history[-1] == client.history[0]


@pytest.mark.parametrize(
    "messages",
    [
        [["Explain this file", ATTACHMENT]],
        [[ATTACHMENT, "Explain this file"]],
        [["Explain this file", "/effort off"]],
        [["/effort off\n", "Explain this file"]],
        [["Explain this file"], [ATTACHMENT]],
        [[ATTACHMENT], ["Explain this file"]],
    ],
    ids=str,
)
async def test_attachment_is_not_a_command(gearbox, provider, protocol, messages):
    client = (await gearbox.start()).create_client(protocol, tools={}, effort="high")
    for parts in messages:
        client.add_message(*parts)
    await client.send()
    assert not (await client.send_message("Go on")).applied
    assert "/effort off" in provider.last_request.text


@pytest.mark.parametrize(
    ("user_agent", "parts"),
    [
        ("claude-cli/2.1", ["A prompt whose request failed", "/gear fast\nTry again"]),
        ("deepseek-harness/0.2", ["A prompt whose request failed", "/gear fast"]),
        ("opencode/1.19", ["<path>/a</path>\n<type>file</type>\n<content>", "/gear fast\nExplain"]),
    ],
)
async def test_command_after_other_text_of_known_client_applies(gearbox, user_agent, parts):
    await (
        (await gearbox.start())
        .create_client("messages", headers={"user-agent": user_agent})
        .send_message(*parts)
    )
    assert (await gearbox.get("sessions/s1"))["gear"] == "fast"


async def test_command_that_dsh_log_identifies_stays_hidden(gearbox, provider):
    client = (await gearbox.start()).create_client("messages", headers={"user-agent": "deepseek-harness/0.2"})
    prompt = "/gear fast\nTry again"
    event = {"type": "user/message", "data": {"source": {"kind": "user"}, "content": prompt}}
    client.fields["dsh_session_log"] = {"events": [event]}
    await client.send_message("A prompt whose request failed", prompt)
    await gearbox.restart()
    client.fields["dsh_session_log"] = {"events": []}
    await client.send_message("Go on")
    assert "/gear" not in provider.last_request.text
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("session", ["s1", None])
@pytest.mark.parametrize(
    ("prompt", "answer"),
    [("Hello", "[Gearbox] is a proxy."), ("Repeat the status", STATUS), ("/gear fast\nHello", STATUS)],
)
async def test_model_answer_with_prefix_is_kept(
    gearbox, provider, protocol, enabled, session, prompt, answer
):
    client = (await gearbox.start(commands={"enabled": enabled})).create_client(protocol, session=session)
    provider.enqueue_replies(ScriptedReply(answer))
    await client.send_message(prompt)
    await client.send_message("Go on")
    assert answer in provider.last_request.text
    assert len(await gearbox.get("sessions")) == 1


async def test_model_answer_to_disabled_command_is_kept(gearbox, provider, protocol):
    client = (await gearbox.start(commands={"enabled": False})).create_client(protocol)
    provider.enqueue_replies(ScriptedReply(STATUS))
    await client.send_message("/gear fast")
    await gearbox.restart()
    assert not (await client.send_message("Go on")).applied
    assert STATUS in provider.last_request.text


async def test_answer_with_tool_call_is_kept(gearbox, provider, protocol):
    client = (await gearbox.start(commands={"enabled": False})).create_client(protocol, session=None)
    provider.enqueue_replies(ScriptedReply(STATUS, calls=[ScriptedCall("bash", {"command": "ls"}, "call_1")]))
    await client.send_message("/gear fast")
    client.headers["x-gearbox-session"] = "unseen"
    await client.send_tool_results("a.txt")
    assert STATUS in provider.last_request.text


@pytest.mark.parametrize(
    "command", ["/gear fast", "/gearbox gear turbo", "/gearbox intent off", "/effort low", "/gearbox"]
)
async def test_local_answer_is_removed_without_stored_state(gearbox, provider, protocol, streamed, command):
    client = (await gearbox.start()).create_client(protocol, stream=streamed, effort="high")
    await client.send_message("Hello")
    await client.send_message(command)
    client.headers["x-gearbox-session"] = "unseen"
    await client.send_message("Go on")
    assert "[Gearbox]" not in provider.last_request.text
    assert command.split()[0] not in provider.last_request.text


async def test_released_answer_to_sentence_stays_hidden(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    client.add_message("/gear is the route that 404s, why?")
    answer = (
        "[Gearbox] /gear takes one of: off, fast, max. Nothing was changed.\n\n"
        "Gear off, effort inherit, intent auto."
    )
    client.history.append({"role": "assistant", "content": answer})
    await client.send_message("Hello")
    assert "/gear" not in provider.last_request.text


async def test_released_answer_to_invalid_value_before_prompt_stays_hidden(gearbox, provider):
    client = (await gearbox.start()).create_client("chat")
    client.add_message("/gear turbo\nHello")
    answer = (
        "[Gearbox] /gear takes one of: off, fast, max. Nothing was changed.\n\n"
        "The rest of your message has not been sent yet. It goes with your next one.\n\n"
        "Gear off, effort inherit, intent auto."
    )
    client.history.append({"role": "assistant", "content": answer})
    await client.send_message("Go on")
    assert "/gear" not in provider.last_request.text


@pytest.mark.parametrize("text", [" /gear fast\nHello", "\n/gear fast", "/gearbox gear fast\nHello"])
async def test_command_applies(gearbox, protocol, text):
    await (await gearbox.start()).create_client(protocol).send_message(text)
    assert (await gearbox.get("sessions/s1"))["gear"] == "fast"


@settings(derandomize=True)
@given(st.text().filter(str.strip))
def test_status_with_other_text_is_not_a_local_answer(text):
    assert not has_answer_syntax(f"{STATUS} {text}")
