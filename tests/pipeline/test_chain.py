"""A turn never fails because of a stage."""

import pytest

from policies.gears import Gears
from tests.support.provider import assert_prefix_preserved, make_error_reply


@pytest.mark.parametrize("when", ["before", "after", "no reply"])
async def test_failing_stage_is_skipped_and_reported(gearbox, provider, protocol, monkeypatch, when):
    async def raise_error(self, exchange, forward):
        if when == "after":
            await forward()
        exchange.instruct("half", "HALF DONE")
        exchange.suggested_effort = "low"
        if when != "no reply":
            raise RuntimeError("PRIVATE")

    with monkeypatch.context() as patch:
        patch.setattr(Gears, "__call__", raise_error)
        client = (await gearbox.start(sections=[{"name": "rules", "text": "RULES"}])).create_client(protocol)
        assert (await client.send_message("Hello")).text == "Done."
    assert len(provider.requests) == 1
    assert provider.last_request.system.endswith("RULES")
    assert not provider.last_request.effort
    health, (record,) = await gearbox.get("health"), await gearbox.get_records()
    assert health["status"] == "degraded"
    assert "Error at" in record["aside"]["gear"]
    assert "PRIVATE" not in f"{health} {record}"
    await client.send_message("Again")
    assert (await gearbox.get("health"))["status"] == "ok"


async def test_pins_are_replayed_after_stage_failure(gearbox, provider, protocol, monkeypatch):
    client = (await gearbox.start(gear={"default": "fast"})).create_client(protocol)
    await client.send_message("Hello")
    monkeypatch.setattr(Gears, "__call__", None)
    await client.send_message("Again")
    assert_prefix_preserved(provider.requests)


async def test_second_forward_is_a_retry(gearbox, provider, protocol, monkeypatch):
    async def retry_once(self, exchange, forward):
        reply = await forward()
        return reply if reply.ok else await forward()

    monkeypatch.setattr(Gears, "__call__", retry_once)
    provider.enqueue_replies(make_error_reply(503, "down"))
    client = (await gearbox.start()).create_client(protocol)
    assert (await client.send_message("/intent direct\nHello")).text == "Done."
    assert provider.requests[0].body == provider.last_request.body
