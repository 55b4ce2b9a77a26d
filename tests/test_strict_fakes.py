"""Each rule of the strict fakes rejects a request, and valid requests are accepted."""

import asyncio
import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai import AsyncOpenAI, BadRequestError

from tests.support.claude import rules as claude_rules
from tests.support.conversations import generate_conversations
from tests.support.conversations.outline import CLOSED_SCHEMA, OPEN_SCHEMA, PDF_FILE
from tests.support.openai import FakeOpenAI, chat, chat_only, responses
from tests.support.replies import make_tool_call
from tests.support.validation import InvalidRequest

USER = {"role": "user", "content": "Hello"}
CALL = {"type": "function_call", "call_id": "c1", "name": "run", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [],
    "encrypted_content": responses.encrypt_reasoning("a"),
}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "ok"}
CLAUDE_TOOL = {"name": "run", "input_schema": OPEN_SCHEMA}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
VALIDATORS = {
    "responses": (responses.validate_request, {"model": "gpt-5.5", "store": False, "input": [USER]}),
    "chat": (chat.validate_request, {"model": "gpt-4.1", "messages": [USER]}),
    "chat_only": (chat_only.validate_request, {"model": "local", "messages": [USER]}),
    "messages": (
        lambda body: claude_rules.validate_request(body, {"context-management-2025-06-27"}),
        {"model": "claude-sonnet-4-5", "max_tokens": 2048, "messages": [USER]},
    ),
}


def build_call(call_id="c1", arguments="{}"):
    return {
        "role": "assistant",
        "tool_calls": [
            {"id": call_id, "type": "function", "function": {"name": "run", "arguments": arguments}}
        ],
    }


def build_tools(**fields):
    return {"tools": [{"type": "function", "name": "run"} | fields]}


def build_user(*parts):
    return [{"role": "user", "content": list(parts)}]


def build_round(call_id):
    call = {"type": "tool_use", "id": call_id, "name": "run", "input": {}}
    return [
        {"role": "assistant", "content": [call]},
        *build_user({"type": "tool_result", "tool_use_id": call_id}),
    ]


REJECTIONS = {
    "responses": [
        ({"stop": ["a"]}, "Unknown parameter: 'stop'"),
        ({"input": [USER | {"name": "a"}]}, "Unknown parameter: 'input[0].name'"),
        ({"model": "other"}, "does not exist"),
        ({"input": []}, "must be provided"),
        ({"max_output_tokens": 15}, "Expected a value >= 16"),
        ({"temperature": 0.5}, "Unsupported parameter: 'temperature'"),
        ({"reasoning": {"effort": "max"}}, "does not support 'max'"),
        ({"model": "gpt-4.1", "reasoning": {"effort": "low"}}, "Unsupported parameter: 'reasoning.effort'"),
        ({"model": "gpt-4.1", "include": ["reasoning.encrypted_content"]}, "Encrypted content is not"),
        ({"prompt_cache_key": "k" * 65}, "maximum length 64"),
        ({"previous_response_id": "resp_1"}, "Previous response"),
        ({"tool_choice": "required"}, "must be specified with 'tools'"),
        (build_tools() | {"tool_choice": {"type": "function", "name": "a"}}, "not found in 'tools'"),
        (build_tools(name="a.b"), "does not match pattern"),
        (build_tools(name="a" * 65), "string too long"),
        (build_tools(defer_loading=True), "require tools.tool_search"),
        ({"model": "gpt-4.1", "tools": [{"type": "tool_search"}]}, "'tool_search' is not supported"),
        (build_tools(parameters={"anyOf": [OPEN_SCHEMA]}), "at the top level"),
        (build_tools(parameters={"type": "object", "properties": {"a": {"type": "array"}}}), "missing items"),
        (build_tools(parameters=OPEN_SCHEMA, strict=True), "'additionalProperties' is required"),
        (build_tools(parameters=CLOSED_SCHEMA, strict=True), "Missing 'path'"),
        ({"text": {"format": {"type": "json_object"}}}, "the word 'json'"),
        ({"input": [CALL]}, "No tool output found"),
        ({"input": [OUTPUT, CALL]}, "No tool call found"),
        ({"input": [CALL, OUTPUT] * 2}, "Duplicate tool call"),
        ({"input": [CALL | {"call_id": "c" * 65}]}, "'input[0].call_id': string too long"),
        ({"input": [CALL | {"call_id": ""}]}, "empty string"),
        ({"input": [CALL | {"id": "c1"}]}, "begins with 'fc'"),
        ({"input": [CALL | {"id": "fc:1"}]}, "additional characters"),
        ({"input": [REASONING, REASONING]}, "Duplicate item"),
        ({"input": [REASONING, USER]}, "required following item"),
        ({"input": [REASONING | {"encrypted_content": "other"}]}, "could not be verified"),
        ({"input": [REASONING | {"encrypted_content": None}]}, "not persisted"),
        ({"input": [REASONING | {"content": [{"type": "reasoning_text", "text": "a"}]}]}, "maximum length 0"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "not persisted"),
        (
            {"input": [{"role": "assistant", "content": [{"type": "input_text", "text": "a"}]}]},
            "'output_text'",
        ),
        ({"input": build_user({"type": "input_image", "image_url": "abc"})}, "image MIME type"),
        ({"input": build_user({"type": "input_file"})}, "exactly one"),
        ({"input": build_user(PDF_FILE | {"type": "input_file", "filename": ""})}, ".filename"),
    ],
    "chat": [
        ({"top_k": 1}, "Unknown parameter: 'top_k'"),
        ({"temperature": 3}, "above maximum"),
        ({"max_tokens": 0}, "below minimum"),
        ({"stop": list("abcde")}, "maximum length 4"),
        ({"model": "gpt-5.1", "stop": "a"}, "Unsupported parameter: 'stop'"),
        ({"model": "gpt-5.1", "max_tokens": 5}, "Use 'max_completion_tokens'"),
        (
            {"model": "gpt-5.5", "tools": [{"type": "function", "function": {"name": "a"}}]},
            "use /v1/responses",
        ),
        ({"tools": []}, "empty array"),
        ({"tool_choice": "auto"}, "only allowed when 'tools'"),
        ({"parallel_tool_calls": False}, "only allowed when 'tools'"),
        ({"stream_options": {"include_usage": True}}, "only allowed when 'stream'"),
        ({"messages": build_user()}, "empty array"),
        ({"messages": [{"role": "assistant", "content": None}]}, "got null"),
        ({"messages": [build_call(), USER, RESULT]}, "must be followed by tool messages"),
        ({"messages": [RESULT]}, "must be a response"),
        ({"messages": [build_call(), RESULT, RESULT]}, "Duplicate value"),
        ({"messages": [build_call("c" * 65)]}, "string too long"),
        (
            {"messages": build_user({"type": "file", "file": PDF_FILE | {"file_data": "abc"}})},
            "application/pdf",
        ),
    ],
    "chat_only": [
        ({"store": False}, "('body', 'store')"),
        ({"messages": [USER | {"role": "developer"}]}, "unknown variant `developer`"),
        ({"messages": build_user({"type": "file", "file": PDF_FILE})}, "unknown variant `file`"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "unknown variant `custom`"),
        ({"tools": [{"type": "function", "function": {"name": "a"}}] * 2}, "must be unique"),
        ({"messages": [USER, {"role": "assistant", "content": ""}]}, "must not be empty"),
        ({"messages": [build_call(), RESULT] * 2}, "Duplicate value"),
        ({"messages": [build_call(arguments="{"), RESULT]}, "Expecting property name"),
    ],
    "messages": [
        ({"model": "claude-opus-4-8", "top_k": 1}, "`top_k` is deprecated"),
        ({"temperature": 1.5}, "range: 0..1"),
        ({"temperature": 1, "top_p": 1}, "cannot both"),
        (THINKING | {"temperature": 0}, "may only be set to 1"),
        (THINKING | {"top_p": 0.5}, "0.95"),
        (THINKING | {"top_k": 1}, "must be unset"),
        ({"stop_sequences": ["\n"]}, "non-whitespace"),
        ({"tool_choice": {"type": "any"}}, "while providing tools"),
        ({"tools": [CLAUDE_TOOL], "tool_choice": {"type": "tool", "name": "a"}}, "not found in provided"),
        (THINKING | {"tools": [CLAUDE_TOOL], "tool_choice": {"type": "any"}}, "forces tool use"),
        (
            {"model": "claude-opus-5-5", "tools": [CLAUDE_TOOL], "tool_choice": {"type": "any"}},
            "not supported",
        ),
        ({"tools": [CLAUDE_TOOL | {"name": "a.b"}]}, "name: String should match"),
        ({"tools": [CLAUDE_TOOL | {"input_schema": {"anyOf": []}}]}, "at the top level"),
        ({"tools": [CLAUDE_TOOL | {"input_schema": {}}]}, "should be 'object'"),
        ({"tools": [CLAUDE_TOOL | {"strict": True}]}, "'additionalProperties'"),
        ({"tools": [CLAUDE_TOOL | {"defer_loading": True}]}, "cannot be deferred"),
        ({"messages": [USER, *build_round("a:0")]}, "id: String should match"),
        ({"messages": [USER, *build_round("a") * 2]}, "must be unique"),
        ({"messages": [USER, build_round("a")[0], USER]}, "without `tool_result`"),
        ({"messages": [USER, {"role": "assistant", "content": "a "}]}, "trailing whitespace"),
        ({"model": "claude-opus-4-8", "messages": [USER, {"role": "assistant", "content": "a"}]}, "prefill"),
        (
            {
                "messages": build_user(
                    {
                        "type": "document",
                        "source": {"type": "base64", "media_type": "application/pdf", "data": "YQ=="},
                    }
                )
            },
            "PDF specified was not valid",
        ),
    ],
}


@pytest.mark.parametrize(
    ("server", "fields", "message"),
    [
        pytest.param(server, *case, id=f"{server}-{case[1]}")
        for server, cases in REJECTIONS.items()
        for case in cases
    ],
)
def test_invalid_request_is_rejected(server, fields, message):
    validate_request, body = VALIDATORS[server]
    with pytest.raises(InvalidRequest, match=re.escape(message)):
        validate_request(body | fields)


@pytest.mark.slow
@pytest.mark.parametrize("client_protocol", ["messages", "chat", "responses"])
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_generated_conversation_is_valid_in_its_own_protocol(client_protocol, data):
    body = data.draw(generate_conversations(client_protocol, lenient=False, max_features=12)).requests[-1]
    # Clients send `reasoning_content` back to the Chat servers that return it, and OpenAI is not one of them.
    for message in body.get("messages", ()):
        message.pop("reasoning_content", None)
    VALIDATORS[client_protocol][0](body)


async def test_sdk_reads_the_rejected_parameter(provider):
    FakeOpenAI(provider)
    async with AsyncOpenAI(base_url=provider.url, api_key="dummy") as client:
        with pytest.raises(BadRequestError) as raised:
            await client.responses.create(model="gpt-5.5", input="Hello", max_output_tokens=1)
    assert (raised.value.param, raised.value.code) == ("max_output_tokens", "integer_below_min_value")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("codex"), reason="`codex` is not on PATH")
@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-6.3-astra", "gpt-9-future"])
async def test_real_codex_is_accepted(provider, tmp_path, model):
    fake = FakeOpenAI(provider)
    fake.add_replies(make_tool_call("exec_command", cmd="true"))
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(f"""
        model = "{model}"
        model_provider = "fake"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features = {{ plugins = false, apps = false }}
        model_providers.fake = {{ name = "fake", base_url = "{provider.url}", env_key = "FAKE_KEY" }}
    """)
    process = await asyncio.create_subprocess_exec(
        *("codex", "exec", "--skip-git-repo-check", "Run a command"),
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "FAKE_KEY": "dummy"},
        stdin=asyncio.subprocess.DEVNULL,
    )
    await process.wait()

    assert fake.rejections == []
    assert len(fake.accepted) == 2
