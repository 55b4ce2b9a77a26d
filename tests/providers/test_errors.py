import json

import deepseek_recipe as recipe
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from proxy.messages.effort import EFFORT_LEVELS
from proxy.protocols.effort import load_dialects
from proxy.providers import errors
from proxy.providers.errors import ProviderError
from tests.support.provider_errors import PROVIDER_ERRORS, make_error_case, openai

seeded = settings(derandomize=True, deadline=None)
NO_IMAGES = "This model does not support image"
NO_IMAGES_JSON = json.dumps(openai(NO_IMAGES))


def classify_error(status, body):
    return replace(errors.classify_error(status, body), search_text="")


@pytest.mark.parametrize("name", PROVIDER_ERRORS)
def test_provider_error_is_classified(name):
    status, body, expected = PROVIDER_ERRORS[name]
    assert classify_error(status, body) == expected
    assert expected.dialect in (None, *load_dialects())


@pytest.mark.parametrize(
    "body",
    [
        NO_IMAGES,
        f"\ufeff{NO_IMAGES_JSON}\r\n",
        f"\n\n[{NO_IMAGES_JSON}, {NO_IMAGES_JSON}]",
        f"event:error\ndata:{NO_IMAGES_JSON}\n\n",
        json.dumps({"error": NO_IMAGES}),
        json.dumps({"detail": [{"loc": ["body", 0], "msg": NO_IMAGES}]}),
        json.dumps({"base_resp": {"status_code": 2013, "status_msg": NO_IMAGES}}),
        json.dumps(openai("Provider returned error", metadata={"raw": NO_IMAGES_JSON})),
        json.dumps(openai(f"BadRequestError: upstream said {NO_IMAGES_JSON}")),
    ],
)
def test_message_is_found_in_any_format(body):
    assert classify_error(400, body.encode()) == ProviderError("image", NO_IMAGES)


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (400, "API key not valid. Please pass a valid API key.", "other"),
        (400, "Your credit balance is too low", "other"),
        (400, "Content Exists Risk", "other"),
        (400, "Input data may contain inappropriate content.", "other"),
        (400, "Model Not Exist", "other"),
        (400, "file not found", "other"),
        (404, "The model `reasoning-effort-1` does not exist", "other"),
        (404, "Not Found", "other"),
        (413, "Request too large on tokens per minute (TPM)", "other"),
        (413, "Request Entity Too Large", "overflow"),
        (500, "Internal Server Error", "other"),
        (422, "Unprocessable", "invalid"),
        (400, "This model does not support image format bmp", "invalid"),
        (400, "image exceeds 5 MB maximum", "invalid"),
        (400, "Invalid temperature for kimi-k2-thinking", "invalid"),
        (400, "[{'loc': ('body', 'top_k'), 'msg': 'Not a number', 'input': 'my best effort'}]", "invalid"),
        (400, "gemma3 does not support tools", "tools"),
        (400, "tools.3.custom.input_schema: JSON schema is invalid", "tools"),
    ],
)
def test_cause_requires_matching_wording(status, message, cause):
    status, body, expected = make_error_case(cause, message, status=status)
    assert replace(classify_error(status, body), is_quota_exhausted=False) == expected


@pytest.mark.parametrize("status", [401, 402, 403, 429, 502, 503])
def test_account_and_service_errors_have_cause_other(status):
    assert {classify_error(status, body).cause for _, body, _ in PROVIDER_ERRORS.values()} == {"other"}


def test_rejected_level_is_not_listed_as_accepted():
    provider_error = classify_error(400, b"reasoning_effort must be one of 'low', 'xhigh', got 'max'")
    assert provider_error.levels == ("low", "xhigh")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"reasoning_effort": "off"}, {"cause": "effort", "levels": EFFORT_LEVELS}),
        ({"thinking": {"type": "between_tools"}}, {"cause": "effort"}),
        ({"max_tokens": 999999}, {"cause": "output_limit", "limit": 393216}),
        ({"messages": [{"role": "developer", "content": "Hi"}]}, {"cause": "role"}),
        ({"messages": [{"role": "user", "content": "\udc00"}]}, {"cause": "surrogate"}),
        ({"messages": [{"role": "user", "content": [{"type": "redacted_thinking"}]}]}, {"cause": "invalid"}),
    ],
)
def test_deepseek_library_errors_are_classified(change, expected):
    body = {"model": "DeepSeek-V4.1-Flash", "messages": [{"role": "user", "content": "Hi"}]} | change
    with pytest.raises((ValueError, recipe.ConversionError)) as error:
        recipe.ChatCompletionRequest(json.dumps(body).encode()).convert(recipe.ConversionOptions())
    message = str(error.value)
    assert classify_error(400, json.dumps(openai(message)).encode()) == ProviderError(
        message=message, **expected
    )


@pytest.mark.parametrize(
    ("start", "repeated", "end"),
    [
        (b"", b"", b""),
        (b"", b'{"error":', b"}"),
        (b"max_tokens: 1 > ", b"9", b""),
        (b"", b"max_tokens model file role ", b""),
        (b'{"error":[', b"{},", b"0]}"),
        (b"", b"\xff{", b"}"),
    ],
)
def test_huge_and_malformed_bodies_name_no_cause(start, repeated, end):
    assert classify_error(400, start + repeated * 100_000 + end).cause == "invalid"


keys = st.sampled_from(["error", "message", "detail", "param", "raw", "x"])
json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=10),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner) | inner.map(json.dumps),
    max_leaves=6,
)


@seeded
@given(st.binary() | json_values.map(lambda value: json.dumps(value).encode()))
def test_random_body_has_default_cause_and_printable_message(body):
    provider_error = classify_error(400, body)
    assert provider_error.cause == "invalid"
    assert len(provider_error.message.encode()) <= 3 * len(body)


@seeded
@given(st.sampled_from(sorted(PROVIDER_ERRORS)), st.integers(1, 2))
def test_gateway_wrapping_does_not_change_classification(name, gateways):
    status, body, expected = PROVIDER_ERRORS[name]
    for _ in range(gateways):
        body = json.dumps({"error": {"message": f"Upstream error: {body.decode()}"}}).encode()
    assert classify_error(status, body) == expected
