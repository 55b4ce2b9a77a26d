"""The rules by which OpenAI rejects a Chat Completions request."""

from openai.types.chat import completion_create_params
from tests.support.openai import rules
from tests.support.validation import require


def validate_request(body):
    validate_structure(body)
    model = rules.get_model(body)
    is_reasoning = rules.validate_settings(body, body.get("reasoning_effort"), "reasoning_effort")
    if model.efforts:
        rules.require_supported(
            "max_tokens" not in body, "max_tokens", " Use 'max_completion_tokens' instead."
        )
        rules.require_supported(not body.get("stop"), "stop")
    require(
        model.accepts_chat_tools_with_reasoning or not (is_reasoning and body.get("tools")),
        f"Function tools with reasoning_effort are not supported for {body['model']} "
        "in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        "reasoning_effort",
    )
    rules.validate_array(body.get("stop"), "stop", 4)
    for index, tool in enumerate(body.get("tools", ())):
        rules.validate_function(tool[tool["type"]], f"tools[{index}].{tool['type']}")
    if output_format := body.get("response_format"):
        rules.validate_format(
            output_format["type"], output_format.get("json_schema"), "response_format", body["messages"]
        )


def validate_structure(body):
    """Applies the rules that are independent of the model, which other Chat servers also have."""
    rules.validate_body(body, completion_create_params, "CompletionCreateParams")
    rules.validate_array(body["messages"], "messages")
    rules.validate_array(body.get("tools"), "tools", 128)
    for name in ("max_tokens", "max_completion_tokens"):
        rules.validate_minimum(body, name, 1)
    message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    require(body.get("stream") or not body.get("stream_options"), message, "stream_options")
    _validate_tool_choice(body)
    for index, message in enumerate(body["messages"]):
        _validate_message(message, f"messages[{index}]")
    _validate_tool_pairs(body["messages"])


def _validate_tool_choice(body):
    for name in ("tool_choice", "parallel_tool_calls"):
        message = f"Invalid value for '{name}': '{name}' is only allowed when 'tools' are specified."
        require(name not in body or body.get("tools"), message, name)
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice["type"] != "allowed_tools":
        kind, name = choice["type"], choice[choice["type"]]["name"]
        require(
            any(tool.get(kind, {}).get("name") == name for tool in body["tools"]),
            f"Invalid value for 'tool_choice': no {kind} named '{name}' was specified in 'tools'.",
            "tool_choice",
        )


def _validate_message(message, path):
    content = message.get("content")
    rules.validate_array(content, f"{path}.content")
    rules.validate_array(message.get("tool_calls"), f"{path}.tool_calls", 128)
    require(
        content is not None or message.get("tool_calls") or message.get("refusal"),
        "Invalid value for 'content': expected a string, got null.",
        f"{path}.content",
    )
    for index, part in enumerate(content if isinstance(content, list) else ()):
        if part["type"] == "image_url":
            rules.validate_image_url(part["image_url"]["url"], f"{path}.content[{index}].image_url.url")
        elif part["type"] == "file":
            rules.validate_file(part["file"], f"{path}.content[{index}].file")
    for index, call in enumerate(message.get("tool_calls", ())):
        call_path = f"{path}.tool_calls[{index}]"
        rules.validate_string(call["id"], f"{call_path}.id", rules.MAX_ID_LENGTH)
        rules.validate_name(call[call["type"]]["name"], f"{call_path}.{call['type']}.name")


def _validate_tool_pairs(messages):
    pending_ids, answered_indexes = [], {}
    for index, message in enumerate([*messages, {"role": "user"}]):
        if message["role"] != "tool":
            require(
                not pending_ids,
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                "'tool_call_id'. The following tool_call_ids did not have response messages: "
                + ", ".join(pending_ids),
                f"messages.[{index}].role",
            )
            pending_ids, answered_indexes = [call["id"] for call in message.get("tool_calls", ())], {}
            continue
        call_id = message["tool_call_id"]
        require(
            call_id not in answered_indexes,
            f"Invalid parameter: Duplicate value for 'tool_call_id' of '{call_id}', "
            f"in messages[{answered_indexes.get(call_id)}] and messages[{index}].",
            f"messages.[{index}].tool_call_id",
        )
        require(
            call_id in pending_ids,
            # The misspelling is OpenAI's.
            "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
            "with 'tool_calls'.",
            f"messages.[{index}].role",
        )
        pending_ids.remove(call_id)
        answered_indexes[call_id] = index
