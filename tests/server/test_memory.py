import asyncio
import io
import json

import pytest

from proxy.utils import memory
from tests.support.gearbox import wait_until


async def post_text(gearbox, text, ensure_ascii=False):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    data = io.BytesIO(json.dumps(body, ensure_ascii=ensure_ascii).encode())
    async with gearbox.http.post(f"{gearbox.url}/v1/messages", data=data) as response:
        return response.status


@pytest.fixture(autouse=True)
def _limit_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 32 * 2**20)


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(("character", "expected"), [("a", 200), ("😀", 413)])
async def test_message_is_refused_if_decoding_exceeds_memory(gearbox, character, ensure_ascii, expected):
    await gearbox.start(upstream={"protocols": ["chat"]})
    assert await post_text(gearbox, character + "a" * 2**21, ensure_ascii) == expected


async def test_bodies_in_flight_share_one_limit(gearbox, provider):
    await gearbox.start()
    is_released, text = asyncio.Event(), "a" * 5 * 2**19

    async def respond_later(request):
        await is_released.wait()
        return "Done."

    provider.enqueue_replies(respond_later)
    first = asyncio.create_task(post_text(gearbox, text))
    await wait_until(lambda: provider.requests)
    assert await post_text(gearbox, text) == 503
    assert await post_text(gearbox, "Hello") == 200
    is_released.set()
    assert await first == 200
    assert await post_text(gearbox, text) == 200
