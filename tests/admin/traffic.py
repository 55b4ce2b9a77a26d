"""Creates sessions and records for the tests of the session list and of usage."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import quote

from proxy.records.record import Record
from tests.support.provider import send_stream
from tests.support.replies import ScriptedReply

# The default reply has 20 output tokens, so it costs $1.
MODELS = {"*": {"price": {"input": 0, "cached": 0, "output": 50_000}}}


def create_claude_client(gearbox, session_id, agent_id=None, **options):
    headers = {"x-claude-code-session-id": session_id, "user-agent": "claude-cli/2.1.0"}
    headers |= {"x-claude-code-agent-id": agent_id} if agent_id else {}
    return gearbox.create_client("messages", session=None, headers=headers, **options)


def add_record(gearbox, timestamp, **fields):
    defaults = {"route": "default", "model": "m", "outcome": "ok", "model_calls": 1, "cost": 1}
    gearbox.services.record_writer.add(Record(time=timestamp, protocol="chat", **defaults | fields))


async def delete_session(gearbox, session_id):
    url = f"{gearbox.url}/gearbox/api/sessions/{quote(session_id, safe='')}"
    async with gearbox.http.delete(url) as response:
        return response.status, await response.json()


@asynccontextmanager
async def hold_reply_open(client, text):
    """Sends `text`. The reply streams its first events, and ends when the block exits."""
    end_event = asyncio.Event()

    def stream_reply(request):
        events = ScriptedReply("Done.").events(client.protocol, request.json)
        return send_stream(request, [*events[:-1], end_event.wait(), events[-1]])

    client.gearbox.provider.enqueue_replies(stream_reply)
    client.add_message(text)
    async with client.post() as response:
        try:
            yield
        finally:
            end_event.set()
        await response.read()
