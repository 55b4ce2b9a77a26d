"""Byte-exact passthrough, and edits that preserve all other values."""

import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.client import API_KEY
from tests.support.provider import assert_prefix_preserved, send_stream
from tests.support.replies import ScriptedCall, ScriptedReply

RULES = [{"name": "rules", "text": "HOUSE RULES"}]
UNUSUAL_FIELDS = (
    b'"enable_thinking":false,"odd":[1.0,1e400,123456789012345678901234567890,-0.0],"z":{"b":1,"a":"\\u00e9"}'
)


def add_unusual_fields(client, **dumps):
    return json.dumps(client.body(), **dumps).encode()[:-1] + b"," + UNUSUAL_FIELDS + b"}"


@pytest.mark.parametrize("dumps", [{}, {"indent": 2}, {"separators": (",", ":"), "ensure_ascii": False}])
async def test_unedited_bodies_are_byte_identical(gearbox, provider, protocol, streamed, dumps):
    client = (await gearbox.start()).create_client(protocol, stream=streamed, tools={})
    for text in ("你好", "é\n"):
        client.add_message(text)
        scripted_reply, sent_body = (
            ScriptedReply("né 你好", thinking="hm"),
            add_unusual_fields(client, **dumps) + b"\n",
        )
        reply = b": hello\r\n\r\n" + b"".join(scripted_reply.events(protocol, client.fields)).replace(
            b"\n", b"\r\n"
        )
        if streamed:
            provider.enqueue_replies(
                lambda request, reply=reply: send_stream(
                    request, [reply[n : n + 7] for n in range(0, len(reply), 7)]
                )
            )
        else:
            reply = b"\n\n" + json.dumps(scripted_reply.body(protocol, client.fields), indent=3).encode()
            provider.enqueue_replies(
                web.Response(body=reply, content_type="application/json", headers={"x-request-id": "r1"})
            )
        async with client.post(sent_body, **{"anthropic-beta": "a,b", "x-odd": "1"}) as response:
            assert await response.read() == reply
            assert response.headers["x-gearbox-applied"] == "none"
            assert response.headers["Server-Timing"].startswith("gearbox;dur=")
            assert streamed or response.headers["x-request-id"] == "r1"
        assert provider.last_request.body == sent_body
        assert (provider.last_request.headers["anthropic-beta"], provider.last_request.headers["x-odd"]) == (
            "a,b",
            "1",
        )
        assert "x-gearbox-session" not in provider.last_request.headers
    assert [record["output_tokens"] for record in await gearbox.get_records()] == [20, 20]


async def test_edit_preserves_other_values_and_order(gearbox, provider, protocol):
    schema = {"type": "object", "properties": {"z": {}, "a": {}}}
    client = (await gearbox.start(sections=RULES)).create_client(protocol, tools={"bash": schema})
    client.add_message("你好")
    sent_body = add_unusual_fields(client, ensure_ascii=False)
    async with client.post(sent_body) as response:
        assert response.status == 200
    assert UNUSUAL_FIELDS in provider.last_request.body and "你好".encode() in provider.last_request.body
    assert provider.last_request.system == "You are a coding agent.\n\nHOUSE RULES"
    assert provider.last_request.text.replace("\\n\\nHOUSE RULES", "") == json.dumps(
        json.loads(sent_body), ensure_ascii=False
    )


async def test_missing_system_prompt_is_created(gearbox, provider, protocol):
    client = (await gearbox.start(sections=RULES)).create_client(protocol, system="")
    await client.send_message("Hello")
    await client.send_message("Again")
    assert provider.last_request.system == "HOUSE RULES"
    assert_prefix_preserved(provider.requests)


@pytest.mark.parametrize(("name", "expected"), [("deepseek", "a\ufffd😀"), (None, "a\ud800😀")])
async def test_lone_surrogate_is_replaced_only_if_unsupported(gearbox, provider, protocol, name, expected):
    client = (await gearbox.start(upstream={"provider": name}, sections=RULES)).create_client(protocol)
    provider.enqueue_replies(ScriptedReply(calls=[ScriptedCall("bash", {"command": "ls"})]))
    await client.send_message("Hello")
    await client.send_tool_results("a\ud800😀")
    await client.send_message("Again")
    assert [expected in request.text for request in provider.requests] == [False, True, True]


async def test_dsh_private_fields_reach_no_other_host(gearbox, provider, protocol):
    client = (await gearbox.start()).create_client(protocol, headers={"x-deepseek-harness-user-id": "user-1"})
    client.fields |= {"dsh_session_log": {"events": "SECRET"}, "dsh_plugin_packages": [], "dsh_new": 1}
    await client.send_message("Hello")
    assert (
        b"dsh_" not in provider.last_request.body
        and "x-deepseek-harness-user-id" not in provider.last_request.headers
    )


async def test_dsh_private_fields_are_removed_from_relayed_requests(gearbox, provider):
    await gearbox.start(sections=RULES)
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "dsh_session_log": 1}
    for path in ("/v1/messages/count_tokens", "/beta/chat/completions"):
        async with gearbox.http.post(gearbox.url + path, json=body) as response:
            assert response.status == 200
    assert b"dsh_" not in provider.other_requests[0].body + provider.last_request.body
    assert (
        provider.last_request.path == "/v1/beta/chat/completions"
        and provider.last_request.system == "HOUSE RULES"
    )


@pytest.mark.parametrize(
    "unusual_fields",
    [
        {"role": "user", "content": ["a"]},
        {"role": "user", "content": {"type": "text", "text": "a"}},
        {"role": "assistant", "content": [{"type": "text", "text": None}]},
        {"role": "assistant", "tool_calls": [{"id": 1, "function": "f"}]},
    ],
)
async def test_nonstandard_request_is_forwarded(gearbox, provider, unusual_fields):
    client = (await gearbox.start()).create_client("chat")
    client.history = [{"role": "user", "content": "Hello"}, unusual_fields]
    await client.send_message("Hello")
    assert (
        unusual_fields in provider.last_request.history and (await client.send_message("Again")).status == 200
    )


async def test_string_input_stays_string_until_edited(gearbox, provider):
    client = (await gearbox.start(sections=RULES)).create_client("responses", tools={})
    client.history = "Hello"
    await client.send(keep=False)
    assert provider.last_request.history == "Hello" and provider.last_request.json["instructions"].endswith(
        "HOUSE RULES"
    )
    client.history = "/effort low\nHello"
    await client.send(keep=False)
    assert provider.last_request.history == [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "m", "HISTORY": [{"role": "user"', "truncated"),
        (b'{"model": m}', "byte 11"),
        (b"[1]", "object"),
        (b"", "truncated"),
        (b'{"HISTORY": [1]}', "list of objects"),
        (b'{"HISTORY": [{"role": "user", "content": [1]}]}', "[0]"),
        (b'{"HISTORY": [{"role": "user", "content": "\xff"}]}', "UTF-8"),
        (b'{"a":' + b"[" * 2**20 + b"]" * 2**20 + b"}", "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_malformed_json_returns_400_with_cause(gearbox, provider, protocol, body, cause):
    client = (await gearbox.start()).create_client(protocol)
    async with client.post(
        b" " + body.replace(b"HISTORY", b"input" if protocol == "responses" else b"messages")
    ) as response:
        response_body = await response.json()
    assert response.status == 400 and cause in response_body["error"]["message"]
    assert (response_body.get("type") == "error") == (protocol == "messages") and not provider.requests


@pytest.mark.parametrize(
    "prefix", ["", "/v1", "/v1/v1", "/anthropic/v1", "/r/default/v1", "//v1/", "/t/any/r/default"]
)
async def test_base_url_variants_reach_same_path(gearbox, provider, prefix):
    await gearbox.start()
    body = {"model": "m", "messages": []}
    async with gearbox.http.post(f"{gearbox.url}{prefix}/messages?beta=true", json=body) as response:
        assert response.status == 200
    async with gearbox.http.get(f"{gearbox.url}{prefix}/models/a%2Fb?limit=1") as response:
        assert await response.json() == {"path": "/v1/models/a%2Fb?limit=1"}
    assert provider.last_request.path == "/v1/messages?beta=true"


@pytest.mark.parametrize("upstream", ["messages", "chat", "responses"])
async def test_official_sdks_work(gearbox, provider, upstream):
    await gearbox.start(sections=RULES, upstream={"protocols": [upstream]})
    request_fields = {"model": "deepseek-flash", "messages": [{"role": "user", "content": "Hello"}]}
    async with anthropic.AsyncAnthropic(base_url=gearbox.url, api_key=API_KEY) as client:
        assert (await client.messages.create(**request_fields, max_tokens=9)).content[0].text == "Done."
        async with client.messages.stream(**request_fields, max_tokens=9) as events:
            assert await events.get_final_text() == "Done."
    async with openai.AsyncOpenAI(base_url=f"{gearbox.url}/v1", api_key=API_KEY) as client:
        assert (await client.chat.completions.create(**request_fields)).choices[0].message.content == "Done."
        async with client.chat.completions.stream(**request_fields) as events:
            assert (await events.get_final_completion()).choices[0].message.content == "Done."
        for text, response_body in (("Hello", "Done."), ("/gearbox", "[Gearbox] Gear off")):
            assert (await client.responses.create(model="deepseek-flash", input=text)).output_text.startswith(
                response_body
            )
            async with client.responses.stream(model="deepseek-flash", input=text) as events:
                assert (await events.get_final_response()).output_text.startswith(response_body)
    assert len(provider.requests) == 6
    for request in provider.requests:
        assert request.protocol == upstream and "HOUSE RULES" in request.text
        assert API_KEY in request.headers.get("x-api-key", "") + request.headers.get("authorization", "")
