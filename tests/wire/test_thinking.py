from unittest.mock import Mock

import pytest

from proxy.wire import render, serializer
from tests.support.provider import make_error_reply

ANTHROPIC = {"provider": "anthropic", "protocols": ["messages"]}
GENERIC = {"provider": None, "protocols": ["messages"]}
SIGNATURE_ERROR = "Invalid `signature` in `thinking` block"


async def start_conversation(gearbox, upstream, turn_count):
    client = (await gearbox.start(upstream=upstream)).create_client("messages", model="claude-sonnet-4-6")
    for index in range(turn_count):
        client.add_message(f"Question {index}")
        thinking = {"type": "thinking", "thinking": "Unsigned.", "signature": ""}
        client.history.append(
            {"role": "assistant", "content": [thinking, {"type": "text", "text": "Answer"}]}
        )
    return client


async def test_generic_upstream_receives_unsigned_thinking(gearbox, provider):
    await (await start_conversation(gearbox, GENERIC, 1)).send_message("Continue")
    assert b"Unsigned." in provider.last_request.body


@pytest.mark.parametrize("upstream", [ANTHROPIC, GENERIC], ids=["unsigned", "rejected"])
async def test_removed_thinking_is_rendered_once(gearbox, provider, monkeypatch, upstream):
    client = await start_conversation(gearbox, upstream, 50)
    if upstream is GENERIC:
        provider.enqueue_replies(make_error_reply(400, SIGNATURE_ERROR))
    for _ in range(6):
        await client.send_message("Continue")
    created_edits, edit_type = [], render.HideThinking
    monkeypatch.setattr(render, "HideThinking", lambda: created_edits.append(None) or edit_type())
    monkeypatch.setattr(serializer, "_assemble_body", assemble_spy := Mock(wraps=serializer._assemble_body))
    reply = await client.send_message("Finish")
    assert b"Unsigned." not in provider.last_request.body
    assert int(reply.applied["hidden-thinking"]) >= 50
    assert len(created_edits) < 10
    assert len(assemble_spy.call_args.args[2]) < 10


async def test_thinking_removed_after_a_rejection_is_one_cache_miss(gearbox, provider):
    client = await start_conversation(gearbox, GENERIC, 2)
    await client.send_message("First")
    provider.enqueue_replies(make_error_reply(400, SIGNATURE_ERROR))
    await client.send_message("Second")
    await client.send_message("Third")
    misses = [record["cache_miss"] for record in await gearbox.get_records() if record["cache_miss"]]
    assert [(miss["where"], miss["cause"]) for miss in misses] == [("message 1", "refusal")]
