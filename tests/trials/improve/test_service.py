"""Tests the improvement API and automatic runs."""

import asyncio
import time

import pytest

from gearbox_app.trials.improve import auto
from gearbox_app.trials.improve.history import HistoryFile, Run
from gearbox_app.trials.improve.service import ImprovementService
from policies.learned.active_runs import ActiveRunCache
from tests.support.gearbox import wait_until
from tests.trials.samples import activate_instruction

pytestmark = pytest.mark.sandbox

UPSTREAM_WITH_KEY = {"api_key_env": "ROUTE_KEY"}


async def post_action(gearbox, path, **body):
    async with gearbox.http.post(f"{gearbox.url}/gearbox/api/improve/{path}", json=body or None) as response:
        return response.status, await response.json()


async def test_api_starts_and_cancels_run(gearbox, provider):
    provider.default = lambda request: asyncio.Event().wait()
    await gearbox.start()
    status_code, status = await post_action(gearbox, "default/start", budget=1, effort="low")
    running = status["running"]
    assert (status_code, running["trigger"], running["budget"], running["binding"]["effort"]) == (
        202,
        "api",
        1,
        "low",
    )
    assert (await post_action(gearbox, "default/start"))[0] == 409
    status_code, status = await post_action(gearbox, "default/cancel")
    assert (status_code, status["running"], status["runs"][0]["status"]) == (200, None, "cancelled")


async def test_api_reports_why_run_cannot_start(gearbox):
    status_code, error_body = await post_action(
        await gearbox.start(upstream=UPSTREAM_WITH_KEY), "default/start"
    )
    assert status_code == 409
    assert "$ROUTE_KEY, which is not set" in error_body["error"]["message"]


async def test_rollback_restores_one_instruction_at_a_time(gearbox):
    activate_instruction(gearbox, "First.")
    activate_instruction(gearbox, "Second.")
    await gearbox.start({"other": {}})
    routes = (await gearbox.get("improve"))["routes"]
    assert (
        [instruction["text"] for instruction in routes["default"]["active"]],
        routes["other"]["runs"],
    ) == (
        ["Second."],
        [],
    )
    assert (await post_action(gearbox, "default/rollback"))[1]["active"][0]["text"] == "First."
    assert (await post_action(gearbox, "default/rollback"))[1]["active"] == []
    assert (await post_action(gearbox, "default/rollback"))[0] == 409


@pytest.mark.parametrize(
    ("path", "body", "status_code"),
    [("nowhere/start", {}, 404), ("default/start", {"budget": 0}, 400), ("default/cancel", {}, 409)],
)
async def test_api_rejects_invalid_request(gearbox, path, body, status_code):
    assert (await post_action(await gearbox.start(), path, **body))[0] == status_code


async def test_abandoned_run_is_reported_as_failed(gearbox):
    with HistoryFile(gearbox.data_dir, "default").edit_history() as history:
        history.runs.append(Run(id=1))
    status = (await (await gearbox.start()).get("improve"))["routes"]["default"]
    assert (status["running"], status["runs"][0]["status"]) == (None, "failed")


@pytest.mark.parametrize(
    ("overrides", "should_start"),
    [
        ({}, True),
        ({"auto": False}, False),
        ({"upstream": {}}, False),
        ({"turns": 19}, False),
        ({"idle": 60}, False),
        ({"hours_since_a_run": 23}, False),
        ({"hours_since_a_run": 25}, True),
    ],
)
async def test_automatic_run_starts_only_when_due(gearbox, monkeypatch, overrides, should_start):
    case = {
        "auto": True,
        "upstream": UPSTREAM_WITH_KEY,
        "turns": 20,
        "idle": 700,
        "hours_since_a_run": None,
    } | overrides
    monkeypatch.setenv("ROUTE_KEY", "sk-the-routes-key")
    if hours := case["hours_since_a_run"]:
        with HistoryFile(gearbox.data_dir, "default").edit_history() as history:
            history.runs.append(Run(id=1, status="rejected", started=time.time() - hours * 3600))
    await gearbox.start(upstream=case["upstream"], learned={"auto": case["auto"]})
    client = gearbox.create_client("messages", model="deepseek-v4-pro", effort="max")
    for index in range(case["turns"]):
        client.add_message(f"Task {index}")
        # A retry does not count as a new turn.
        await client.send(keep=False)
        await client.send()
    await gearbox.services.flush()
    start_calls = []

    async def record_start(self, services, *arguments):
        start_calls.append(arguments)

    monkeypatch.setattr(ImprovementService, "start_run", record_start)
    await auto.start_run_if_due(
        gearbox.services, gearbox.services.config.routes["default"], time.time() + case["idle"]
    )
    assert start_calls == [("default", "auto", ["--model=deepseek-v4-pro", "--effort=max"])] * should_start


async def test_automatic_start_failure_is_reported_and_retry_is_delayed(gearbox, monkeypatch):
    await gearbox.start(upstream=UPSTREAM_WITH_KEY, learned={"auto": True})
    # Wait for the scheduler's first check.
    await wait_until(lambda: gearbox.services.shared(ActiveRunCache).active_runs)
    due_checks = []

    async def get_due_options(*arguments):
        due_checks.append(arguments)
        return ["--effort=high"]

    monkeypatch.setattr(auto, "_get_due_run_options", get_due_options)
    for minutes in (0, 1):
        await auto.start_run_if_due(
            gearbox.services, gearbox.services.config.routes["default"], time.time() + minutes * 60
        )
    learned = (await gearbox.get("health"))["routes"]["default"]["capabilities"]["learned"]
    assert (learned["state"], len(due_checks)) == ("unavailable", 1)
    assert "$ROUTE_KEY, which is not set" in learned["reason"]
