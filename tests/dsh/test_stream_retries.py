"""Tests that real DSH retries a translated stream that fails or that the provider truncates."""

import pytest

from tests.support.dsh import APIS, start_dsh
from tests.support.provider import send_stream
from tests.support.replies import ScriptedReply

pytestmark = [pytest.mark.dsh, pytest.mark.slow]


@pytest.mark.parametrize("api", APIS)
async def test_truncated_translated_stream_is_retried(gearbox, provider, tmp_path, api):
    def truncate_stream(end):
        reply = ScriptedReply("This reply is truncated.")
        return lambda request: send_stream(
            request, list(reply.events(request.protocol, request.json))[:3], end
        )

    await gearbox.start(upstream={"protocols": ["messages" if APIS[api] == "chat" else "chat"]})
    provider.enqueue_replies(truncate_stream("clean"), truncate_stream("reset"), "Complete.")
    async with start_dsh(tmp_path, gearbox.url, api, env={"HOME": str(tmp_path)}) as dsh:
        assert (await dsh.run("Hello")).final_response == "Complete."
    assert [record["outcome"] for record in await gearbox.get_records()].count("failed") == 2


@pytest.mark.parametrize("api", APIS)
async def test_translated_error_event_is_retried(gearbox, provider, tmp_path, api):
    def send_overloaded_error(request):
        events = ScriptedReply("This reply fails.").events(request.protocol, request.json)[:3]
        error = b'data: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n'
        return send_stream(request, [*events, error])

    await gearbox.start(upstream={"protocols": ["messages" if APIS[api] == "chat" else "chat"]})
    provider.enqueue_replies(send_overloaded_error, "Complete.")
    async with start_dsh(tmp_path, gearbox.url, api, env={"HOME": str(tmp_path)}) as dsh:
        assert (await dsh.run("Hello")).final_response == "Complete."
