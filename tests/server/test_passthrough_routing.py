"""Every path is routed by its model, not only the three model calls."""

import json

import aiohttp
import pytest

from tests.support.client import API_KEY

AUTHORIZATION = {"authorization": f"Bearer {API_KEY}"}
MESSAGES = [{"role": "user", "content": "PRIVATE"}]


def build_form(**fields):
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value in fields.items():
        form.add_field(name, value, filename="input" if name == "file" else None)
    return form


def build_batch(*models):
    return {"requests": [{"params": {"model": model, "messages": MESSAGES}} for model in models]}


REQUESTS = {
    "count_tokens": lambda: (
        "POST",
        "/messages/count_tokens",
        {"json": {"model": "local-a", "messages": MESSAGES}},
    ),
    "input_tokens": lambda: ("POST", "/responses/input_tokens", {"json": {"model": "local-a", "input": "x"}}),
    "embeddings": lambda: ("POST", "/embeddings", {"json": {"input": "x", "model": "local-a"}}),
    "unlabelled JSON": lambda: ("POST", "/completions", {"data": b'\xef\xbb\xbf {"model": "local-a"}'}),
    "multipart": lambda: ("POST", "/audio/transcriptions", {"data": build_form(file=b"x", model="local-a")}),
    "urlencoded": lambda: ("POST", "/embeddings", {"data": {"model": "local-a"}}),
    "model path": lambda: ("GET", "/models/local-a/b:8b", {}),
    "Gemini path": lambda: ("POST", "/models/local-a:countTokens", {"json": {}}),
    "query": lambda: ("GET", "/realtime?model=local-a", {}),
    "message batch": lambda: ("POST", "/messages/batches", {"json": build_batch("local-a", "local-b")}),
    "batch file": lambda: (
        "POST",
        "/files/",
        {"data": build_form(purpose="batch", file=b'{"body": {"model": "local-a"}}\n')},
    ),
}


@pytest.fixture
async def routed_gearbox(gearbox, second_provider, monkeypatch):
    monkeypatch.setenv("LOCAL_KEY", "sk-local-0123456789")
    upstream = {
        "url": second_provider.url,
        "model": "small",
        "api_key_env": "LOCAL_KEY",
        "protocols": ["chat", "messages", "responses"],
    }
    return await gearbox.start({"local": {"upstream": upstream, "match": ["local-*"]}})


async def send_request(gearbox, method, path, options, headers=AUTHORIZATION):
    async with gearbox.http.request(
        method, f"{gearbox.url}/v1{path}", headers=headers, **options
    ) as response:
        await response.read()
        return response


@pytest.mark.parametrize("name", REQUESTS)
async def test_request_goes_to_the_route_of_its_model(routed_gearbox, provider, second_provider, name):
    response = await send_request(routed_gearbox, *REQUESTS[name]())
    (request,) = second_provider.other_requests
    assert not provider.other_requests
    assert b"small" in request.path.encode() + request.body
    assert b"local-" not in request.path.encode() + request.body
    assert request.headers["authorization"] == "Bearer sk-local-0123456789"
    assert response.headers["x-gearbox-applied"] == "model=small"


async def test_unmatched_request_keeps_its_bytes(routed_gearbox, provider):
    body = b'{ "model" : "other", "input": [1.0, "local-a"] }'
    await send_request(routed_gearbox, "POST", "/embeddings", {"data": body})
    assert provider.other_requests[0].body == body


async def test_client_key_does_not_reach_the_matched_origin(gearbox, second_provider):
    await gearbox.start({"local": {"upstream": {"url": second_provider.url}, "match": ["local-*"]}})
    await send_request(gearbox, "POST", f"/embeddings?key={API_KEY}", {"json": {"model": "local-a"}})
    assert (
        API_KEY not in f"{second_provider.other_requests[0].path} {second_provider.other_requests[0].headers}"
    )


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(build_batch("local-a", "other")).encode(),
        b'{"model": "local-a", "input": [NaN]}',
        '{"model": "local-a"}'.encode("utf-16"),
    ],
)
async def test_request_without_one_certain_route_is_rejected(routed_gearbox, provider, second_provider, body):
    headers = {"content-type": "application/json"}
    assert (
        await send_request(routed_gearbox, "POST", "/messages/batches", {"data": body}, headers)
    ).status == 400
    assert not provider.other_requests + second_provider.other_requests


async def test_unreachable_route_does_not_fall_through_to_the_default(
    routed_gearbox, provider, second_provider
):
    await second_provider.stop()
    assert (await send_request(routed_gearbox, *REQUESTS["count_tokens"]())).status == 502
    assert not provider.other_requests
    assert (await routed_gearbox.get_records())[0]["status"] == 502


async def test_delete_keeps_the_clients_model(routed_gearbox, second_provider):
    await send_request(routed_gearbox, "DELETE", "/models/local-a", {})
    assert second_provider.other_requests[0].path == "/v1/models/local-a"


async def test_record_counts_no_model_call_or_step(routed_gearbox):
    await routed_gearbox.create_client("messages").send_message("Hello")
    metrics = (await routed_gearbox.get("sessions/s1"))["metrics"]
    await send_request(routed_gearbox, *REQUESTS["count_tokens"](), {"x-gearbox-session": "s1"})
    record = (await routed_gearbox.get_records())[-1]
    assert (record["purpose"], record["route"], record["session"]) == ("relay", "local", "s1")
    assert (await routed_gearbox.get("stats"))["total"]["model_calls"] == 1
    assert (await routed_gearbox.get("sessions/s1"))["metrics"] == metrics


@pytest.mark.parametrize("session", ["s1", None])
@pytest.mark.parametrize(
    ("protocol", "path"), [("messages", "/messages/count_tokens"), ("responses", "/responses/input_tokens")]
)
async def test_diverted_session_keeps_its_route(gearbox, provider, second_provider, protocol, path, session):
    intent = {"strategy": "direct", "routes": {"direct": "deep"}}
    await gearbox.start({"deep": {"upstream": {"url": second_provider.url}}}, intent=intent)
    client = gearbox.create_client(protocol, session=session)
    await client.send_message("Hello")
    await gearbox.restart()
    client.add_message("Go on")
    await send_request(gearbox, "POST", path, {"json": client.body()}, client.headers)
    assert len(second_provider.other_requests) == 1
    assert not provider.other_requests


@pytest.mark.parametrize("fields", [{}, {"model": "local-a"}, {"model": "unmatched"}])
async def test_chat_request_is_routed_by_deployment_name(routed_gearbox, provider, second_provider, fields):
    await routed_gearbox.configure(
        {"local": {"match": ["local-*"], "upstream": {"url": second_provider.url}}}
    )
    url = f"{routed_gearbox.url}/openai/deployments/local-a/chat/completions"
    async with routed_gearbox.http.post(
        url, json={"messages": MESSAGES, **fields}, headers=AUTHORIZATION
    ) as response:
        assert response.status == 200
    assert not provider.requests
    assert second_provider.last_request.json["model"] == fields.get("model", "local-a")
