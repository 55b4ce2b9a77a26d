"""Builds a generated conversation in the Messages protocol."""

import json

from hypothesis import strategies as st

from tests.support.claude.rules import compute_signature
from tests.support.conversations.outline import CLOSED_SCHEMA, IMAGE_DATA, OPEN_SCHEMA, PDF_DATA

HISTORY_FIELD = "messages"
FEATURES = (
    "stop",
    "hosted_tool",
    "deferred_tool",
    "text_document",
    "redacted_thinking",
    "error_result",
    "cache_marker",
    "context_management",
)
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE_DATA}}
_PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_DATA}}
_TEXT_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}


def _get_model(outline):
    """No model accepts both a prefill or sampling fields, and system messages or effort."""
    return "claude-sonnet-4-5" if outline.features & {"prefill", "sampling"} else "claude-opus-4-8"


def draw_settings(draw, outline):
    options = {
        "system": [
            {"system": "Be brief."},
            {"system": [_build_text("Be brief."), _build_text("Use tools.")]},
        ],
        "sampling": [{"temperature": 0.2}, {"top_p": 0.5}, {"top_k": 5}],
        "tiny_limit": [{"max_tokens": 1}, {"max_tokens": 15}],
        "stop": [{"stop_sequences": ["END"]}, {"stop_sequences": list("abcdef")}],
        "json_schema": [{"output_config": {"format": {"type": "json_schema", "schema": CLOSED_SCHEMA}}}],
        "user_id": [{"metadata": {"user_id": "u" * 200}}],
        "cache_marker": [{"cache_control": {"type": "ephemeral"}}],
        "context_management": [{"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}],
    }
    body = {"model": _get_model(outline), "max_tokens": 4096}
    if "no_tools" not in outline.features:
        body["tools"] = _build_tools(outline)
        options |= {
            "serial_calls": [{"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}],
            "tool_choice": [{"tool_choice": {"type": kind}} for kind in ("auto", "none")],
            "forced_tool": [
                {"tool_choice": {"type": "any"}},
                {"tool_choice": {"type": "tool", "name": body["tools"][0]["name"]}},
            ],
        }
    body |= outline.draw_fields(draw, options)
    if body["model"] == "claude-opus-4-8" and outline.features & {"effort", "thinking"}:
        body["thinking"] = {"type": draw(st.sampled_from(["adaptive", "disabled"]))}
        body["output_config"] = body.get("output_config", {}) | {
            "effort": draw(st.sampled_from(["low", "max"]))
        }
    return body


def _build_tools(outline):
    return [
        *(
            {"name": name, "description": "A tool.", "input_schema": schema}
            for name, schema in outline.schemas.items()
        ),
        *outline.select("strict_tool", {"name": "submit", "input_schema": CLOSED_SCHEMA, "strict": True}),
        *outline.select("hosted_tool", {"type": "web_search_20250305", "name": "web_search"}),
        *outline.select(
            "deferred_tool",
            {"name": "ToolSearch", "input_schema": OPEN_SCHEMA},
            {"name": "deploy", "input_schema": OPEN_SCHEMA, "defer_loading": True},
        ),
    ]


def _build_text(text):
    return {"type": "text", "text": text}


def _build_attachments(outline):
    return (
        outline.select("image", _IMAGE)
        + outline.select("document", _PDF)
        + outline.select("text_document", _TEXT_DOCUMENT)
    )


def build_opening(outline):
    return [{"role": "user", "content": [*_build_attachments(outline), _build_text(outline.prompt)]}]


def build_turn(outline, turn):
    signature = compute_signature({"model": _get_model(outline)}, "Next step.", [])
    blocks = outline.select(
        "thinking", {"type": "thinking", "thinking": "Next step.", "signature": signature}
    )
    blocks += outline.select("redacted_thinking", {"type": "redacted_thinking", "data": "b3BhcXVl"})
    if turn.number == 0 and "hosted_tool" in outline.features:
        blocks += [
            {
                "type": "server_tool_use",
                "id": "srvtoolu_1",
                "name": "web_search",
                "input": {"query": "parser"},
            },
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        ]
    if turn.text is not None:
        blocks.append(_build_text(turn.text))
    blocks += map(_build_call, turn.calls)
    answer = [_build_result(outline, call) for call in turn.calls if call.result is not None]
    if turn.number == 1 and "deferred_tool" in outline.features and "no_tools" not in outline.features:
        blocks.append({"type": "tool_use", "id": "search_1", "name": "ToolSearch", "input": {}})
        answer.append(
            {
                "type": "tool_result",
                "tool_use_id": "search_1",
                "content": [{"type": "tool_reference", "tool_name": "deploy"}],
            }
        )
    if turn.orphan_result:
        answer.append({"type": "tool_result", "tool_use_id": "call_removed", "content": turn.orphan_result})
    if turn.user_text:
        answer.append(_build_text(turn.user_text))
    history = [{"role": "assistant", "content": blocks}, {"role": "user", "content": answer}]
    if _get_model(outline) == "claude-opus-4-8":
        history += outline.select("late_system", {"role": "system", "content": "The date changed."})
    return history


def _build_call(call):
    arguments = json.loads(call.arguments) if call.arguments.endswith("}") else {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _build_result(outline, call):
    block = {"type": "tool_result", "tool_use_id": call.id}
    if not call.result:
        return block
    content = (
        [_build_text(call.result), *_build_attachments(outline)] if call.has_attachments else call.result
    )
    return block | {"content": content, "is_error": "error_result" in outline.features}


def draw_prefill(draw):
    return {"role": "assistant", "content": draw(st.sampled_from(["{", [_build_text("The answer is")]]))}
