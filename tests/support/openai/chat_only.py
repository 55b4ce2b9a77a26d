"""A Chat-only server for any model name. It combines restrictions of DeepSeek, Kimi and vLLM."""

import json

from tests.support.openai import chat, rules
from tests.support.validation import InvalidRequest, require

_FIELDS = {
    *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls"),
    *("max_tokens", "temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "stop"),
    *("response_format", "reasoning_effort", "logprobs", "top_logprobs", "n", "user"),
}
_EXTENSION_FIELDS = {"thinking", "top_k", "chat_template_kwargs"}
_REASONING_FIELDS = {"reasoning", "reasoning_content"}


def validate_request(body):
    for name in body:
        error = {"type": "extra_forbidden", "loc": ("body", name), "msg": "Extra inputs are not permitted"}
        require(name in _FIELDS | _EXTENSION_FIELDS, str([error]))
    _validate_variants(body)
    messages = [
        _omit_fields(message, _REASONING_FIELDS) if message.get("role") == "assistant" else message
        for message in body.get("messages", ())
    ]
    chat.validate_structure(_omit_fields(body, _EXTENSION_FIELDS) | {"messages": messages})
    rules.validate_array(body.get("stop"), "stop", 16)
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    require(len(set(names)) == len(names), "Tool names must be unique.")
    for index, name in enumerate(names):
        rules.validate_name(name, f"tools[{index}].function.name")
    _validate_history(messages)


def _omit_fields(source, names):
    return {name: value for name, value in source.items() if name not in names}


def _require_variant(value, variants, path):
    require(
        value in variants,
        f"Failed to deserialize the JSON body into the target type: {path}: unknown variant `{value}`, "
        f"expected one of {', '.join(f'`{variant}`' for variant in variants)}",
    )


def _validate_variants(body):
    for index, tool in enumerate(body.get("tools", ())):
        _require_variant(tool.get("type"), ["function"], f"tools[{index}].type")
    if isinstance(choice := body.get("tool_choice"), dict):
        _require_variant(choice.get("type"), ["function"], "tool_choice.type")
    for index, message in enumerate(body.get("messages", ())):
        path, content = f"messages[{index}]", message.get("content")
        _require_variant(message.get("role"), ["system", "user", "assistant", "tool"], f"{path}.role")
        for part in content if isinstance(content, list) else ():
            _require_variant(part.get("type"), ["text", "image_url"], path)
        for call in message.get("tool_calls") or ():
            _require_variant(call.get("type"), ["function"], path)


def _validate_history(messages):
    used_ids = set()
    for index, message in enumerate(messages):
        require(
            message["role"] in ("system", "tool") or message.get("content") or message.get("tool_calls"),
            f"Invalid request: the message at position {index} "
            f"with role '{message['role']}' must not be empty",
        )
        for call in message.get("tool_calls", ()):
            require(
                call["id"] not in used_ids,
                f"Duplicate value for 'tool_call_id' of {call['id']} in message[{index}]",
            )
            used_ids.add(call["id"])
            # vLLM parses the arguments for the chat template.
            try:
                json.loads(call["function"]["arguments"] or "{}")
            except ValueError as error:
                raise InvalidRequest(str(error)) from None
