import json

import pytest

from proxy.messages.purpose import Purpose
from proxy.protocols.registry import PROTOCOLS
from proxy.utils.chunked_bytes import ChunkedBytes
from proxy.wire.parse_cache import ParseCache
from proxy.wire.view import View


async def read_view(headers, texts=("Hello",), **fields):
    body = {"messages": [{"role": "user", "content": text} for text in texts], **fields}
    return await View.read(ParseCache(), PROTOCOLS["chat"], ChunkedBytes(json.dumps(body).encode()), headers)


@pytest.mark.parametrize(
    ("user_agent", "name", "is_coding_agent"),
    [
        ("deepseek-harness/0.2", "dsh", True),
        ("claude-cli/2.1", "claude", True),
        ("codex_exec/0.1", "codex", True),
        ("opencode/1.0", "opencode", True),
        ("QwenCode/1.0", "qwen", True),
        ("curl/8", "other", False),
    ],
)
async def test_client_is_detected_by_user_agent(user_agent, name, is_coding_agent):
    view = await read_view({"user-agent": user_agent})
    assert (view.client, view.is_coding_agent) == (name, is_coding_agent)


@pytest.mark.parametrize(
    "header", ["x-session-affinity", "x-session-id", "x-opencode-session-id", "thread-id"]
)
async def test_cache_key_in_a_session_header_is_the_session_id(header):
    assert (await read_view({header: "key"}, prompt_cache_key="key")).session_id == "key"


@pytest.mark.parametrize("header", ["x-title", "user-agent", "originator", "http-referer"])
async def test_cache_key_in_another_header_is_not_a_session_id(header):
    assert (await read_view({header: "myapp"}, prompt_cache_key="myapp")).session_id is None


async def test_humans_omits_injected_texts():
    plugin_text = "\n Lint passed. \nNo warnings."
    event = {"type": "user/message", "data": {"source": {"kind": "plugin"}, "content": plugin_text}}
    texts = "<system-reminder>Be brief.", plugin_text, "Lint passed."
    view = await read_view({}, texts, dsh_session_log={"events": [event]})
    assert [view.text(human) for human in view.humans()] == ["Lint passed."]


async def test_purpose_equals_its_documented_string():
    assert (await read_view({"x-deepseek-harness-compact": "1"})).purpose == "compaction"


def test_only_the_conversation_is_edited():
    assert [purpose for purpose in Purpose if purpose.accepts_new_edits] == ["main"]
    assert [purpose for purpose in Purpose if purpose.replays_edits] == ["main", "compaction", "side"]
