import asyncio

import pytest

from tests.support.gearbox import wait_until
from tests.support.provider import make_error_reply


async def test_unknown_session_returns_the_defaults(gearbox):
    await gearbox.start(gear={"default": "fast"})
    state = await gearbox.get("sessions/a%2Fb")
    expected = {
        "id": "a/b",
        "revision": 0,
        "gear": "fast",
        "effort": "inherit",
        "strategy": "auto",
        "intent": None,
    }
    assert {key: state[key] for key in expected} == expected
    assert (state["metrics"]["steps"], state["metrics"]["cost"]) == (0, None)
    assert await gearbox.get("sessions") == []


async def test_revision_counts_effective_changes_and_stale_revision_is_rejected(gearbox):
    await gearbox.start()
    changes = {"gear": "off"}, {"gear": "MAX", "effort": "low"}, {"gear": "max"}, {}, {"effort": None}
    assert [(await gearbox.patch(**change))[1]["revision"] for change in changes] == [0, 1, 1, 1, 2]
    results = await asyncio.gather(
        *(gearbox.patch(strategy=s, expected_revision=2) for s in ("off", "direct"))
    )
    (accepted_status, accepted_state), (rejected_status, state) = sorted(
        results, key=lambda result: result[0]
    )
    assert (accepted_status, rejected_status, state["revision"], state["strategy"]) == (
        200,
        409,
        3,
        accepted_state["strategy"],
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gear": "turbo", "effort": "low"}, "off, fast, max"),
        ({"gaer": "max"}, "gaer"),
        ({"gear": ""}, "one of"),
        ({"gear": 1}, "gear"),
        ({"gear": ["fast"]}, "not valid"),
        ({"gear": "fast", "expected_revision": "0"}, "expected_revision"),
    ],
)
async def test_invalid_change_is_rejected_with_its_cause(gearbox, change, cause):
    status, body = await (await gearbox.start()).patch(**change)
    assert status == 400
    assert cause in body["error"]["message"]
    assert (await gearbox.get("sessions/s1"))["revision"] == 0


async def test_acknowledged_change_survives_sigkill(gearbox_process):
    await (await gearbox_process.start()).patch(gear="max")
    await gearbox_process.restart()
    assert (await gearbox_process.create_client("chat").send_message("Hello")).applied["gear"] == "max"


async def test_change_does_not_affect_a_request_in_flight(gearbox, provider):
    async def change_gear_and_reject(request):
        await gearbox.patch(gear="max")
        return make_error_reply(400, "max_tokens must be in [1, 99]")(request)

    provider.enqueue_replies(change_gear_and_reject)
    client = (await gearbox.start()).create_client("messages")
    assert "gear" not in (await client.send_message("Hello")).applied
    assert len(provider.requests) == 2
    assert (await client.send_message("Again")).applied["gear"] == "max"


async def test_valid_config_is_reloaded_and_invalid_config_is_ignored(gearbox_process, provider):
    await gearbox_process.start()

    async def get_system_prompt_after_log(line):
        count = gearbox_process.log.read_text().count(line)
        await wait_until(lambda: gearbox_process.log.read_text().count(line) > count)
        await gearbox_process.create_client("chat", session=None).send_message("Hello")
        return provider.last_request.system

    gearbox_process.write_config(sections=[{"name": "a", "text": "RULES"}])
    assert "RULES" in await get_system_prompt_after_log("config applied")
    for invalid_text in ("routes: {default: {sectons: []}}", "routes: [", ""):
        gearbox_process.config_file.write_text(invalid_text)
        assert "RULES" in await get_system_prompt_after_log("config not applied")
        assert "config.yaml:" in (await gearbox_process.get("health"))["problems"]["config"]


async def test_sigterm_lets_an_open_stream_finish(gearbox_process, provider):
    async def reply_after_sigterm(request):
        gearbox_process.process.terminate()
        await wait_until(lambda: "stopping" in gearbox_process.log.read_text())
        return "In time."

    provider.enqueue_replies(reply_after_sigterm)
    assert (
        await (await gearbox_process.start()).create_client("messages").send_message("Hello")
    ).text == "In time."
    assert await asyncio.wait_for(gearbox_process.process.wait(), 10) == 0
    await gearbox_process.launch()
    assert (await gearbox_process.get_records())[0]["outcome"] == "ok"
