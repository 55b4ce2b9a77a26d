import pytest

from proxy.messages.quirks import Quirks
from proxy.protocols.translation import Translator
from proxy.utils.errors import RequestError
from tests.protocols.replies import PAIRS

SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}}}
FORMAT = {"name": "output", "strict": True, "schema": SCHEMA}
SETTINGS = {
    "messages": {
        "max_tokens": 9,
        "tool_choice": {"type": "tool", "name": "bash", "disable_parallel_tool_use": True},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "chat": {
        "max_tokens": 9,
        "tool_choice": {"type": "function", "function": {"name": "bash"}},
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
    },
    "responses": {
        "max_output_tokens": 9,
        "tool_choice": {"type": "function", "name": "bash"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", **FORMAT}},
        "store": False,
        "include": ["reasoning.encrypted_content"],
    },
}


def translate_fields(client, upstream, fields, **quirks):
    return Translator(client, upstream, Quirks(**quirks)).translate_fields(fields, [])[0]


@pytest.mark.parametrize(("client", "upstream"), PAIRS)
def test_settings_are_translated_and_unknown_fields_kept(client, upstream):
    kept = {"model": "m", "temperature": 0, "top_k": 5, "novel": {"b": None}, "blank": None}
    dropped = {"thinking": {"type": "enabled"}, "reasoning": {"effort": "low"}, "reasoning_effort": "low"}
    dropped |= {"enable_thinking": False, "metadata": {"a": "b"}, "top_p": None}
    assert translate_fields(client, upstream, SETTINGS[client] | kept | dropped) == SETTINGS[upstream] | kept


def test_required_fields_are_added():
    fields = {"stream": True, "max_tokens": 9, "stop_sequences": ["x"], "output_config": {"effort": "max"}}
    assert translate_fields(
        "messages",
        "chat",
        fields | {"tool_choice": {"type": "any"}},
        max_tokens_field="max_completion_tokens",
    ) == {
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens": 9,
        "stop": ["x"],
        "tool_choice": "required",
    }
    fields = {"stop": "x", "n": 1, "presence_penalty": 0.0, "tool_choice": "required", "max_tokens": None}
    assert translate_fields("chat", "messages", fields) == {
        "max_tokens": 32_000,
        "stop_sequences": ["x"],
        "tool_choice": {"type": "any"},
    }


@pytest.mark.parametrize(
    ("client", "upstream", "fields", "cause"),
    [
        ("chat", "messages", {"n": 2}, "`n`"),
        ("chat", "messages", {"modalities": ["text", "audio"]}, "modalities"),
        ("chat", "messages", {"logprobs": True}, "logprobs"),
        ("chat", "responses", {"tool_choice": {"type": "allowed_tools"}}, "allowed_tools"),
        ("responses", "chat", {"previous_response_id": "r"}, "previous_response_id"),
        ("responses", "chat", {"background": True}, "background"),
        ("messages", "chat", {"tool_choice": "auto"}, "malformed field"),
    ],
)
def test_untranslatable_field_is_named_in_error(client, upstream, fields, cause):
    with pytest.raises(RequestError, match=cause):
        translate_fields(client, upstream, fields)
