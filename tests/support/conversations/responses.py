"""Builds a generated conversation in the Responses protocol."""

from hypothesis import strategies as st

from tests.support.conversations.outline import IMAGE_URL, OPEN_SCHEMA, PDF_FILE, STRICT_SCHEMA
from tests.support.openai.responses import encrypt_reasoning

HISTORY_FIELD = "input"
FEATURES = (
    "developer",
    "json_object",
    "custom_tool",
    "namespace",
    "additional_tools",
    "hosted_tool",
    "deferred_tool",
    "allowed_tools",
    "refusal",
    "interleaved_message",
    "codex_fields",
)
_CUSTOM_TOOL = {
    "type": "custom",
    "name": "apply_patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}


def _build_function(name, schema=OPEN_SCHEMA, **fields):
    return {"type": "function", "name": name, "parameters": schema, "strict": False} | fields


def _build_namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "A group of tools.", "tools": list(tools)}


def draw_settings(draw, outline):
    formats = [{"schema": STRICT_SCHEMA, "strict": True}, {"schema": OPEN_SCHEMA}]
    options = {
        "system": [{"instructions": "Be brief."}],
        "thinking": [{"include": ["reasoning.encrypted_content"]}],
        "effort": [
            {"reasoning": {"effort": effort, "summary": "auto"}} for effort in ("xhigh", "low", "none")
        ],
        "sampling": [
            fields | {"reasoning": {"effort": "none"}}
            for fields in ({"temperature": 1.7}, {"temperature": 0, "top_p": 0.5})
        ],
        "tiny_limit": [{"max_output_tokens": 16}],
        "codex_fields": [{"client_metadata": {"originator": "codex_exec"}, "text": {"verbosity": "low"}}],
        "json_object": [{"text": {"format": {"type": "json_object"}}}],
        "json_schema": [
            {"text": {"format": {"type": "json_schema", "name": "answer"} | value}} for value in formats
        ],
        "user_id": [{"user": "u" * 200}, {"safety_identifier": "u1", "prompt_cache_key": "k1"}],
    }
    if "no_tools" in outline.features:
        # Codex sends these fields in a compaction request.
        tool_fields = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": False}
    else:
        tool_fields = {"tools": _build_tools(outline)}
        reference = {"type": "function", "name": next(iter(outline.schemas))}
        options |= {
            "serial_calls": [{"parallel_tool_calls": False}],
            "tool_choice": [{"tool_choice": "auto"}, {"tool_choice": "none"}],
            "allowed_tools": [
                {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [reference]}}
            ],
            "forced_tool": [
                {"tool_choice": choice}
                for choice in (
                    "required",
                    reference,
                    *outline.select("custom_tool", {"type": "custom", "name": "apply_patch"}),
                )
            ],
        }
    return {"model": "gpt-5.5", "store": False} | tool_fields | outline.draw_fields(draw, options)


def _build_tools(outline):
    search = {
        "type": "tool_search",
        "execution": "client",
        "description": "Find tools.",
        "parameters": OPEN_SCHEMA,
    }
    return [
        *(_build_function(name, schema) for name, schema in outline.schemas.items()),
        *outline.select("strict_tool", _build_function("submit", STRICT_SCHEMA, strict=True)),
        *outline.select("custom_tool", _CUSTOM_TOOL),
        # The members have the same name as a top-level tool.
        *outline.select(
            "namespace",
            *(
                _build_namespace(name, _build_function("read_file"))
                for name in ("mcp__git", "mcp__" + "n" * 55)
            ),
        ),
        *outline.select("hosted_tool", {"type": "web_search", "external_web_access": False}),
        *outline.select("deferred_tool", search, _build_function("rollback", defer_loading=True)),
    ]


def _build_attachments(outline):
    return [
        *outline.select("image", {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}),
        *outline.select("document", {"type": "input_file"} | PDF_FILE),
    ]


def build_opening(outline):
    namespace = _build_namespace("functions", _CUSTOM_TOOL | {"name": "exec"}, _build_function("wait"))
    content = [
        {"type": "input_text", "text": text} for text in (outline.prompt, *outline.select("empty_text", ""))
    ]
    return [
        *outline.select(
            "additional_tools", {"type": "additional_tools", "role": "developer", "tools": [namespace]}
        ),
        *outline.select("developer", {"role": "developer", "content": "Use tools."}),
        {"type": "message", "role": "user", "content": content + _build_attachments(outline)},
    ]


def build_turn(outline, turn):
    reasoning = {
        "type": "reasoning",
        "id": f"rs_{turn.number}",
        "summary": [{"type": "summary_text", "text": "Next step."}],
        "encrypted_content": encrypt_reasoning("Next step."),
    }
    items = outline.select("thinking", reasoning)
    if turn.number == 0:
        items += outline.select(
            "hosted_tool",
            {
                "type": "web_search_call",
                "id": "ws_1",
                "status": "completed",
                "action": {"type": "search", "query": "parser"},
            },
        )
    if turn.text is not None:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        if "refusal" in outline.features:
            part = {"type": "refusal", "refusal": "I cannot do that."}
        phase = "commentary" if turn.calls else "final_answer"
        items.append(
            {
                "type": "message",
                "id": f"msg_{turn.number}",
                "role": "assistant",
                "phase": phase,
                "content": [part],
            }
        )
    items += [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in turn.calls
    ]
    special_pairs = _build_special_pairs(outline) if turn.number == 1 else []
    items += [call for call, _ in special_pairs]
    if turn.calls:
        items += outline.select(
            "interleaved_message", {"role": "developer", "content": "The command was approved."}
        )
    for call in turn.calls:
        if call.result is not None:
            parts = [{"type": "input_text", "text": call.result}, *_build_attachments(outline)]
            items.append(_build_output(call.id, parts if call.has_attachments else call.result))
    items += [output for _, output in special_pairs]
    if turn.orphan_result:
        items.append(_build_output("call_removed", turn.orphan_result))
    items += outline.select("late_system", {"role": "system", "content": "The date changed."})
    return items + ([{"role": "user", "content": turn.user_text}] if turn.user_text else [])


def _build_output(call_id, output, call_type="function_call"):
    return {"type": f"{call_type}_output", "call_id": call_id, "output": output}


def _build_special_pairs(outline):
    """Returns a call and its output for each tool that is not a top-level function."""
    custom = {"type": "custom_tool_call", "input": "+ a"}
    search = {"call_id": "search_1", "execution": "client", "status": "completed"}
    pairs = {
        "custom_tool": (
            custom | {"call_id": "patch_1", "name": "apply_patch"},
            _build_output("patch_1", "Applied.", "custom_tool_call"),
        ),
        "additional_tools": (
            custom | {"call_id": "exec_1", "name": "exec", "namespace": "functions"},
            _build_output("exec_1", "Ran.", "custom_tool_call"),
        ),
        "namespace": (
            {
                "type": "function_call",
                "call_id": "git_1",
                "name": "read_file",
                "namespace": "mcp__git",
                "arguments": "{}",
            },
            _build_output("git_1", "Read."),
        ),
        "deferred_tool": (
            search | {"type": "tool_search_call", "arguments": {"path": "deploy"}},
            search
            | {
                "type": "tool_search_output",
                "tools": [_build_namespace("mcp__cloud", _build_function("deploy", defer_loading=True))],
            },
        ),
    }
    return [pair for feature, pair in pairs.items() if feature in outline.features]


def draw_prefill(draw):
    return {"role": "assistant", "content": draw(st.sampled_from(["The answer is ", "{"]))}
