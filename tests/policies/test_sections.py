import pytest

from tests.support.provider import assert_prefix_preserved


def make_sections(text):
    return [{"name": "rules", "text": text}]


async def test_sections_and_gear_are_sorted_by_order(gearbox, provider, protocol, tmp_path):
    (tmp_path / "last.md").write_bytes("\ufeffLAST\r\nLINE\r\n".encode())
    sections = [
        {"name": "z", "order": 900, "file": "last.md"},
        *make_sections("FIRST"),
        {"name": "a", "text": "SECOND"},
    ]
    await gearbox.start(sections=sections, gear={"default": "fast", "fast": {"text": "GEAR"}})
    reply = await gearbox.create_client(protocol).send_message("Hello")
    assert provider.last_request.system == "You are a coding agent.\n\nFIRST\n\nSECOND\n\nGEAR\n\nLAST\nLINE"
    assert reply.applied == {"sections": "3", "gear": "fast"}


async def test_config_change_affects_only_new_conversations(gearbox, provider, protocol):
    client = (await gearbox.start(sections=make_sections("OLD"))).create_client(protocol)
    await client.send_message("Hello")
    for sections in (make_sections("NEW"), [], [{"name": "added", "text": "NEW"}]):
        await gearbox.configure(sections=sections)
        await gearbox.restart()
        await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)
    assert "NEW" not in provider.last_request.text
    await gearbox.create_client(protocol, session="s2").send_message("Hello")
    assert provider.last_request.system.endswith("agent.\n\nNEW")


async def test_repeated_first_request_without_session_id_starts_new_conversation(gearbox, provider, protocol):
    await gearbox.start(sections=make_sections("OLD"))
    await gearbox.create_client(protocol, session=None).send_message("Hello")
    await gearbox.configure(sections=make_sections("NEW"))
    await gearbox.create_client(protocol, session=None).send_message("Hello")
    assert provider.last_request.system.endswith("agent.\n\nNEW")


async def test_unknown_conversation_gets_sections_at_newest_message(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.configure(sections=make_sections("RULES"))
    client.headers["x-gearbox-session"] = "unseen"
    await client.send_message("Go on")
    assert "RULES" in provider.last_request.newest
    await client.send_message("And on")
    assert_prefix_preserved(provider.requests)


async def test_sections_do_not_carry_over_to_other_route(gearbox, provider, protocol):
    client = (
        await gearbox.start({"b": {"sections": make_sections("THERE")}}, sections=make_sections("HERE!"))
    ).create_client(protocol)
    for client.base in ("", "/r/b", ""):
        await client.send_message("Hello")
    assert [("HERE!" in request.text, "THERE" in request.text) for request in provider.requests] == [
        (1, 0),
        (0, 1),
        (1, 0),
    ]
    assert_prefix_preserved(provider.requests[::2])


async def test_replacement_system_prompt_in_history_gets_sections(gearbox, provider):
    client = (await gearbox.start(sections=make_sections("RULES"))).create_client("messages")
    await client.send_message("Hello")
    client.add_message("Plan it")
    client.history.append({"role": "system", "content": "You are a coding agent. Plan only."})
    client.headers["x-deepseek-harness-session-id"] = "s1"
    await client.send()
    assert provider.last_request.history[-1]["content"].endswith("Plan only.\n\nRULES")
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize("prompt", [[], [{"role": "developer", "content": "Be brief."}]])
async def test_leading_tools_item_is_not_treated_as_system_prompt(gearbox, provider, prompt):
    await gearbox.start(upstream={"provider": None}, sections=make_sections("RULES"))
    client = gearbox.create_client("responses", system="", tools={})
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "bash"}]}
    client.history = [tools, *prompt]
    assert (await client.send_message("Fix the crash in the parser")).applied["intent"] == "inspect-first"
    assert provider.last_request.history[0] == tools
    assert provider.last_request.text.count("RULES") == 1
