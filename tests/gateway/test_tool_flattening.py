"""Client tools round-trip through providers that take only functions."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.protocols.flattening.tool_map import ToolMap
from tests.support.claude import FakeClaude
from tests.support.openai import FakeChatServer, FakeOpenAI
from tests.support.provider import PATHS, make_error_reply
from tests.support.replies import make_tool_call

SCHEMA = {"type": "object", "properties": {}}
FUNCTION = {"type": "function", "name": "read", "parameters": SCHEMA}
NAMESPACE = {"type": "namespace", "name": "files", "description": "Files.", "tools": [FUNCTION]}
CUSTOM = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "regex", "definition": "a+"},
}
SEARCH = {"type": "tool_search", "execution": "client"}
USER_MESSAGE = {"role": "user", "content": "Start"}
CLAUDE = {"provider": "anthropic", "model": "claude-sonnet-4-6"}
CHAT = {"provider": "ollama", "protocols": ["chat"]}
OPERATION = {"type": "delete_file", "path": "a"}
# The tool, its function's name and arguments, the client's call item, and the client's output item.
ROUND_TRIPS = {
    "namespace": (
        NAMESPACE, "files__read", {},
        {"type": "function_call", "name": "read", "namespace": "files"},
        {"type": "function_call_output", "output": "ok"},
    ),
    "custom": (
        CUSTOM, "patch", {"input": 'a\n"é"'},
        {"type": "custom_tool_call", "name": "patch", "input": 'a\n"é"'},
        {"type": "custom_tool_call_output", "output": "ok"},
    ),
    "local_shell": (
        {"type": "local_shell"}, "local_shell", {"command": ["ls"]},
        {"type": "local_shell_call", "action": {"type": "exec", "env": {}, "command": ["ls"]}},
        {"type": "local_shell_call_output", "output": "ok"},
    ),
    "shell": (
        {"type": "shell"}, "shell", {"commands": ["ls"]},
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "output": [{"stdout": "ok", "outcome": {"type": "timeout"}}]},
    ),
    "apply_patch": (
        {"type": "apply_patch"}, "apply_patch", OPERATION,
        {"type": "apply_patch_call", "operation": OPERATION},
        {"type": "apply_patch_call_output", "status": "completed"},
    ),
    "tool_search": (
        SEARCH, "tool_search", {"query": "files"},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "files"}},
        {"type": "tool_search_output", "execution": "client", "tools": [NAMESPACE]},
    ),
}  # fmt: skip


@pytest.fixture(params=PATHS)
async def server(request, gearbox, provider):
    """A strict fake of each protocol, behind a route that flattens a Responses client's tools."""
    server_type, upstream = {
        "chat": (FakeChatServer, CHAT),
        "messages": (FakeClaude, CLAUDE),
        "responses": (FakeOpenAI, {"provider": "ollama", "protocols": ["responses"], "model": "gpt-5.5"}),
    }[request.param]
    await gearbox.start(upstream=upstream)
    return server_type(provider)


async def post_request(gearbox, protocol, history, **fields):
    body = {"model": "m", "input" if protocol == "responses" else "messages": history, **fields}
    headers = {"authorization": "Bearer test-key", "x-session-id": "s1"}
    async with gearbox.http.post(
        f"{gearbox.url}/v1{PATHS[protocol]}", json=body, headers=headers
    ) as response:
        return response, await response.text()


def parse_events(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


async def fetch_output(gearbox, history, **fields):
    response, text = await post_request(
        gearbox, "responses", history, store=False, include=["reasoning.encrypted_content"], **fields
    )
    assert response.ok, text
    if not fields.get("stream"):
        return json.loads(text)["output"]
    events = parse_events(text)
    output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[-1]["response"]["output"] == output
    return output


@pytest.mark.parametrize("case", ROUND_TRIPS)
async def test_responses_tool_round_trips(gearbox, provider, server, streamed, case):
    tool, name, arguments, expected_call, result = ROUND_TRIPS[case]
    server.add_replies(make_tool_call(name, **arguments))
    output = await fetch_output(gearbox, [USER_MESSAGE], tools=[tool], stream=streamed)
    assert name in provider.last_request.tools
    assert {field: output[-1][field] for field in expected_call} == expected_call
    history = [USER_MESSAGE, *output, result | {"call_id": output[-1]["call_id"]}]
    await fetch_output(gearbox, history, tools=[tool], stream=streamed)
    assert f'"name": "{name}"' in json.dumps(provider.last_request.history)
    assert server.rejections == []


async def test_loaded_tool_is_callable_with_unchanged_prefix(gearbox, provider, server, streamed):
    server.add_replies(
        make_tool_call("tool_search", query="files"),
        make_tool_call("call_loaded_tool", name="files__read", arguments={"path": "a"}),
    )
    history = [USER_MESSAGE]
    for result in (ROUND_TRIPS["tool_search"][-1], ROUND_TRIPS["namespace"][-1]):
        history += await fetch_output(gearbox, history, tools=[SEARCH], stream=streamed)
        history.append(result | {"call_id": history[-1]["call_id"]})
    await gearbox.restart()
    await fetch_output(gearbox, history, tools=[SEARCH], stream=streamed)
    assert [history[-2][field] for field in ("namespace", "name", "arguments")] == [
        "files",
        "read",
        '{"path":"a"}',
    ]
    assert "call_loaded_tool" in json.dumps(provider.last_request.history[-2])
    for earlier, later in pairwise(provider.requests):
        assert earlier.tools == later.tools
        assert earlier.protocol == "messages" or later.history[: len(earlier.history)] == earlier.history


async def test_additional_tools_are_listed_and_can_be_forced(gearbox, provider, server):
    item = {"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}
    await fetch_output(gearbox, [item, USER_MESSAGE], tool_choice={"type": "function", "name": "read"})
    assert provider.last_request.tools[0] == "files__read"
    assert "files__read" in json.dumps(provider.last_request.json["tool_choice"])


async def test_allowed_tools_limit_the_functions(gearbox, provider, server):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "custom", "name": "patch"}]}
    await fetch_output(gearbox, [USER_MESSAGE], tools=[FUNCTION, CUSTOM], tool_choice=choice)
    assert provider.last_request.tools == ["patch"]


async def test_hosted_tool_is_dropped_and_reported(gearbox, server):
    tools = [FUNCTION, {"type": "image_generation"}]
    response, _ = await post_request(gearbox, "responses", [USER_MESSAGE], tools=tools)
    assert response.ok
    assert "image_generation" in response.headers["x-gearbox-applied"]


async def test_request_with_only_a_hosted_tool_is_rejected(gearbox, server):
    response, text = await post_request(gearbox, "responses", [USER_MESSAGE], tools=[{"type": "file_search"}])
    assert response.status == 400
    assert "file_search" in text


async def test_web_search_is_mapped_to_the_providers_tool(gearbox, provider):
    await gearbox.start(upstream=CLAUDE)
    await fetch_output(
        gearbox, [USER_MESSAGE], tools=[{"type": "web_search", "filters": {"allowed_domains": ["a.test"]}}]
    )
    [tool] = provider.last_request.json["tools"]
    assert (tool["type"], tool["allowed_domains"]) == ("web_search_20250305", ["a.test"])


async def test_rejected_tool_type_is_flattened_for_the_session(gearbox, provider):
    await gearbox.start(upstream={"provider": None})
    provider.enqueue_replies(make_error_reply(400, "tools[0].type: unknown variant `namespace`"))
    output = await fetch_output(gearbox, [USER_MESSAGE], tools=[NAMESPACE])
    await fetch_output(gearbox, [USER_MESSAGE, *output, USER_MESSAGE], tools=[NAMESPACE])
    assert [request.tools for request in provider.requests] == [["files"], ["files__read"], ["files__read"]]


async def test_deepseek_prompt_has_additional_tools(gearbox, provider):
    await gearbox.start()
    await fetch_output(
        gearbox, [{"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}, USER_MESSAGE]
    )
    assert "files__read" in provider.last_request.prompt


async def test_chat_custom_tool_round_trips(gearbox, provider, server, streamed):
    server.add_replies(make_tool_call("patch", input="aaa"))
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    _, text = await post_request(gearbox, "chat", [USER_MESSAGE], tools=tools, stream=streamed)
    choices = [
        event["choices"][0] for event in (parse_events(text) or [json.loads(text)]) if event["choices"]
    ]
    [call] = [
        call
        for choice in choices
        for call in choice.get("delta", choice.get("message")).get("tool_calls", ())
    ]
    assert call["custom"] == {"name": "patch", "input": "aaa"}
    call.pop("index", None)
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
    ]
    response, text = await post_request(gearbox, "chat", [USER_MESSAGE, *turn], tools=tools)
    assert response.ok, text


async def test_messages_tools_become_valid_functions(gearbox, provider, streamed):
    await gearbox.start(upstream=CHAT)
    server = FakeChatServer(provider)
    server.convert_reply = lambda reply: make_tool_call(provider.last_request.tools[1])
    tools = [{"type": "bash_20250124", "name": "bash"}, {"name": "n" * 100, "input_schema": SCHEMA}]
    _, text = await post_request(
        gearbox, "messages", [USER_MESSAGE], tools=tools, stream=streamed, max_tokens=9
    )
    assert "command" in provider.last_request.json["tools"][0]["function"]["parameters"]["properties"]
    assert "n" * 100 in text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.text("a_.é", min_size=1, max_size=4) | st.just("a" * 70)] * 2), unique=True))
def test_function_names_are_valid_and_unique(pairs):
    tools = [
        NAMESPACE | {"name": namespace, "tools": [FUNCTION | {"name": name}]} for namespace, name in pairs
    ]
    tools += [FUNCTION | {"name": name} for name in dict.fromkeys("__".join(pair) for pair in pairs)]
    names = {function["name"] for function in ToolMap("responses", "chat", "", tools).functions.values()}
    assert len(names) == len(tools)
    assert all(len(name) <= 64 and name.isascii() and "." not in name for name in names)
