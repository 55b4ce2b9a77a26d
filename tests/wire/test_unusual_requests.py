"""Tests the parsing of requests with malformed fields or very many blocks."""

import json
from unittest.mock import Mock

import pytest
from msgspec import Raw

from proxy.protocols.registry import PROTOCOLS
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.wire import transcript
from proxy.wire.parse_cache import ParseCache


def make_session_log(content):
    return {"events": [{"type": "user/message", "data": {"source": {"kind": "plugin"}, "content": content}}]}


MALFORMED_FIELDS = {
    "a list as a notice's text": {"dsh_session_log": make_session_log([{"text": []}])},
    "a number as a notice's block": {"dsh_session_log": make_session_log([1])},
    "a list as a call's function": {"messages": [{"role": "assistant", "tool_calls": [{"function": [1]}]}]},
    "a system message without content": {"messages": [{"role": "system"}, {"role": "user", "content": "Hi"}]},
    "a list as a tool's name": {"tools": [{"function": {"name": [1], "description": "plan_ahead"}}]},
}


@pytest.mark.parametrize("case", MALFORMED_FIELDS)
async def test_malformed_request_fields_are_forwarded(gearbox, case):
    client = (await gearbox.start(plans={"mode": "on"}, gear={"default": "max"})).create_client("chat")
    client.add_message("Hello")
    async with client.post(json.dumps(client.body() | MALFORMED_FIELDS[case])) as response:
        assert b"[DONE]" in await response.read()
    assert not gearbox.services.stage_failures
    assert (await gearbox.get("sessions/s1"))["metrics"]["steps"] == 1


async def test_float_call_id_has_a_stable_position_hash():
    body = ChunkedBytes(b'{"messages": [{"role": "tool", "tool_call_id": 1.5}]}')
    retained = []
    for _ in range(2):
        retained += await ParseCache().parse(PROTOCOLS["chat"], body), [Raw(b"0") for _ in range(99)]
    assert retained[0].messages == retained[2].messages


async def test_message_is_not_reparsed_for_each_block(gearbox, monkeypatch):
    client = (await gearbox.start()).create_client("chat")
    client.fields["dsh_session_log"] = make_session_log("A notice")
    monkeypatch.setattr(transcript, "parse_message", read_message_spy := Mock(wraps=transcript.parse_message))
    assert (await client.send_message(*["A notice"] * 200, "Hello")).text == "Done."
    assert read_message_spy.call_count < 20
