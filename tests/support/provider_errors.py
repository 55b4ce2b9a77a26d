"""Providers' error responses, each with its expected classification.

The messages are real. If only the message is known, it is wrapped in that provider's usual error body.
"""

import json
from typing import NamedTuple

from proxy.providers.errors import ProviderError


class Case(NamedTuple):
    status: int
    body: bytes
    expected: ProviderError


def openai(message, **error_fields):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None} | error_fields}


def build_anthropic_body(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def build_zai_body(message):
    return {"error": {"code": "1210", "message": message}}


def build_gemini_body(message):
    return [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]


def build_flat_body(message):
    return {"object": "error", "message": message, "type": "BadRequestError", "code": 400}


def build_llamacpp_body(message):
    return {"error": {"code": 500, "message": message, "type": "server_error"}}


def bind_error_fields(**error_fields):
    return lambda message: openai(message, **error_fields)


def make_error_case(cause, message, build_body=openai, status=400, levels="", **details):
    body = json.dumps(build_body(message), ensure_ascii=False).encode()
    return Case(status, body, ProviderError(cause, message, tuple(levels.split()), **details))


SERDE_PREFIX = "Failed to deserialize the JSON body into the target type: "
DEEPSEEK_EFFORT = (
    f"{SERDE_PREFIX}reasoning_effort: unknown variant `bogus`, expected one of `none`, `minimal`, `low`, "
    "`medium`, `high`, `xhigh`, `max` at line 1 column 74"
)
ALL_LEVELS = "off minimal low medium high xhigh max"
QWEN_TEMPLATE = "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low."

EFFORT = {
    "deepseek-effort": make_error_case("effort", DEEPSEEK_EFFORT, levels=ALL_LEVELS),
    "deepseek-effort-422": make_error_case("effort", DEEPSEEK_EFFORT, status=422, levels=ALL_LEVELS),
    "deepseek-off-with-effort": make_error_case(
        "effort", "thinking options type cannot be disabled when reasoning_effort is set"
    ),
    "openai-chat-none": make_error_case(
        "effort",
        "Unsupported value: 'reasoning_effort' does not support 'none' with this model. Supported values "
        "are: 'low', 'medium', 'high', and 'xhigh'.",
        bind_error_fields(param="reasoning_effort", code="unsupported_value"),
        levels="low medium high xhigh",
        cannot_disable=True,
    ),
    "openai-chat-tools": make_error_case(
        "effort",
        "Function tools with reasoning_effort are not supported for gpt-5.6-luna in /v1/chat/completions."
        " To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        levels="off",
    ),
    "openai-responses-minimal": make_error_case(
        "effort",
        "Unsupported value: 'minimal' is not supported with the 'gpt-5.5' model. Supported values are: "
        "'none', 'low', 'medium', 'high', and 'xhigh'.",
        bind_error_fields(param="reasoning.effort"),
        levels="off low medium high xhigh",
    ),
    "anthropic-level": make_error_case(
        "effort",
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.",
        build_anthropic_body,
        levels="low medium high max",
    ),
    "anthropic-enabled": make_error_case(
        "effort",
        '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" and '
        '"output_config.effort" to control thinking behavior.',
        build_anthropic_body,
        dialect="anthropic-adaptive",
    ),
    "anthropic-adaptive": make_error_case(
        "effort",
        "adaptive thinking is not supported on this model",
        build_anthropic_body,
        dialect="anthropic-budget",
    ),
    "zai-always-thinks": make_error_case(
        "effort",
        "This model always engages in thinking and cannot be disabled; please use low, high, or max",
        build_zai_body,
        levels="low high max",
        cannot_disable=True,
    ),
    "zai-always-thinks-chinese": make_error_case(
        "effort",
        "该模型始终思考，不支持关闭思考；请使用 low、high 或 max。",
        build_zai_body,
        levels="low high max",
        cannot_disable=True,
    ),
    "dashscope-switch": make_error_case(
        "effort",
        "<400> InternalError.Algo.InvalidParameter: The value of the enable_thinking parameter is "
        "restricted to True.",
        cannot_disable=True,
    ),
    "dashscope-level": make_error_case(
        "effort",
        "'reasoning_effort' must be one of: 'low', 'medium', 'high', 'xhigh', 'max'",
        bind_error_fields(code="invalid_parameter_error"),
        levels="low medium high xhigh max",
    ),
    "kimi-always-thinks": make_error_case(
        "effort", "invalid thinking: only type=enabled is allowed for this model", cannot_disable=True
    ),
    "minimax-type": make_error_case(
        "effort",
        'invalid params, invalid thinking.type: "enabled" (allowed: adaptive, disabled) (2013)',
        dialect="thinking-adaptive",
    ),
    "openrouter-mandatory": make_error_case(
        "effort", "Reasoning is mandatory for this endpoint and cannot be disabled.", cannot_disable=True
    ),
    "gemini-unknown-field": make_error_case(
        "effort",
        'Invalid JSON payload received. Unknown name "thinking": Cannot find field',
        build_gemini_body,
    ),
    "vllm-template": make_error_case("effort", QWEN_TEMPLATE, levels="low medium xhigh"),
    "sglang-template": make_error_case("effort", QWEN_TEMPLATE, build_flat_body, levels="low medium xhigh"),
    "llamacpp-template": make_error_case(
        "effort", QWEN_TEMPLATE, build_llamacpp_body, 500, levels="low medium xhigh"
    ),
    "vllm-deepseek": make_error_case(
        "effort",
        "DeepSeek V4.1 reasoning_effort must be low, high, xhigh, max, or an integer within [1, 100] in "
        "chat_template_kwargs",
        levels="low high xhigh max",
    ),
    "ollama-no-thinking": make_error_case("effort", '"llama3.2" does not support thinking'),
    "ollama-level": make_error_case(
        "effort",
        'invalid reasoning value: "x" (must be "minimal", "low", "medium", "high", "xhigh", "ultra", '
        '"max", or "none")',
        levels=ALL_LEVELS,
    ),
}

IMAGES = {
    "deepseek-image": make_error_case("image", "This model does not support image"),
    "deepseek-image-variant": make_error_case(
        "image",
        "Failed to deserialize the JSON body into the target type: messages[1]: unknown variant "
        "`image_url`, expected `text` at line 1 column 212",
    ),
    "openai-image": make_error_case(
        "image",
        "Invalid content type. image_url is only supported by certain models.",
        bind_error_fields(param="messages.[0].content.[1].type"),
    ),
    "zai-image": make_error_case(
        "image", "messages.content.type is invalid, allowed values: ['text']", build_zai_body
    ),
    "dashscope-image": make_error_case(
        "image",
        "The provided messages input is invalid. The error info is [Unexpected item type in content].",
    ),
    "kimi-image": make_error_case("image", "Image input not supported for model moonshot-v1-8k"),
    "openrouter-image": make_error_case(
        "image", "No endpoints found that support image input", bind_error_fields(code=404), 404
    ),
    "vllm-image": make_error_case(
        "image",
        "Qwen/Qwen3-8B is not a multimodal model",
        bind_error_fields(type="BadRequestError", code=400),
    ),
    "sglang-image": make_error_case(
        "image",
        "Model only supports text input; received unsupported content type 'image_url'.",
        build_flat_body,
    ),
    "llamacpp-image": make_error_case(
        "image",
        "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
        build_llamacpp_body,
        500,
    ),
    "ollama-image": make_error_case(
        "image", "Multimodal data provided, but model does not support multimodal requests."
    ),
}

HISTORY = {
    "deepseek-chat-reasoning": make_error_case(
        "reasoning", "The `reasoning_content` in the thinking mode must be passed back to the API."
    ),
    "deepseek-messages-reasoning": make_error_case(
        "reasoning", "The `content[].thinking` in the thinking mode must be passed back to the API."
    ),
    "kimi-reasoning": make_error_case(
        "reasoning",
        "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2",
    ),
    "gemini-signature": make_error_case(
        "reasoning", "Function call is missing a thought_signature in functionCall parts.", build_gemini_body
    ),
    "deepseek-surrogate": make_error_case(
        "surrogate", "invalid JSON request: unexpected end of hex escape at line 1 column 58"
    ),
    "deepseek-role": make_error_case(
        "role",
        "Failed to deserialize the JSON body into the target type: messages[0].role: unknown variant "
        "`developer`, expected one of `system`, `user`, `assistant`, `tool`, `latest_reminder` at line 1 "
        "column 60",
    ),
    "dashscope-role": make_error_case(
        "role", "developer is not one of ['system', 'assistant', 'user', 'tool', 'function']"
    ),
    "template-role": make_error_case("role", "chat template rejected the request: Unexpected message role."),
}

SIZES = {
    "deepseek-output": make_error_case(
        "output_limit", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", limit=8192
    ),
    "dashscope-output": make_error_case(
        "output_limit",
        "<400> InternalError.Algo.InvalidParameter: Range of max_tokens should be [1, 8192]",
        limit=8192,
    ),
    "zai-output": make_error_case(
        "output_limit", "max_tokens参数非法：限制数值范围[1,131072]", build_zai_body, limit=131072
    ),
    "openai-output": make_error_case(
        "output_limit",
        "max_tokens is too large: 256000. This model supports at most 16384 completion tokens, whereas "
        "you provided 256000.",
        limit=16384,
    ),
    "anthropic-output": make_error_case(
        "output_limit",
        "max_tokens: 256000 > 64000, which is the maximum allowed number of output tokens for "
        "claude-haiku-4-5",
        build_anthropic_body,
        limit=64000,
    ),
    "gateway-output": make_error_case(
        "output_limit",
        "The parameter max_tokens specified in the request is not valid: integer above maximum value, "
        "expected a value <= 32768, but got 64000 instead.",
        limit=32768,
    ),
    "vllm-output": make_error_case(
        "output_limit",
        "'max_tokens' or 'max_completion_tokens' is too large: 256000. This model's maximum context "
        "length is 32768 tokens and your request has 10694 input tokens (256000 > 32768 - 10694).",
        limit=8192,
    ),
    "vllm-overflow": make_error_case(
        "overflow",
        "'max_tokens' or 'max_completion_tokens' is too large: 8192. This model's maximum context length "
        "is 32768 tokens and your request has 24577 input tokens (8192 > 32768 - 24577).",
    ),
    "deepseek-overflow": make_error_case(
        "overflow",
        "This model's maximum context length is 1048576 tokens. However, you requested 1056000 tokens "
        "(800000 in the messages, 256000 in the completion).",
    ),
    "openai-overflow": make_error_case(
        "overflow",
        "Your input exceeds the context window of this model.",
        bind_error_fields(code="context_length_exceeded"),
    ),
    "anthropic-overflow": make_error_case(
        "overflow", "prompt is too long: 213462 tokens > 200000 maximum", build_anthropic_body
    ),
    "dashscope-bytes": make_error_case("overflow", "Exceeded limit on max bytes to request body : 6291456"),
    "kimi-bytes": make_error_case("overflow", "total message size 2200000 exceeds limit 2097152"),
}

UNNAMED = {
    "gemini-invalid": make_error_case("invalid", "Request contains an invalid argument.", build_gemini_body),
    "openai-verbosity": make_error_case(
        "invalid",
        "Unsupported value: 'low' is not supported with the 'gpt-5.5' model. Supported values are: 'medium'.",
        bind_error_fields(param="text.verbosity"),
    ),
    "anthropic-bound-thinking": make_error_case(
        "signature",
        "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        build_anthropic_body,
    ),
}

PROVIDER_ERRORS = EFFORT | IMAGES | HISTORY | SIZES | UNNAMED
"""All cases, by name."""
