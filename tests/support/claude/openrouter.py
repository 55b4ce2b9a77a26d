"""Converts a Chat Completions request for Claude to Messages, as OpenRouter does."""

import json

from tests.support.claude.models import MODELS
from tests.support.claude.prompt import get_blocks
from tests.support.validation import require

_BUDGET_RATIOS = {"minimal": 0.1, "low": 0.2, "medium": 0.5, "high": 0.8, "xhigh": 0.95, "max": 0.95}


def convert_request(request):
    name = request["model"].removeprefix("anthropic/").replace(".", "-")
    require(request["model"].startswith("anthropic/") and name in MODELS, "not a valid model ID")
    max_tokens = request.get("max_tokens") or request.get("max_completion_tokens") or MODELS[name].max_tokens
    body = {"model": name, "max_tokens": max_tokens, "messages": [], **_copy_marker(request)}
    for message in request["messages"]:
        role, content = _convert_message(message)
        if role == "system" and not body["messages"]:
            body.setdefault("system", []).extend(content)
        else:
            body["messages"].append({"role": "user" if role == "system" else role, "content": content})
    if tools := request.get("tools"):
        body["tools"] = list(map(_convert_tool, tools))
    effort = request.get("reasoning", {}).get("effort") or request.get("reasoning_effort")
    return body | _convert_effort(effort, MODELS[name], max_tokens)


def _copy_marker(source):
    return {"cache_control": source["cache_control"]} if "cache_control" in source else {}


def _convert_effort(effort, model, max_tokens):
    if effort == "none":
        require(
            "disabled" in model.thinking_types,
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
        )
    if effort in (None, "none"):
        return {}
    require(effort in _BUDGET_RATIOS, f"reasoning.effort: Invalid option {effort}")
    if "adaptive" in model.thinking_types:
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
    return {
        "thinking": {"type": "enabled", "budget_tokens": max(int(max_tokens * _BUDGET_RATIOS[effort]), 1024)}
    }


def _convert_tool(tool):
    function = tool["function"]
    described = {name: function[name] for name in ("name", "description") if name in function}
    return described | {"input_schema": function["parameters"]} | _copy_marker(tool)


def _convert_message(message):
    role = "system" if message["role"] == "developer" else message["role"]
    content = list(map(_convert_part, get_blocks(message.get("content") or None)))
    if role == "tool":
        role, content = (
            "user",
            [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}],
        )
    content[:0] = [
        {"type": "thinking", "thinking": detail["text"], "signature": detail.get("signature", "")}
        for detail in message.get("reasoning_details", ())
    ]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    if content:
        content[-1] |= _copy_marker(message)
    return role, content


def _convert_part(part):
    if part["type"] != "image_url":
        return dict(part)
    header, _, data = part["image_url"]["url"].partition(";base64,")
    source = {"type": "base64", "media_type": header.removeprefix("data:"), "data": data}
    return {"type": "image", "source": source, **_copy_marker(part)}
