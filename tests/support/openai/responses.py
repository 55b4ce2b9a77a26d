"""The rules by which OpenAI rejects a Responses request. The fake stores no responses and no items."""

import re
from base64 import b64encode

from openai.types.responses import response_create_params
from tests.support.openai import rules
from tests.support.validation import require

_ENCRYPTED_PREFIX = "gAAAAA"
_CALL_LABELS = {
    "function_call": "function call",
    "custom_tool_call": "custom tool call",
    "tool_search_call": "tool search call",
}
_CALL_BY_OUTPUT = {
    "function_call_output": "function_call",
    "custom_tool_call_output": "custom_tool_call",
    "tool_search_output": "tool_search_call",
}
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}


def encrypt_reasoning(text):
    return _ENCRYPTED_PREFIX + b64encode(text.encode()).decode()


def validate_request(body):
    rules.validate_body(body, response_create_params, "ResponseCreateParams")
    rules.validate_settings(body, (body.get("reasoning") or {}).get("effort"), "reasoning.effort")
    rules.validate_minimum(body, "max_output_tokens", 16)
    require(
        rules.get_model(body).efforts or "reasoning.encrypted_content" not in (body.get("include") or ()),
        "Encrypted content is not supported with this model.",
        "include",
    )
    previous_id = body.get("previous_response_id")
    require(
        not previous_id,
        f"Previous response with id '{previous_id}' not found.",
        "previous_response_id",
        "previous_response_not_found",
    )
    message = (
        """One of "input" or "previous_response_id" or 'prompt' or 'conversation_id' must be provided."""
    )
    require(body.get("input"), message, code="missing_required_parameter")
    items = [] if isinstance(body["input"], str) else body["input"]
    if output_format := body.get("text", {}).get("format"):
        rules.validate_format(output_format["type"], output_format, "text.format", body["input"])
    _validate_tools(body.get("tools", ()), "tools")
    _validate_tool_selection(body, items)
    _validate_item_ids(items, body.get("store") is not False)
    for index, item in enumerate(items):
        _validate_item(item, f"input[{index}]")
        if item.get("type") == "reasoning":
            _validate_reasoning(item, items[index + 1 :])
    _validate_tool_pairs(items)


def _validate_tools(tools, path):
    for index, tool in enumerate(tools):
        if tool["type"] in ("function", "custom", "namespace"):
            rules.validate_function(tool, f"{path}[{index}]")
        if tool["type"] == "namespace":
            rules.validate_array(tool["tools"], f"{path}[{index}].tools")
            _validate_tools(tool["tools"], f"{path}[{index}].tools")


def _validate_tool_selection(body, items):
    tools = [tool for source in (body, *items) for tool in source.get("tools", ())]
    has_search = any(tool["type"] == "tool_search" for tool in tools)
    message = f"Tool 'tool_search' is not supported with {body['model']}."
    require(not has_search or rules.get_model(body).accepts_tool_search, message, "tools")
    require(
        has_search or not any(tool.get("defer_loading") for tool in body.get("tools", ())),
        "Invalid Value: 'tools.defer_loading'. Deferred tools require tools.tool_search.",
        "tools.defer_loading",
    )
    choice = body.get("tool_choice")
    require(
        tools or choice != "required",
        "Tool choice 'required' must be specified with 'tools' parameter.",
        "tool_choice",
    )
    if isinstance(choice, dict) and "name" in choice:
        require(
            any((tool["type"], tool.get("name")) == (choice["type"], choice["name"]) for tool in tools),
            f"Tool choice '{choice['name']}' not found in 'tools' parameter.",
            "tool_choice",
        )


def _get_type(item):
    return item.get("type") or ("message" if "role" in item else "item_reference")


def _validate_item_ids(items, is_stored):
    used_ids = set()
    for index, item in enumerate(items):
        if (item_id := item.get("id")) is None:
            continue
        path, item_type = f"input[{index}].id", _get_type(item)
        rules.validate_string(item_id, path, rules.MAX_ID_LENGTH)
        problem = (
            f"'{item_id}'. Expected an ID that contains letters, numbers, underscores, or dashes, "
            "but this value contained additional characters."
        )
        rules.require_value(re.fullmatch(r"[\w-]+", item_id, re.ASCII), path, problem)
        prefix = _ID_PREFIXES.get(item_type, "")
        rules.require_value(
            item_id.startswith(prefix), path, f"'{item_id}'. Expected an ID that begins with '{prefix}'."
        )
        message = (
            f"Duplicate item found with id {item_id}. Remove duplicate items from your input and try again."
        )
        require(item_id not in used_ids, message, "input")
        used_ids.add(item_id)
        is_reference = item_type == "item_reference" or (
            item_type == "reasoning" and not item.get("encrypted_content")
        )
        hint = (
            " Items are not persisted when `store` is set to false. "
            "Try again with `store` set to true, or remove this item from your input."
        )
        require(
            not is_reference,
            f"Item with id '{item_id}' not found.{'' if is_stored else hint}",
            "input",
            status=404,
        )


def _validate_item(item, path):
    _validate_tools(item.get("tools", ()), f"{path}.tools")
    if item.get("call_id") is not None:
        rules.validate_string(item["call_id"], f"{path}.call_id", rules.MAX_ID_LENGTH)
    if item.get("type") in ("function_call", "custom_tool_call"):
        rules.validate_name(item["name"], f"{path}.name", 128)
    field = "content" if "role" in item else "output"
    parts = item.get(field)
    for index, part in enumerate(parts if isinstance(parts, list) else ()):
        part_path = f"{path}.{field}[{index}]"
        require(
            item.get("role") != "assistant" or part["type"] in ("output_text", "refusal"),
            f"Invalid value: '{part['type']}'. Supported values are: 'output_text' and 'refusal'.",
            part_path,
            "invalid_value",
        )
        if part["type"] == "input_image" and not part.get("file_id"):
            rules.validate_image_url(part.get("image_url") or "", f"{part_path}.image_url")
        elif part["type"] == "input_file":
            rules.validate_file(part, part_path)


def _validate_reasoning(item, later_items):
    problem = "array too long. Expected an array with maximum length 0."
    rules.require_value(not item.get("content"), "input.content", problem, "array_above_max_length")
    require(
        (item.get("encrypted_content") or _ENCRYPTED_PREFIX).startswith(_ENCRYPTED_PREFIX),
        f"The encrypted content for item {item.get('id')} could not be verified.",
        code="invalid_encrypted_content",
    )
    following = next((later for later in later_items if later.get("type") != "reasoning"), {})
    require(
        following.get("role") == "assistant" or following.get("type", "").endswith("_call"),
        f"Item '{item.get('id')}' of type 'reasoning' was provided without its required following item.",
        "input",
    )


def _validate_tool_pairs(items):
    """Unlike in Chat, other items may be between a call and its output."""
    pending_types, used_ids = {}, set()
    for item in items:
        item_type, call_id = _get_type(item), item.get("call_id")
        if item.get("execution") == "server":
            continue
        if item_type in _CALL_LABELS:
            # The API's wording for this case is unconfirmed. A repeated id makes the pairing ambiguous.
            require(call_id not in used_ids, f"Duplicate tool call found with call_id {call_id}.", "input")
            pending_types[call_id] = item_type
            used_ids.add(call_id)
        elif call_type := _CALL_BY_OUTPUT.get(item_type):
            message = f"No tool call found for {_CALL_LABELS[call_type]} output with call_id {call_id}."
            require(pending_types.pop(call_id, None) == call_type, message, "input")
    for call_id, call_type in pending_types.items():
        require(False, f"No tool output found for {_CALL_LABELS[call_type]} {call_id}.", "input")
