"""Tests the limit on tool calls in a translated response."""

import pytest

from proxy.protocols.chat.tool_calls import MAX_CALLS
from tests.support.replies import ScriptedCall, ScriptedReply


@pytest.mark.parametrize("call_count", [MAX_CALLS, MAX_CALLS + 1])
async def test_translated_tool_call_count_is_limited(gearbox, provider, call_count):
    client = (await gearbox.start(upstream={"protocols": ["chat"]})).create_client("messages", stream=False)
    provider.enqueue_replies(ScriptedReply(calls=[ScriptedCall("bash", {}) for _ in range(call_count)]))
    reply = await client.send_message("Hello")
    assert (reply.status, len(reply.calls)) == ((200, call_count) if call_count == MAX_CALLS else (502, 0))
