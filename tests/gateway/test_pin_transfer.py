import pytest

from policies.gears import Gears
from tests.support.provider import assert_prefix_preserved

SECTIONS = [{"name": "rules", "text": "Answer in English."}]
MATCHED = {"match": ["deepseek-*"], "sections": SECTIONS}


@pytest.mark.parametrize("session", ["s1", None])
async def test_pins_survive_match_edits_and_renames(gearbox, provider, protocol, session):
    client = (await gearbox.start(sections=SECTIONS)).create_client(protocol, session=session)
    await client.send_message("Hello")
    for routes in ({"first": MATCHED}, {"second": MATCHED}, {}):
        await gearbox.configure(routes, sections=SECTIONS)
        await client.send_message("Go on")
        await gearbox.restart()
        await client.send_message("Go on")
    assert_prefix_preserved(provider.requests)
    assert provider.last_request.text.count("Answer in English.") == 1


async def test_pins_do_not_reach_another_upstream(gearbox, second_provider, protocol):
    client = (await gearbox.start(sections=SECTIONS)).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.configure({"moved": {"match": ["deepseek-*"], "upstream": {"url": second_provider.url}}})
    await client.send_message("Go on")
    assert "Answer in English." not in second_provider.last_request.text


async def test_target_bound_pin_survives_rename(gearbox, provider, protocol, monkeypatch):
    async def instruct_once(self, exchange, forward):
        if exchange.view.opening:
            exchange.instruct("bound", "BOUND", only_here=True)
        return await forward()

    monkeypatch.setattr(Gears, "__call__", instruct_once)
    client = (await gearbox.start({"first": MATCHED})).create_client(protocol)
    await client.send_message("Hello")
    await gearbox.configure({"second": MATCHED})
    await client.send_message("Go on")
    assert provider.last_request.system.count("BOUND") == 1
    assert_prefix_preserved(provider.requests)
