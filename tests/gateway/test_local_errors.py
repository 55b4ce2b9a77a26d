"""A stage's rejection is final, and a side call does not change its session."""

from policies.gears import Gears
from tests.support.provider import make_error_reply

UNEXPLAINED_ERROR = "upstream error, please try again"


async def test_rejection_causes_no_fallback_or_cooldown(gearbox, provider, protocol, monkeypatch):
    routes = []

    async def reject(self, exchange, forward):
        routes.append(exchange.target.route.name)
        return exchange.reject(429, "Over budget")

    monkeypatch.setattr(Gears, "__call__", reject)
    client = (await gearbox.start({"spare": {}}, fallback=["spare"])).create_client(protocol)
    assert (await client.send_message("Hello")).status == 429
    assert routes == ["default"]
    assert not provider.requests
    assert not gearbox.services.router.is_in_cooldown("default")
    (record,) = await gearbox.get_records()
    assert (record["outcome"], record["error"]) == ("failed", "A stage rejected the request")


async def test_side_call_stores_no_override(gearbox, provider, protocol):
    await gearbox.start(effort={"default": "low"})
    client = gearbox.create_client(protocol)
    await client.send_message("one")
    provider.enqueue_replies(*[make_error_reply(400, UNEXPLAINED_ERROR)] * 2)
    side_client = gearbox.create_client(protocol, tools={}, system="Classify.")
    assert (await side_client.send_message("question")).status == 200
    assert provider.last_request.effort != "low"
    await client.send_message("two")
    assert provider.last_request.effort == "low"


async def test_side_call_fallback_does_not_move_session(gearbox, provider, protocol):
    await gearbox.start({"spare": {"upstream": {"model": "spare-model"}}}, fallback=["spare"])
    client = gearbox.create_client(protocol)
    await client.send_message("one")
    provider.enqueue_replies(make_error_reply(503, "down"))
    await gearbox.create_client(protocol, tools={}, system="Classify.").send_message("question")
    await client.send_message("two")
    routes = [record["route"] for record in await gearbox.get_records()]
    assert routes == ["default", "spare", "default"]
