"""An untranslated reply has the form that the client requested, even if the provider ignores `stream`."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.protocols.test_translated_turns import make_stream_reply, read_response
from tests.support.provider import send_stream
from tests.support.replies import ScriptedCall, ScriptedReply

REPLY = ScriptedReply("Hello", [ScriptedCall("bash", {"command": "ls"})], "A thought.")


def send_opposite_form(request):
    if request.json["stream"]:
        return web.json_response(REPLY.body(request.protocol, request.json))
    return send_stream(request, REPLY.events(request.protocol, request.json))


async def test_reply_has_the_requested_form(gearbox, provider, protocol, streamed):
    provider.default = send_opposite_form
    reply = await (await gearbox.start()).create_client(protocol, stream=streamed).send_message("Hi")
    assert reply.headers["Content-Type"] == ("text/event-stream" if streamed else "application/json")
    assert reply.data.startswith(b"{") != streamed
    assert (reply.text, reply.calls) == (REPLY.text, REPLY.calls)
    assert reply.applied["reply-form"] == ("stream" if streamed else "json")
    assert (await gearbox.get_records())[-1]["outcome"] == "ok"


@pytest.mark.parametrize("ending", [[], [{"type": "error", "error": {"message": "Overloaded"}}]])
async def test_unfinished_stream_is_an_error_response(gearbox, provider, protocol, ending):
    provider.default = make_stream_reply([*REPLY.events(protocol, {"model": "m"})[:3], *ending])
    status, text = await read_response((await gearbox.start()).create_client(protocol, stream=False))
    assert status == 502
    assert ("Overloaded" if ending else "ended before") in json.loads(text)["error"]["message"]


async def test_stream_with_json_content_type_is_relayed(gearbox, provider, protocol):
    data = b"".join(REPLY.events(protocol, {"model": "m"}))
    provider.enqueue_replies(web.Response(body=data, content_type="application/json"))
    reply = await (await gearbox.start()).create_client(protocol).send_message("Hi")
    assert reply.data == data


@pytest.mark.parametrize("upstream", ["chat", "messages"])
async def test_json_with_text_content_type_is_converted(gearbox, provider, protocol, streamed, upstream):
    provider.default = lambda request: web.Response(text=json.dumps(REPLY.body(upstream, request.json)))
    await gearbox.start(upstream={"protocols": [upstream]})
    reply = await gearbox.create_client(protocol, stream=streamed).send_message("Hi")
    assert reply.data.startswith(b"{") != streamed
    assert reply.text == REPLY.text


@pytest.mark.parametrize(
    "data", [b"", b"<html>Sign in</html>", b'{"code": 1113, "msg": "No balance"}', b"data: [DONE]\n\n"]
)
async def test_body_without_reply_falls_back(gearbox, provider, second_provider, protocol, streamed, data):
    await gearbox.start({"spare": {"upstream": {"url": second_provider.url}}}, fallback=["spare"])
    provider.enqueue_replies(web.Response(body=data, content_type="application/json"))
    reply = await gearbox.create_client(protocol, stream=streamed).send_message("Hi")
    assert reply.applied["fallback"] == "spare"


async def test_each_chat_choice_is_assembled(gearbox, provider):
    parts = [(0, "a", None), (1, "x", None), (0, "b", "stop"), (1, "y", "stop")]
    choices = [
        {"index": index, "delta": {"content": text}, "finish_reason": reason} for index, text, reason in parts
    ]
    provider.default = make_stream_reply([{"choices": [choice]} for choice in choices])
    _, text = await read_response((await gearbox.start()).create_client("chat", stream=False))
    assert [choice["message"]["content"] for choice in json.loads(text)["choices"]] == ["ab", "xy"]


def make_mislabelled_reply(body, is_chunked):
    data = json.dumps(body).encode()

    async def iter_chunks():
        for chunk in (b"\n", data[:9], data[9:]):
            yield chunk
            await asyncio.sleep(0.01)

    return web.Response(body=iter_chunks() if is_chunked else data, content_type="text/event-stream")


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("upstream", ["chat", "messages", "responses"])
async def test_json_labelled_as_stream_is_converted(gearbox, provider, protocol, upstream, is_chunked):
    provider.default = lambda request: make_mislabelled_reply(REPLY.body(upstream, request.json), is_chunked)
    await gearbox.start(upstream={"protocols": [upstream]})
    reply = await gearbox.create_client(protocol).send_message("Hi")
    assert b"data: {" in reply.data
    assert (reply.text, reply.calls) == (REPLY.text, REPLY.calls)
    assert (await gearbox.get_records())[-1]["outcome"] == "ok"


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_json_error_labelled_as_stream_keeps_its_message(gearbox, provider, protocol, is_chunked):
    error = {"type": "error", "error": {"message": "Overloaded"}}
    provider.default = lambda request: make_mislabelled_reply(error, is_chunked)
    _, text = await read_response((await gearbox.start()).create_client(protocol))
    assert "Overloaded" in text
    assert (await gearbox.get_records())[-1]["outcome"] != "ok"
