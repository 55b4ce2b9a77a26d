import json

import pytest
from aiohttp import web

from proxy.providers.catalogue import Model
from proxy.providers.model_list import parse_model_list
from proxy.providers.prices import Price
from proxy.providers.upstream import Upstream

ENTRY = {
    "id": "a/b",
    "context_length": 9000,
    "architecture": {"input_modalities": ["text"]},
    "reasoning": {"supported_efforts": ["high", "low"], "mandatory": True},
    "pricing": {"prompt": "0.000002", "completion": "0.000008", "input_cache_read": "0.0000002"},
}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (ENTRY, Model(images=False, efforts=("low", "high"), context_window=9000, price=Price(2, 0.2, 8, 2))),
        ({"id": "a/b", "max_model_len": 4096}, Model(context_window=4096)),
        ({"id": "a/b", "pricing": {"prompt": "-1", "completion": "-1"}}, Model()),
    ],
)
def test_entry_is_parsed_beside_malformed_entries(entry, expected):
    body = json.dumps({"data": [1, {}, {"id": "x", "pricing": 3}, entry]}).encode()
    assert parse_model_list(body) == {"a/b": expected}


async def test_list_applies_only_to_new_conversations(gearbox, provider, second_provider):
    upstream = {"provider": "openrouter", "protocols": ["chat"]}
    await gearbox.start({"unused": {"upstream": upstream | {"url": second_provider.url}}}, upstream=upstream)
    live_client = gearbox.create_client("messages", model="a/b", effort="max")
    await live_client.send_message("Hello")
    provider.enqueue_replies(lambda request: web.json_response({"data": [ENTRY]}))
    await gearbox.services.model_lists.refresh_lists()
    await gearbox.restart()
    await live_client.send_message("Again")
    new_client = gearbox.create_client("messages", model="a/b", effort="max", session="s2")
    await new_client.send_message("Other")
    await new_client.send_message("Again")
    assert [request.effort for request in provider.requests] == ["max", "max", "high", "high"]
    assert (await gearbox.get_records())[-1]["cost"] > 0
    assert "authorization" not in provider.other_requests[0].headers
    assert not second_provider.other_requests


@pytest.mark.parametrize("name", ["zai", "zai-coding", "zai-cn", "kimi", "kimi-coding"])
@pytest.mark.parametrize(("is_format_1", "expected"), [(False, "messages"), (True, "chat")])
def test_released_conversation_keeps_its_protocol(name, is_format_1, expected):
    assert Upstream(name).select_protocol("messages", Model(), True, is_format_1) == expected
