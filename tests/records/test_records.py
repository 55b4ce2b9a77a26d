import json
import time

import pytest

from proxy.messages.parts import ToolCall
from proxy.records import writer
from proxy.records.aggregation import is_verification_call
from tests.support.provider import make_error_reply
from tests.support.replies import ScriptedReply, make_tool_call


async def test_request_is_billed_at_catalogue_prices(gearbox, provider, protocol, streamed):
    await (await gearbox.start()).create_client(protocol, stream=streamed).send_message("Hello")
    (record,) = await gearbox.get_records()
    assert (record["fresh_tokens"], record["cached_tokens"], record["output_tokens"]) == (100, 900, 20)
    assert record["cost"] == pytest.approx((100 * 0.3 + 900 * 0.006 + 20 * 1.2) / 1e6)
    assert record["overhead_ms"] <= record["first_byte_ms"] <= record["total_ms"]
    assert (record["route"], record["model"], record["purpose"]) == ("default", "deepseek-flash", "main")


@pytest.mark.parametrize("upstream", ["chat", "messages"])
async def test_unknown_is_null(gearbox, provider, protocol, upstream):
    provider.enqueue_replies(ScriptedReply("Hi", usage=None))
    client = (await gearbox.start(upstream={"protocols": [upstream]})).create_client(protocol)
    await client.send_message("Hello")
    await client.send_message("/gearbox")
    metrics, total = (await gearbox.get("sessions/s1"))["metrics"], (await gearbox.get("stats"))["total"]
    for figures in ((await gearbox.get_records())[0], metrics, total):
        assert [figures[name] for name in ("fresh_tokens", "cached_tokens", "output_tokens", "cost")] == [
            None
        ] * 4
    assert metrics["calls_without_usage"] == total["calls_without_usage"] == 1


async def test_turns_steps_and_checks_are_counted_once(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol)
    provider.enqueue_replies(
        make_tool_call("bash", command="cd a && pytest -q"),
        make_error_reply(500, "down"),
        "One.",
        make_tool_call("bash", command="ls"),
    )
    await client.send_message("/gear fast")
    await client.send_message("Fix it\nplease")
    await client.send_tool_results("ok")
    await client.send()
    await client.send_message("List them")
    await client.send_tool_results("a.txt")
    await gearbox.restart()
    session = await gearbox.get("sessions/s1")
    counted = [
        session["metrics"][name] for name in ("turns", "steps", "tool_calls", "model_calls", "output_tokens")
    ]
    assert counted == [2, 4, 2, 4, 80] and session["title"] == "Fix it"
    assert [(turn["steps"], turn["verified"]) for turn in session["turns"]] == [(2, True), (2, False)]


@pytest.mark.parametrize(
    ("command", "checks"),
    [
        *(
            (c, True)
            for c in ("uv run pytest", "CI=1 npm run build", "./gradlew test", "python3 -m unittest", "make")
        ),
        *((c, True) for c in ("cargo clippy", "a; .venv/bin/mypy .", ["bash", "-lc", "go test ./..."])),
        *(
            (c, False)
            for c in ("cat pytest.ini", "echo make test", "pip install ruff", "ls make/", "npm install", 1)
        ),
    ],
    ids=str,
)
def test_verification_call_is_detected(command, checks):
    assert is_verification_call(ToolCall("1", "bash", {"command": command})) == checks


@pytest.mark.parametrize("change", ["system", "tools", "effort", "message", "user"])
async def test_cache_miss_has_location_cause_and_cost(gearbox, provider, protocol, change):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    for text in ("One", "Two", "Three"):
        await client.send_message(text)
    match change:
        case "system":
            client.system = "Another"
        case "tools":
            client.tools = {}
        case "effort":
            client.fields = gearbox.create_client(protocol, effort="max").fields
        case "message":
            client.history[2] = {"role": "user", "content": "Edited"}
        case "user":
            await gearbox.patch(effort="low")
    provider.enqueue_replies(ScriptedReply("Done.", usage=(1100, 100, 1)))
    await client.send_message("Four")
    await gearbox.restart()
    await client.send_message("Five")
    where = {"message": f"message {2 + (protocol == 'chat')}", "user": "effort"}.get(change, change)
    miss = {"where": where, "cause": "user" if change == "user" else "client", "tokens": 900}
    expected = [None, None, None, miss | {"cost": pytest.approx(900 * 0.294 / 1e6)}, None]
    assert [record["cache_miss"] for record in await gearbox.get_records()] == expected


async def test_evidence_and_metrics_agree_with_the_records(gearbox):
    client = (await gearbox.start()).create_client("chat")
    await client.send_message("PRIVATE")
    await client.send_message("PRIVATE")
    async with gearbox.http.get(f"{gearbox.url}/metrics") as response:
        assert 'gearbox_tokens_total{kind="cached",route="default"} 1800.0' in await response.text()
    evidence = (gearbox.data_dir / writer.EVIDENCE_FILE).read_text()
    records = [
        {key: value for key, value in record.items() if key != "id"} for record in await gearbox.get_records()
    ]
    assert list(map(json.loads, evidence.splitlines())) == records and "PRIVATE" not in evidence


async def test_retention_bounds_records_and_spares_pins(gearbox, provider, monkeypatch):
    client = (await gearbox.start(top={"retention": {"requests": 2, "evidence_mb": 1}})).create_client("chat")
    for _ in range(6):
        (gearbox.data_dir / writer.EVIDENCE_FILE).write_bytes(bytes(2**20))
        await client.send_message("/gear fast\nHello")
        assert len(await gearbox.get_records()) <= 2
    assert len(list(gearbox.data_dir.glob("evidence*"))) == 1 + writer.OLD_EVIDENCE_FILES
    later = time.time() + 31 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert not await gearbox.get_records()
    await gearbox.restart()
    await client.send_message("Go on")
    assert provider.last_request.system == provider.requests[0].system
    await gearbox.get_records()
    later += 366 * 24 * 3600
    await gearbox.get_records()
    assert await gearbox.get("sessions") == []
