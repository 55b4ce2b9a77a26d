import asyncio
import json

from proxy.protocols.registry import PROTOCOLS
from proxy.utils import time_slice
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.wire.parse_cache import ParseCache
from proxy.wire.splitter import WINDOW_BYTES


async def test_small_request_finishes_while_large_body_is_parsed(monkeypatch):
    async def simulate_small_request():
        for _ in range(12):
            await asyncio.sleep(0)

    monkeypatch.setattr(time_slice, "_SLICE_SECONDS", 0)
    history = [{"role": "user", "content": "x" * WINDOW_BYTES}] * 8
    small_task = asyncio.create_task(simulate_small_request())
    body = ChunkedBytes(json.dumps({"messages": history}).encode())
    transcript = await ParseCache().parse(PROTOCOLS["chat"], body)
    assert small_task.done()
    assert len(transcript.messages) == 8
