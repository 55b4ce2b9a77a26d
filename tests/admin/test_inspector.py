"""Tests the inspector's record fields, pinned text and capture."""

import json
import shlex

import pytest

from gearbox_app.diagnostics.explanation import explain_request
from proxy.gateway import captures
from tests.admin.tokens import TOKEN, exempt_owner_from_token
from tests.support.provider import make_error_reply
from tests.support.replies import make_tool_call

ROUTE_KEY = "route-key-without-a-known-format"


@pytest.fixture
def call_capture(gearbox, monkeypatch):
    exempt_owner_from_token(monkeypatch)

    async def call_capture(method, suffix="", session="s1", token=TOKEN):
        url = f"{gearbox.url}/gearbox/api/sessions/{session}/capture{suffix}"
        async with gearbox.http.request(method, url, headers={"x-gearbox-token": token}) as response:
            return response.status, await response.read()

    return call_capture


async def list_capture_ids(gearbox, session="s1"):
    return [entry["id"] for entry in (await gearbox.get(f"sessions/{session}/capture"))["requests"]]


async def test_record_has_step_number_tools_and_efforts(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, effort="high")
    provider.enqueue_replies(make_tool_call("bash", command="ls"))
    await client.send_message("List the files")
    await gearbox.patch(effort="low")
    await client.send_tool_results("a.txt")
    first, second = await gearbox.get_records()
    assert (first["step"], second["step"]) == (1, 2)
    assert (first["tool_results"], second["tool_results"]) == ([], ["bash"])
    assert (second["client_effort"], second["effort"]) == ("high", "low")


async def test_text_comes_from_pins_and_is_not_in_records(gearbox, provider, protocol):
    client = (await gearbox.start(gear={"default": "fast"})).create_client(protocol)
    await client.send_message("Hello")
    await client.send_message("Go on")
    await gearbox.patch(gear="max")
    await client.send_message("And on")
    await gearbox.restart()
    records, pins = await gearbox.get_records(), await gearbox.get("sessions/s1/pins")
    first, unchanged, shifted = (
        [pins[change["pin"]] for change in record["text_changes"] if change["slot"] == "gear"]
        for record in records
    )
    assert first[0]["text"] in provider.requests[0].system
    assert unchanged == []
    assert shifted[0]["withdrawn_text"] == first[0]["text"]
    assert first[0]["text"][:30] not in json.dumps(records)


@pytest.mark.parametrize(("method", "suffix"), [("PUT", ""), ("GET", "/1"), ("GET", "/1/request")])
async def test_capture_needs_the_token_on_loopback(gearbox, call_capture, method, suffix):
    await gearbox.start()
    assert (await call_capture(method, suffix, token=""))[0] == 401


async def test_only_the_enabled_session_is_captured(gearbox, call_capture):
    await gearbox.start()
    await gearbox.create_client("chat").send_message("Before")
    await call_capture("PUT")
    await gearbox.create_client("chat", session="s2").send_message("Other")
    assert gearbox.services.captures.sessions == {"s1": []}


async def test_capture_is_masked_in_memory_and_explainable(
    gearbox, call_capture, protocol, monkeypatch, tmp_path
):
    monkeypatch.setenv("KEY_A", ROUTE_KEY)
    await gearbox.start(upstream={"api_key_env": "KEY_A"}, gear={"default": "fast"})
    client = gearbox.create_client(protocol)
    await client.send_message("Hello")
    await call_capture("PUT")
    await client.send_message(f"captured-prompt {ROUTE_KEY}")
    diff = json.loads((await call_capture("GET", "/1"))[1])
    assert ROUTE_KEY not in repr(gearbox.services.captures.sessions)
    await gearbox.services.flush()
    files = [file for file in gearbox.data_dir.iterdir() if file.is_file()]
    assert not [file for file in files if b"captured-prompt" in file.read_bytes()]

    download = tmp_path / diff["file_name"]
    download.write_bytes((await call_capture("GET", "/1/request"))[1])
    assert shlex.split(diff["command"])[2:5] == [download.name, "--protocol", protocol]
    explanation = await explain_request(download, gearbox.services.config, "default", protocol)
    assert "captured-prompt" in json.dumps(explanation.body)
    assert diff["changes"]
    assert (await call_capture("GET", "/1", session="s2"))[0] == 404


async def test_oldest_requests_are_evicted(gearbox, call_capture, monkeypatch):
    monkeypatch.setattr(captures, "MAX_REQUESTS_PER_SESSION", 2)
    client = (await gearbox.start()).create_client("chat")
    await call_capture("PUT")
    for _ in range(3):
        await client.send_message("Hello")
    assert await list_capture_ids(gearbox) == [2, 3]
    monkeypatch.setattr(captures, "MAX_TOTAL_BYTES", gearbox.services.captures.sessions["s1"][-1].size)
    await client.send_message("Too large")
    assert await list_capture_ids(gearbox) == [3, 4]
    assert (await call_capture("GET", "/4"))[0] == 404


async def test_deleting_the_session_discards_its_capture_and_error_text(gearbox, provider, call_capture):
    provider.default = make_error_reply(500, "quoted-prompt")
    await gearbox.start()
    await call_capture("PUT")
    await gearbox.create_client("chat").send_message("Hello")
    async with gearbox.http.delete(f"{gearbox.url}/gearbox/api/sessions/s1") as response:
        assert response.ok
    assert gearbox.services.captures.sessions == {}
    assert "quoted-prompt" not in json.dumps(await gearbox.get("health"))


async def test_stopping_discards_the_requests(gearbox, call_capture):
    await gearbox.start()
    await call_capture("PUT")
    await gearbox.create_client("chat").send_message("Hello")
    await call_capture("DELETE")
    assert gearbox.services.captures.sessions == {}
