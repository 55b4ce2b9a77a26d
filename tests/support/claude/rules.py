"""The documented rules by which Anthropic rejects a Messages request."""

import re

from anthropic.types import message_create_params
from anthropic.types.beta import message_create_params as beta_params

from tests.support.claude.models import MODELS
from tests.support.claude.prompt import TTL_SECONDS, compute_hash, get_blocks, list_blocks
from tests.support.validation import get_fields, has_media_type, require, validate_type

MAX_MARKERS = 4
# The SDK no longer has these fields, but older models accept them.
_SAMPLING_TYPES = {"temperature": float, "top_p": float, "top_k": int}
_BETA_FIELDS = get_fields(beta_params.MessageCreateParamsBase).keys() - get_fields(
    message_create_params.MessageCreateParamsBase
)


def compute_signature(body, thinking, preceding_blocks):
    """Newer models bind a thinking block to the tools, system prompt and messages before its turn."""
    prefix = [(block.role, block.value) for block in preceding_blocks if block.is_cacheable]
    return compute_hash(thinking, prefix if MODELS[body["model"]].binds_thinking else None)


def validate_request(body, betas):
    schema = "MessageCreateParamsStreaming" if body.get("stream") else "MessageCreateParamsNonStreaming"
    validate_type(
        {name: body[name] for name in body if name not in _SAMPLING_TYPES}, getattr(beta_params, schema)
    )
    for name in body.keys() & _BETA_FIELDS:
        require(betas, f"{name}: Extra inputs are not permitted")
    require(body["model"] in MODELS, f"model: {body['model']} not found")
    require(body["messages"], "messages: at least one message is required")
    _validate_settings(body, MODELS[body["model"]])
    _validate_sampling(body, MODELS[body["model"]])
    _validate_tools(body)
    _validate_tool_choice(body, MODELS[body["model"]])
    _validate_prefill(body["messages"][-1], MODELS[body["model"]])
    _validate_system_messages(body, betas)
    _validate_tool_pairs(body["messages"])
    _validate_blocks(body)
    _validate_markers(body)


def _validate_settings(body, model):
    max_tokens, thinking = body["max_tokens"], body.get("thinking", {})
    require(
        max_tokens <= model.max_tokens,
        f"max_tokens: {max_tokens} > {model.max_tokens}, which is the maximum number of output tokens",
    )
    for sequence in body.get("stop_sequences", ()):
        require(sequence.strip(), "stop_sequences: each stop sequence must contain non-whitespace")
    if output_format := body.get("output_config", {}).get("format"):
        _validate_strict_schema(output_format["schema"], "output_config.format.schema")
    if thinking and (kind := thinking["type"]) not in model.thinking_types:
        require(kind != "adaptive", "adaptive thinking is not supported on this model")
        hint = ' Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        require(False, f'"thinking.type.{kind}" is not supported for this model.{hint}')
    if (budget := thinking.get("budget_tokens")) is not None:
        require(budget >= 1024, "thinking.enabled.budget_tokens: Input should be at least 1024")
        require(budget < max_tokens, "`max_tokens` must be greater than `thinking.budget_tokens`")
    if effort := body.get("output_config", {}).get("effort"):
        require(model.efforts, "This model does not support the effort parameter.")
        require(
            effort in model.efforts,
            f"This model does not support effort level '{effort}'. "
            f"Supported levels: {', '.join(model.efforts)}.",
        )


def _validate_sampling(body, model):
    for name, expected in _SAMPLING_TYPES.items():
        if name in body:
            validate_type(body[name], expected, name)
            require(model.accepts_sampling, f"`{name}` is deprecated for this model.")
            require(name == "top_k" or 0 <= body[name] <= 1, f"{name}: range: 0..1")
    require(
        not ("temperature" in body and "top_p" in body),
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
    )
    if body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        require(
            body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled."
        )
        require(
            body.get("top_p", 1) >= 0.95,
            "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled.",
        )
        require("top_k" not in body, "`top_k` must be unset when thinking is enabled.")


def _validate_strict_schema(schema, path):
    require(
        schema.get("type") != "object" or schema.get("additionalProperties") is False,
        f"{path}: For 'object' type, 'additionalProperties' must be explicitly set to false",
    )
    for child in schema.get("properties", {}).values():
        _validate_strict_schema(child, path)


def _validate_tool_choice(body, model):
    choice = body.get("tool_choice", {})
    if choice.get("type") not in ("any", "tool"):
        return
    names = [tool["name"] for tool in body.get("tools", ())]
    require(names, f"tool_choice.{choice['type']} may only be specified while providing tools")
    require(choice.get("name", names[0]) in names, f"Tool '{choice.get('name')}' not found in provided tools")
    require(model.accepts_forced_tool, 'tool_choice: type "tool" and "any" are not supported for this model.')
    # Adaptive thinking permits a forced tool.
    require(
        body.get("thinking", {}).get("type") != "enabled",
        "Thinking may not be enabled when tool_choice forces tool use.",
    )


def _validate_prefill(last_message, model):
    if last_message["role"] != "assistant":
        return
    for block in get_blocks(last_message["content"])[-1:]:
        text = block.get("text", "")
        require(
            text == text.rstrip(), "messages: final assistant content cannot end with trailing whitespace"
        )
    require(
        model.accepts_prefill,
        "This model does not support assistant message prefill. "
        "The conversation must end with a user message.",
    )


def _validate_source(block, path):
    source = block["source"]
    if source["type"] == "base64":
        problem = (
            "The PDF specified was not valid."
            if block["type"] == "document"
            else "Image does not match the provided media type"
        )
        require(has_media_type(source["data"], source["media_type"]), f"{path}.source.base64.data: {problem}")
    elif source["type"] == "url":
        require(source["url"].startswith("https://"), f"{path}.source.url: Only HTTPS URLs are supported.")
    require(block.get("title") != "", f"{path}.title: String should have at least 1 character")


def _validate_tools(body):
    tools = body.get("tools", [])
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    require(
        not tools or not all(tool.get("defer_loading") for tool in tools),
        "At least one tool must have defer_loading=false. All tools cannot be deferred.",
    )
    for index, tool in enumerate(tools):
        if (schema := tool.get("input_schema")) is not None:
            path = f"tools.{index}.custom.input_schema"
            require(
                not schema.keys() & {"oneOf", "allOf", "anyOf"},
                f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level",
            )
            require(schema.get("type") == "object", f"{path}.type: Input should be 'object'")
            if tool.get("strict"):
                _validate_strict_schema(schema, path)
        require(
            re.fullmatch(r"[\w-]{1,128}", tool["name"], re.ASCII),
            f"tools.{index}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'",
        )
        require(
            not (tool.get("defer_loading") and tool.get("cache_control")),
            f"tools.{index}: cannot have both defer_loading=true and cache_control set",
        )


def _validate_system_messages(body, betas):
    roles = [message["role"] for message in body["messages"]]
    for index, message in enumerate(body["messages"]):
        if message["role"] != "system":
            continue
        require(MODELS[body["model"]].accepts_system_messages, "role 'system' is not supported on this model")
        if message.get("output_config"):
            is_enabled = {"mid-conversation-output-config-2026-07-01", "per-turn-control-2026-07-01"} & betas
            require(is_enabled, f"messages.{index}.output_config: Extra inputs are not permitted")
        if not (content := get_blocks(message.get("content"))):
            continue
        before = [role for role in roles[:index] if role != "system"][-1:]
        after = [role for role in roles[index:] if role != "system"][:1]
        require(before == ["user"], f"messages.{index}: role 'system' must follow a 'user' message")
        require(after != ["user"], f"messages.{index}: role 'system' must precede an 'assistant' message")
        for block in (block for block in content if block["type"] != "text"):
            is_enabled = {"mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15"} & betas
            require(is_enabled, f"messages.{index}: Input tag '{block['type']}' requires a beta header")


def _validate_tool_pairs(messages):
    """Consecutive messages with one role are one turn, whose results must come first."""
    pending_ids, used_ids = set(), set()
    for index, message in enumerate(messages):
        for block in get_blocks(message.get("content")):
            if block["type"] == "tool_result":
                require(
                    block["tool_use_id"] in pending_ids,
                    f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks",
                )
                pending_ids.remove(block["tool_use_id"])
            elif message["role"] != "assistant" or messages[index - 1]["role"] != "assistant":
                is_same_turn = (
                    message["role"] == "assistant" and block is not get_blocks(message["content"])[0]
                )
                require(
                    is_same_turn or not pending_ids,
                    f"messages.{index}: `tool_use` ids were found without `tool_result` blocks after",
                )
            if block["type"] == "tool_use":
                require(
                    re.fullmatch(r"[\w-]+", block["id"], re.ASCII),
                    f"messages.{index}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
                )
                require(block["id"] not in used_ids, f"messages.{index}: `tool_use` ids must be unique")
                pending_ids.add(block["id"])
                used_ids.add(block["id"])
    require(not pending_ids, "messages: `tool_use` ids were found without `tool_result` blocks")


def _validate_blocks(body):
    for index, message in enumerate(body["messages"]):
        has_content = message.get("content") or message.get("output_config")
        require(has_content, f"messages.{index}: all messages must have non-empty content")
    blocks, turn_start = list_blocks(body), 0
    for index, block in enumerate(blocks):
        if block.role != "assistant":
            turn_start = index + 1
        if block.value.get("type") == "text":
            require(block.value["text"].strip(), f"{block.path}: text content blocks must be non-empty")
        elif block.value.get("type") in ("image", "document"):
            _validate_source(block.value, block.path)
        elif block.value.get("type") == "tool_result":
            _validate_result(block.value, block.path)
        elif block.value.get("type") == "thinking":
            expected = compute_signature(body, block.value["thinking"], blocks[:turn_start])
            require(
                block.value["signature"] == expected, f"{block.path}: Invalid `signature` in `thinking` block"
            )


def _validate_result(result, path):
    content = result.get("content") or []
    require(content or not result.get("is_error"), f"{path}: content cannot be empty if `is_error` is true")
    for block in content:
        if block["type"] in ("image", "document"):
            _validate_source(block, path)
        require(block.get("text") != "", f"{path}: text content blocks must be non-empty")


def _validate_markers(body):
    ttls = [TTL_SECONDS[marker.get("ttl", "5m")] for block in list_blocks(body) for marker in block.markers]
    require(
        len(ttls) <= MAX_MARKERS,
        f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {len(ttls)}.",
    )
    require(
        ttls == sorted(ttls, reverse=True),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
    )
