"""Builds a generated conversation in the Chat Completions protocol."""

from hypothesis import strategies as st

from tests.support.conversations.outline import IMAGE_URL, OPEN_SCHEMA, PDF_FILE, STRICT_SCHEMA

HISTORY_FIELD = "messages"
FEATURES = (
    "stop",
    "developer",
    "json_object",
    "custom_tool",
    "allowed_tools",
    "penalties",
    "refusal",
    "participant_name",
    "hosted_tool",
)


def draw_settings(draw, outline):
    is_reasoning = "effort" in outline.features and not outline.features & {"sampling", "penalties", "stop"}
    formats = [
        {"name": "answer", "schema": STRICT_SCHEMA, "strict": True},
        {"name": "answer", "schema": OPEN_SCHEMA},
    ]
    options = {
        "sampling": [{"temperature": 0.2}, {"temperature": 1.7}, {"temperature": 0, "top_p": 0.5}],
        "penalties": [{"frequency_penalty": 0.5, "presence_penalty": -0.5}, {"seed": 7}],
        "tiny_limit": [
            {"max_completion_tokens": 1},
            {"max_completion_tokens" if is_reasoning else "max_tokens": 15},
        ],
        "stop": [{"stop": "END"}, {"stop": ["\n", "a", "b", "c"]}],
        "json_object": [{"response_format": {"type": "json_object"}}],
        "json_schema": [
            {"response_format": {"type": "json_schema", "json_schema": value}} for value in formats
        ],
        "user_id": [{"user": "u" * 200}, {"safety_identifier": "u1", "prompt_cache_key": "k1"}],
    }
    body = {"model": "gpt-5.1" if is_reasoning else "gpt-4.1"}
    if is_reasoning:
        body["reasoning_effort"] = draw(st.sampled_from(["high", "low", "none"]))
    if "no_tools" not in outline.features:
        body["tools"] = _build_tools(outline)
        reference = {"type": "function", "function": {"name": next(iter(outline.schemas))}}
        options |= {
            "hosted_tool": [{"web_search_options": {}}],
            "serial_calls": [{"parallel_tool_calls": False}],
            "tool_choice": [{"tool_choice": "auto"}, {"tool_choice": "none"}],
            "allowed_tools": [
                {
                    "tool_choice": {
                        "type": "allowed_tools",
                        "allowed_tools": {"mode": "auto", "tools": [reference]},
                    }
                }
            ],
            "forced_tool": [{"tool_choice": "required"}, {"tool_choice": reference}],
        }
    return body | outline.draw_fields(draw, options)


def _build_tools(outline):
    functions = [{"name": name, "parameters": schema} for name, schema in outline.schemas.items()]
    functions += outline.select(
        "strict_tool", {"name": "submit", "parameters": STRICT_SCHEMA, "strict": True}
    )
    tools = [{"type": "function", "function": function} for function in [*functions, {"name": "get_time"}]]
    return tools + outline.select("custom_tool", {"type": "custom", "custom": {"name": "apply_patch"}})


def build_opening(outline):
    content = [
        {"type": "text", "text": outline.prompt},
        *outline.select("empty_text", {"type": "text", "text": ""}),
        *outline.select("image", {"type": "image_url", "image_url": {"url": IMAGE_URL, "detail": "low"}}),
        *outline.select("document", {"type": "file", "file": PDF_FILE}),
    ]
    return [
        *outline.select("system", {"role": "system", "content": "Be brief."}),
        *outline.select(
            "developer", {"role": "developer", "content": [{"type": "text", "text": "Use tools."}]}
        ),
        *outline.select("participant_name", {"role": "user", "name": "ada", "content": "Hello."}),
        {"role": "user", "content": content},
    ]


def build_turn(outline, turn):
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in turn.calls
    ]
    results = [
        _build_result(
            call.id, [{"type": "text", "text": call.result}] if call.has_attachments else call.result
        )
        for call in reversed(turn.calls)
        if call.result is not None
    ]
    if turn.number == 0 and "custom_tool" in outline.features:
        calls.append({"id": "patch_1", "type": "custom", "custom": {"name": "apply_patch", "input": "+ a"}})
        results.append(_build_result("patch_1", "Applied."))
    if turn.orphan_result:
        results.append(_build_result("call_removed", turn.orphan_result))
    message = {"role": "assistant", "content": turn.text} | ({"tool_calls": calls} if calls else {})
    if "refusal" in outline.features and not calls:
        message |= {"content": None, "refusal": "I cannot do that."}
    if "thinking" in outline.features:
        message["reasoning_content"] = "Next step."
    history = [
        message,
        *results,
        *outline.select("late_system", {"role": "system", "content": "The date changed."}),
    ]
    return history + ([{"role": "user", "content": turn.user_text}] if turn.user_text else [])


def _build_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def draw_prefill(draw):
    return {"role": "assistant", "content": draw(st.sampled_from(["The answer is ", "{"]))}
