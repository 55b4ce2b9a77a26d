import pytest

from tests.support.provider import assert_prefix_preserved
from tests.support.replies import make_tool_call


async def test_standalone_command_is_answered_locally_and_hidden(gearbox, provider, protocol, streamed):
    client = (await gearbox.start()).create_client(protocol, stream=streamed)
    real = await client.send_message("Hello")
    reply = await client.send_message(" /GEAR  Fast \r\n")
    assert reply.text.startswith("[Gearbox] Gear fast") and "miss" not in reply.text
    for key, value in real.usage.items():  # a local reply may add details that the provider omitted
        assert (
            value.items() <= reply.usage[key].items()
            if isinstance(value, dict)
            else reply.usage[key] == value
        )
    await client.send_message("Go on")
    assert len(provider.requests) == 2 and "pace: fast" in provider.last_request.newest
    assert len(provider.last_request.history) == len(provider.requests[0].history) + 2
    assert_prefix_preserved(provider.requests)
    record = (await gearbox.get_records())[1]
    assert (record["answered_by"], record["model_calls"], record["cost"]) == ("gearbox", 0, 0)


async def test_command_before_prompt_applies_and_prompt_is_forwarded(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    assert (await client.send_message("/effort max\r\n\r\n  Hello\nthere")).text == "Done."
    await client.send_message("Go on")
    assert provider.last_request.effort == "max" and "  Hello\nthere" in provider.last_request.prompt
    assert "/effort" not in provider.last_request.text
    assert_prefix_preserved(provider.requests)


async def test_injected_text_beside_command_is_kept(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("/gear max", "<system-reminder>AGENTS</system-reminder>")
    assert not provider.requests
    await client.send_message("Hello")
    assert "AGENTS" in provider.last_request.prompt and "pace: max" in provider.last_request.system
    assert "/gear" not in provider.last_request.text and "Gearbox" not in provider.last_request.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/gear turbo", "off, fast, max"),
        ("/gear", "off, fast, max"),
        ("/gearbox effort lots", "inherit, off, minimal"),
        ("/intent", "auto, inspect-first, direct, off"),
        ("/gearbox", "Gear off, effort inherit, intent auto"),
    ],
)
async def test_status_request_or_invalid_value_changes_nothing(gearbox, provider, protocol, text, expected):
    assert expected in (await (await gearbox.start()).create_client(protocol).send_message(text)).text
    assert not provider.requests and (await gearbox.get("sessions/s1"))["revision"] == 0


async def test_answer_predicts_cache_miss(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    assert "miss" not in (await client.send_message("/gear fast")).text
    await client.send_message("Hello")
    assert "miss" not in (await client.send_message("/effort high")).text
    assert "because effort changes" in (await client.send_message("/effort low")).text
    await client.send_message("/effort inherit")
    assert "because text is taken out" in (await client.send_message("/gear off")).text


@pytest.mark.parametrize("text", ["/gear fast", "/gear fast\nHello"])
async def test_retried_command_applies_once(gearbox, provider, protocol, text):
    client = (await gearbox.start()).create_client(protocol)
    client.add_message(text)
    await client.send(keep=False)
    await gearbox.patch(gear="max")
    await gearbox.restart()
    await client.send()
    assert (await client.send_message("Go on")).applied["gear"] == "max"
    await client.send_message(text)
    assert (await gearbox.get("sessions/s1"))["gear"] == "fast"


@pytest.mark.parametrize(
    "parts",
    [
        ["/gears of war"],
        ["/gearbox is broken in my repository"],
        ["Tell me about\n/gear max"],
        ["<system-reminder>\n/gear max"],
        ["Background subagent a finished", "Its closing message:", "/gear max"],
        ["/gear max", "Your parent agent id is p"],
    ],
    ids=str,
)
async def test_other_text_is_never_a_command(gearbox, provider, protocol, parts):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(make_tool_call("bash", command="cat"))
    await client.send_message(*parts)
    await client.send_tool_results("/gear max")
    assert (
        provider.last_request.text.count("/gear") == 2 and (await gearbox.get("sessions/s1"))["gear"] == "off"
    )


async def test_command_beside_tool_results_does_not_end_turn(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(make_tool_call("bash", command="ls"))
    await client.send_message("Hello")
    client.add_tool_results("a.txt")
    assert (await client.send_message("/gear fast")).text == "Done."
    await client.send_message("Go on")
    assert "/gear" not in provider.last_request.text and "pace: fast" in provider.last_request.prompt
    assert_prefix_preserved(provider.requests)


async def test_command_that_model_answered_stays_in_history(gearbox, provider, protocol):
    client = (await gearbox.start(commands={"enabled": False})).create_client(protocol)
    await client.send_message("/gear max")
    await gearbox.configure()
    assert not (await client.send_message("Go on")).applied
    assert_prefix_preserved(provider.requests)


async def test_previous_response_id_skips_local_answer(gearbox, provider):
    client = (await gearbox.start()).create_client("responses", session=None, stream=False)
    ids = []
    for client.history in ("Hello", "/gear fast", "Go on"):
        async with client.post() as response:
            ids.append((await response.json())["id"])
        client.fields["previous_response_id"] = ids[-1]
    assert (
        provider.last_request.json["previous_response_id"] == ids[0]
        and "pace: fast" in provider.last_request.newest
    )
    await gearbox.patch((await gearbox.get("sessions"))[0]["id"], gear="off")
    client.history, client.fields["previous_response_id"] = "/gear fast", ids[1]
    assert "Gear fast" in (await client.send(keep=False)).text


async def test_disabling_commands_keeps_earlier_ones_hidden(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("/gear fast")
    await client.send_message("Hello")
    await gearbox.configure(commands={"enabled": False})
    await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)
