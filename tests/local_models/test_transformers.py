"""Tests the official SDKs through `gearbox serve` against a real Chat Completions server."""

import asyncio

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.images import encode_image, render_text_image

# The first test waits for a download.
pytestmark = pytest.mark.timeout(900)

QUESTION = "What is the capital of France?"
MAX_TOKENS = 12


async def request_messages(gearbox, content, streamed):
    """Returns the reply's text, whether `MAX_TOKENS` truncated it, and its input and output token counts."""
    request = {"model": "any", "max_tokens": MAX_TOKENS, "messages": [{"role": "user", "content": content}]}
    async with anthropic.AsyncAnthropic(base_url=gearbox.url, api_key="unused", max_retries=0) as client:
        if streamed:
            async with client.messages.stream(**request) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await client.messages.create(**request)
    text = "".join(block.text for block in reply.content)
    return text, reply.stop_reason == "max_tokens", (reply.usage.input_tokens, reply.usage.output_tokens)


async def request_responses(gearbox, content, streamed):
    request = {"model": "any", "max_output_tokens": MAX_TOKENS, "input": content}
    async with openai.AsyncOpenAI(base_url=f"{gearbox.url}/v1", api_key="unused", max_retries=0) as client:
        reply = await client.responses.create(**request, stream=streamed)
        if streamed:
            reply = [event async for event in reply][-1].response
    return (
        reply.output_text,
        reply.status == "incomplete",
        (reply.usage.input_tokens, reply.usage.output_tokens),
    )


async def request_upstream(upstream, content):
    """The model decodes greedily, so the same prompt gets the same reply."""
    async with openai.AsyncOpenAI(base_url=upstream["url"], api_key="unused", max_retries=0) as client:
        reply = await client.chat.completions.create(
            model=upstream["model"], max_tokens=MAX_TOKENS, messages=[{"role": "user", "content": content}]
        )
    choice, usage = reply.choices[0], reply.usage
    return (
        choice.message.content,
        choice.finish_reason == "length",
        (usage.prompt_tokens, usage.completion_tokens),
    )


@pytest.mark.parametrize("send_request", [request_messages, request_responses])
@pytest.mark.parametrize(
    ("prompt", "is_truncated"),
    [(QUESTION, False), ("Tell me a long story about a lighthouse.", True)],
    ids=["complete", "truncated"],
)
async def test_translated_reply_equals_direct_reply(
    text_upstream, gearbox_process, send_request, prompt, is_truncated, streamed
):
    await gearbox_process.start(upstream=text_upstream)
    expected = await request_upstream(text_upstream, prompt)
    assert expected[0]
    assert expected[1] == is_truncated

    assert await send_request(gearbox_process, prompt, streamed) == expected


async def test_reader_route_describes_image_for_text_only_model(
    text_upstream, vision_upstream, gearbox_process, provider
):
    async def forward_request(request):
        """Forwards `request` to the text model, so that `provider` records what that model receives."""
        async with gearbox_process.http.post(
            f"{text_upstream['url']}/chat/completions", json=request.json
        ) as response:
            return web.Response(
                status=response.status, body=await response.read(), content_type="application/json"
            )

    provider.default = forward_request
    await gearbox_process.start(
        {"eyes": {"upstream": vision_upstream, "models": {"*": {"images": True, "max_output": 32}}}},
        upstream=text_upstream | {"url": provider.url},
        models={"*": {"images": False}},
        vision={"reader": "eyes"},
    )
    client = gearbox_process.create_client("messages", stream=False, tools={}, system="")
    client.fields["max_tokens"] = MAX_TOKENS

    await client.send_message(encode_image(render_text_image("BUILD FAILED", size=64)), "What does it say?")
    # On a slow machine the image text arrives after the first turn, and the second turn includes it.
    while not (
        reader_records := [
            record for record in await gearbox_process.get_records() if record["purpose"] == "reader"
        ]
    ):
        await asyncio.sleep(1)
    reply = await client.send_message("Is that good news?")

    assert reply.text
    assert [(record["route"], record["status"]) for record in reader_records] == [("eyes", 200)]
    assert not any(request.has_image for request in provider.requests)
    assert "read by a vision model" in provider.last_request.text
    # A model this small may misspell: it has read the second word as FAILLED.
    assert "build fail" in provider.last_request.text.lower()
