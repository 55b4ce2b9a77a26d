"""Tests disconnects and malformed responses during rounds of internal tool calls."""

import asyncio
import gc

import aiohttp
import pytest
from aiohttp import web

from tests.support.provider import send_stream
from tests.support.replies import make_tool_call

INTERNAL_TOOL_CONFIG = {"vision": {"mode": "text-only", "reader": "default"}}


async def test_disconnect_between_tool_rounds_truncates_the_response(gearbox, provider, protocol):
    def abort_connection(request):
        request.request.transport.abort()
        return web.Response()

    client = (await gearbox.start(**INTERNAL_TOOL_CONFIG)).create_client(protocol)
    provider.enqueue_replies(make_tool_call("understand_image"))
    provider.default = abort_connection
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.send_message("Hello")
    (record,) = await gearbox.get_records()
    assert (record["status"], record["outcome"]) == (200, "cut")


async def test_tool_round_without_response_object_truncates_the_response(gearbox, provider):
    def stream_without_response(request):
        events = make_tool_call("understand_image").events(request.protocol, request.json)
        return send_stream(request, [*events[1:-1], b'data: {"type": "response.completed"}\n\n'])

    provider.enqueue_replies(stream_without_response)
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await gearbox.start(**INTERNAL_TOOL_CONFIG)).create_client("responses").send_message("Hello")
    assert (await gearbox.get_records())[0]["outcome"] == "cut"


async def test_client_disconnect_during_internal_tool_logs_no_traceback(gearbox, provider, caplog):
    client, subrequest_started = (
        (await gearbox.start(**INTERNAL_TOOL_CONFIG)).create_client("chat"),
        asyncio.Event(),
    )

    def call_image_tool(request):
        return make_tool_call(
            "understand_image",
            image=request.text[request.text.index("[gearbox-image:") + 1 :][:26],
            question="?",
        )

    provider.enqueue_replies(
        "A picture.", call_image_tool, lambda request: subrequest_started.set() or asyncio.Event().wait()
    )
    await gearbox.configure(**INTERNAL_TOOL_CONFIG, models={"*": {"images": True}})
    request_task = asyncio.create_task(client.send_message("Look", b"image"))
    await asyncio.wait_for(subrequest_started.wait(), 10)
    request_task.cancel()
    await asyncio.wait_for(provider.last_request.closed.wait(), 10)
    gc.collect()
    assert not [record for record in caplog.records if record.name == "asyncio"]
