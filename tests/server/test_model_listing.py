import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.provider import make_error_reply

ROUTES = {"other": {"match": ["deepseek-a", "deepseek-b*"], "upstream": {"model": "deepseek-c"}}}
LISTING = {"object": "list", "data": [{"id": "listed", "object": "model", "created": 1, "owned_by": "x"}]}


@pytest.mark.parametrize("client_type", [anthropic.AsyncAnthropic, openai.AsyncOpenAI])
@pytest.mark.parametrize("state", ["up", "down", "missing", "html"])
async def test_sdk_reads_merged_list(gearbox, provider, client_type, state):
    await gearbox.start(ROUTES)
    provider.default = {
        "missing": make_error_reply(404, "Not found"),
        "html": make_error_reply(200, b"<html>"),
    }.get(state, lambda _: web.json_response(LISTING))
    if state == "down":
        await provider.stop()
    options = {"api_key": "dummy", "base_url": f"{gearbox.url}/v1", "_strict_response_validation": True}
    async with client_type(**options) as client:
        ids = [model.id async for model in client.models.list()]
    assert ids == ["listed"] * (state == "up") + ["deepseek-c", "deepseek-a"]


@pytest.mark.parametrize(
    ("status", "body"), [(200, b'{"data": [ ], "object": "list"}'), (200, b'{"models": []}'), (401, b"{}")]
)
async def test_reply_without_additions_is_relayed(gearbox, provider, status, body):
    await gearbox.start()
    provider.default = make_error_reply(status, body)
    async with gearbox.http.get(f"{gearbox.url}/v1/models") as response:
        assert (response.status, await response.read()) == (status, body)
