"""The strict fake Claude rejects invalid requests and misses the cache where Anthropic does."""

import pytest

from tests.support.claude.prompt import PromptCache
from tests.support.claude.rules import validate_request
from tests.support.validation import InvalidRequest

MARKER = {"type": "ephemeral"}
TEXT = {"type": "text", "text": "Hello " * 100}
MARKED_TEXT = TEXT | {"cache_control": MARKER}
HOUR_TEXT = TEXT | {"cache_control": MARKER | {"ttl": "1h"}}
USER = {"role": "user", "content": "Hello"}
CALL = {"type": "tool_use", "id": "call_1", "name": "bash", "input": {}}
THINKING = {"type": "thinking", "thinking": "Plan.", "signature": "forged"}
TOOL_ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "bash"}}


def build_request(*content, **fields):
    messages = [{"role": "user", "content": list(content or [TEXT])}]
    return {"model": "claude-opus-5", "max_tokens": 4096, "messages": messages} | fields


def build_history(role, *content):
    return [USER, {"role": role, "content": list(content)}, USER]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (build_request(dsh_session_log={}), "dsh_session_log: Extra inputs"),
        (build_request(context_management={}), "context_management: Extra inputs"),
        (build_request(max_tokens=256_000), "max_tokens: 256000 > 128000"),
        (build_request(thinking={"type": "enabled"}), "budget_tokens: Field required"),
        (build_request(thinking={"type": "enabled", "budget_tokens": 2000}), "not supported for this model"),
        (build_request({"type": "text", "text": " "}), "must be non-empty"),
        (build_request(*[MARKED_TEXT] * 5), "A maximum of 4"),
        (build_request(MARKED_TEXT, HOUR_TEXT), "must not come after"),
        (build_request(messages=build_history("assistant", CALL)), "without `tool_result`"),
        (build_request(messages=build_history("assistant", THINKING, TEXT)), "Invalid `signature`"),
        (
            build_request(messages=build_history("assistant", THINKING | {"cache_control": MARKER})),
            "Extra inputs",
        ),
        (build_request(messages=build_history("system", TEXT)), "must precede an 'assistant'"),
        (build_request(messages=build_history("system", TOOL_ADDITION)[:2]), "requires a beta header"),
    ],
)
def test_invalid_request_is_rejected(body, message):
    with pytest.raises(InvalidRequest, match=message):
        validate_request(body, betas=set())


@pytest.mark.parametrize(
    ("second_request", "elapsed_seconds", "min_cached_tokens", "is_hit"),
    [
        (build_request(TEXT, MARKED_TEXT), 299, 100, True),
        (build_request(TEXT, MARKED_TEXT), 301, 100, False),
        (build_request(TEXT, MARKED_TEXT), 0, 1024, False),
        (build_request(TEXT, TEXT), 0, 100, False),
        (build_request(*[TEXT] * 19, MARKED_TEXT), 0, 100, True),
        (build_request(*[TEXT] * 20, MARKED_TEXT), 0, 100, False),
        (build_request(MARKED_TEXT, output_config={"effort": "low"}), 0, 100, False),
        (build_request(MARKED_TEXT, tools=[{"name": "bash"}]), 0, 100, False),
    ],
    ids=["live", "expired", "too-small", "unmarked", "in-lookback", "past-lookback", "effort", "tools"],
)
def test_cache_hit_depends_on_documented_conditions(
    second_request, elapsed_seconds, min_cached_tokens, is_hit
):
    cache = PromptCache()
    cache.process_request(build_request(MARKED_TEXT), min_cached_tokens)
    cache.current_time += elapsed_seconds
    assert (cache.process_request(second_request, min_cached_tokens).read_tokens > 0) == is_hit
