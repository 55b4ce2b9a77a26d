"""The state and the settings of a third-party stage, through the server."""

import asyncio

import pytest

from policies.sections import Sections
from proxy.pipeline.stage import Setting
from tests.support.provider import assert_prefix_preserved

INITIAL = {"a": [1], "b": [2]}
OPERATIONS = {
    "del": lambda state: state.__delitem__("a"),
    "pop": lambda state: state.pop("a"),
    "update": lambda state: state.update(a=[3], c=[4]),
    "setdefault": lambda state: state.setdefault("c", []).append(3),
    "clear": lambda state: state.clear(),
    "mutate and assign": lambda state: state.update(a=state["a"].__iadd__([3])),
    "mutate": lambda state: state["a"].append(3),
}


@pytest.fixture
def install_stage(monkeypatch):
    """Replaces the body of a stage that is inactive by default."""
    return lambda call: monkeypatch.setattr(Sections, "__call__", lambda self, *arguments: call(*arguments))


async def get_shelf(gearbox):
    return (await gearbox.services.sessions.get_session("s1")).shelf("lists", list[int])


async def start_with_state(gearbox):
    client = (await gearbox.start()).create_client("chat")
    (await get_shelf(gearbox)).update(a=[1], b=[2])
    await client.send_message("Hello")
    return client


@pytest.mark.parametrize("timing", ["before forward", "after forward"])
@pytest.mark.parametrize("operation", OPERATIONS)
async def test_write_survives_restart(gearbox, install_stage, operation, timing):
    async def stage(exchange, forward):
        reply = await forward() if timing == "after forward" else None
        OPERATIONS[operation](exchange.session.shelf("lists", list[int]))
        return reply or await forward()

    client, expected = await start_with_state(gearbox), {"a": [1], "b": [2]}
    OPERATIONS[operation](expected)
    install_stage(stage)
    await client.send_message("Go on")
    await gearbox.restart()
    assert await get_shelf(gearbox) == expected


@pytest.mark.parametrize("cause", ["error before forward", "error after forward", "dry run"])
@pytest.mark.parametrize("operation", OPERATIONS)
async def test_write_is_rolled_back(gearbox, install_stage, operation, cause):
    async def stage(exchange, forward):
        OPERATIONS[operation](exchange.session.shelf("lists", list[int]))
        if cause == "dry run":
            return await forward()
        if cause == "error after forward":
            await forward()
        raise RuntimeError

    client = await start_with_state(gearbox)
    install_stage(stage)
    await client.send_message("/gear fast" if cause == "dry run" else "Go on")
    assert await get_shelf(gearbox) == INITIAL
    await gearbox.restart()
    assert await get_shelf(gearbox) == INITIAL


async def test_rollback_keeps_writes_of_concurrent_request(gearbox, install_stage):
    has_written, may_fail = asyncio.Event(), asyncio.Event()

    async def stage(exchange, forward):
        state = exchange.session.shelf("lists", list[int])
        if has_written.is_set():
            state["a"] = [20]
            return await forward()
        state.update(a=[10], b=[10])
        has_written.set()
        await may_fail.wait()
        raise RuntimeError

    client = await start_with_state(gearbox)
    install_stage(stage)
    failing_request = asyncio.create_task(client.send_message("Go on"))
    await has_written.wait()
    await gearbox.create_client("chat").send_message("Another request")
    may_fail.set()
    await failing_request
    await gearbox.restart()
    assert await get_shelf(gearbox) == {"a": [20], "b": [2]}


@pytest.mark.parametrize(
    "name",
    ["tools", "pins", "settings", "facts", "commands", "task labels", "gearbox.pins", "gearbox.settings"],
)
async def test_shelf_cannot_reach_core_state(gearbox, provider, install_stage, name):
    async def stage(exchange, forward):
        exchange.session.shelf(name, int).update({"": 1, "default": 1})
        return await forward()

    install_stage(stage)
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("/gear fast\nHello")
    await gearbox.restart()
    assert (await client.send_message("Go on")).applied["gear"] == "fast"
    assert (await gearbox.get("health"))["status"] == "ok"
    assert_prefix_preserved(provider.requests)


async def test_type_conflict_is_reported(gearbox, install_stage):
    async def stage(exchange, forward):
        exchange.session.shelf("numbers", str)
        exchange.session.shelf("numbers", int)
        return await forward()

    install_stage(stage)
    assert (await (await gearbox.start()).create_client("chat").send_message("Hello")).text == "Done."
    (record,) = await gearbox.get_records()
    assert "shelf 'numbers' is already in use with type str" in str(record["aside"]["sections"])


@pytest.fixture
def tone_setting(monkeypatch):
    monkeypatch.setattr(
        Sections, "settings", lambda self: {"tone": Setting("plain", ("plain", "Very terse"))}
    )


@pytest.mark.usefixtures("tone_setting")
@pytest.mark.parametrize("command", ["/tone very_terse", "/gearbox tone VERY_TERSE"])
async def test_declared_setting_has_chat_command(gearbox, provider, protocol, command):
    client = (await gearbox.start()).create_client(protocol)
    assert "intent auto, tone very_terse." in (await client.send_message(command)).text
    await gearbox.restart()
    assert (await gearbox.get("sessions/s1"))["tone"] == "Very terse"
    client.headers["x-gearbox-session"] = "unseen"
    await client.send_message("Hello")
    assert "tone" not in provider.last_request.text


@pytest.mark.usefixtures("tone_setting")
async def test_declared_setting_is_patched(gearbox):
    await gearbox.start()
    assert (await gearbox.patch(tone="loud"))[0] == 400
    await gearbox.patch(tone="very terse")
    assert (await gearbox.get("sessions"))[0]["tone"] == "Very terse"


@pytest.mark.parametrize("get_health", [lambda *_: 1 / 0, lambda *_: None], ids=["raises", "returns None"])
async def test_failing_health_method_marks_stage_unavailable(gearbox, monkeypatch, get_health):
    monkeypatch.setattr(Sections, "health", get_health)
    health = await (await gearbox.start()).get("health")
    assert health["routes"]["default"]["capabilities"]["sections"]["state"] == "unavailable"
