"""Repairs an untranslated history in its own protocol, after the provider has rejected it."""

from proxy.messages.parts import ToolResult
from proxy.messages.quirks import Quirks
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.call_ids import CallIds
from proxy.protocols.change_report import report_change
from proxy.protocols.content import TEXT_TYPES, get_blocks, get_text
from proxy.protocols.pairing import (
    EMPTY_MESSAGE_TEXT,
    MISSING_RESULT_TEXT,
    UNPAIRED_RESULT_LABEL,
    match_results,
    repair_arguments,
    split_turns,
)
from proxy.protocols.request import make_portable_id
from proxy.utils.exact_json import Json


def repair_messages(
    protocol: ProtocolAdapter, messages: list[Json], call_ids: CallIds, quirks: Quirks
) -> list[Json]:
    """`messages` are whole steps, and may be modified."""
    repaired: list[Json] = []
    for turn, following in split_turns(messages, lambda message: protocol.get_role(message) == "assistant"):
        repaired += filter(_remove_blank_text, turn)
        following = _pair_turn(protocol, turn, following, call_ids, quirks)
        if quirks.call_signatures and turn and protocol.add_call_signature(turn[-1]):
            report_change("normalized", "call-signatures")
        if following:
            remaining = [item for item in following if item.get("role") == "tool" or _remove_blank_text(item)]
            repaired += remaining or [{"role": "user", "content": EMPTY_MESSAGE_TEXT}]
    return repaired


def _remove_blank_text(message: Json) -> bool:
    """Return whether `message` still has content."""
    if "role" not in message or message.keys() & {"tools", "output_config", "function_call", "audio"}:
        return True
    blocks = get_blocks(message.get("content"))
    remaining = [
        block for block in blocks if block.get("type") not in TEXT_TYPES or get_text([block]).strip()
    ]
    has_content = bool(remaining or message.get("tool_calls") or message.get("refusal"))
    if isinstance(message.get("content"), list) and remaining != blocks:
        message["content"] = remaining or ""
    elif has_content:
        return True
    report_change("normalized", "empty-content")
    return has_content


def _pair_turn(
    protocol: ProtocolAdapter, turn: list[Json], following: list[Json], call_ids: CallIds, quirks: Quirks
) -> list[Json]:
    """Rewrite the calls in `turn`, and return the messages that follow it."""
    call_field, result_field = protocol.call_id_fields
    calls = [
        item
        for message in turn
        if (message_ids := protocol.get_call_ids(message))
        for item in protocol.get_call_items([message])
        if (item.get(call_field) or "") in message_ids and item.get("execution") != "server"
    ]
    results, other_messages = protocol.split_results(following)
    matches, unanswered = match_results(
        [call.get(call_field) or "" for call in calls], [result.get(result_field) or "" for result in results]
    )
    for call in calls:
        assigned_id = call_ids.assign_id(call.get(call_field) or "", quirks.short_call_ids)
        call[call_field] = make_portable_id(assigned_id) if protocol.is_claude_native else assigned_id
        if call[call_field] != assigned_id:
            report_change("normalized", "call-ids")
        function = call.get("function") or call
        if quirks.parses_arguments and isinstance(function.get("arguments"), str) and "name" in function:
            function["arguments"] = repair_arguments(function["arguments"])
    paired, unpaired = [], []
    for result, call_index in zip(results, matches, strict=True):
        if call_index is None:
            label = UNPAIRED_RESULT_LABEL.format(result.get(result_field))
            text = get_text(result.get("content") or result.get("output"))
            unpaired.append({"role": "user", "content": f"{label}\n\n{text}"})
        else:
            paired.append(result | {result_field: calls[call_index][call_field]})
    paired += (
        protocol.encode_result_for(calls[index], ToolResult(calls[index][call_field], MISSING_RESULT_TEXT))
        for index in unanswered
    )
    return protocol.join_results(paired, unpaired + other_messages)
