"""Gives each tool call of a translated history exactly one result, and fills empty user turns."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from proxy.messages.parts import Message, Part, TextPart, ToolCall, ToolResult
from proxy.messages.quirks import Quirks
from proxy.protocols.arguments import encode_arguments, parse_arguments
from proxy.protocols.call_ids import CallIds
from proxy.protocols.change_report import report_change
from proxy.protocols.request import build_tool_result

MISSING_RESULT_TEXT = "[This tool call has no result. It may have been interrupted.]"
UNPAIRED_RESULT_LABEL = "[Output of the earlier tool call {}:]"
EMPTY_MESSAGE_TEXT = "[This message is empty.]"


def match_results(call_ids: Sequence[str], result_ids: Sequence[str]) -> tuple[list[int | None], list[int]]:
    """Return the call index of each result, or None if it has none, and the indexes of unanswered calls.

    Calls that share an ID get their results in order.
    """
    pending: dict[str, deque[int]] = defaultdict(deque)
    for index, call_id in enumerate(call_ids):
        pending[call_id].append(index)
    matches = [pending[call_id].popleft() if pending[call_id] else None for call_id in result_ids]
    unanswered = sorted(index for indexes in pending.values() for index in indexes)
    if unanswered:
        report_change("normalized", "missing-results")
    if None in matches:
        report_change("normalized", "unpaired-results")
    return matches, unanswered


def split_turns[T](messages: list[T], is_assistant: Callable[[T], bool]) -> Iterator[tuple[list[T], list[T]]]:
    """Yield each run of assistant messages, which may be empty at the start, and the messages after it."""
    turn: list[T] = []
    following: list[T] = []
    for message in messages:
        if is_assistant(message) and following:
            yield turn, following
            turn, following = [], []
        (turn if is_assistant(message) else following).append(message)
    yield turn, following


def pair_calls(ordered_messages: list[Message], call_ids: CallIds, quirks: Quirks) -> list[Message]:
    """`ordered_messages` is the result of `order_history`."""
    paired: list[Message] = []
    for turn, following in split_turns(ordered_messages, lambda message: message.role == "assistant"):
        paired += turn
        paired += _remove_blank_messages(
            _pair_turn(turn[0].parts if turn else [], following, call_ids, quirks)
        )
    return paired


def repair_arguments(arguments: str) -> str:
    """Return `arguments` as a JSON object, for a server that parses them for its chat template."""
    if not arguments or parse_arguments(arguments) is not None:
        return arguments or "{}"
    report_change("normalized", "arguments")
    return encode_arguments({"invalid_json": arguments})


def _pair_turn(
    parts: list[Part], following: list[Message], call_ids: CallIds, quirks: Quirks
) -> list[Message]:
    """Replace the calls in `parts`, and return the messages that follow them."""
    client_ids, upstream_ids = [], []
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            client_ids.append(part.id)
            upstream_ids.append(call_ids.assign_id(part.id, quirks.short_call_ids))
            arguments = (
                repair_arguments(part.raw_arguments) if quirks.parses_arguments else part.raw_arguments
            )
            parts[index] = replace(part, id=upstream_ids[-1], raw_arguments=arguments)
    results = [part for message in following[:1] for part in message.parts if isinstance(part, ToolResult)]
    matches, unanswered = match_results(client_ids, [result.call_id for result in results])
    paired: list[Part] = []
    unpaired: list[Part] = []
    for result, call_index in zip(results, matches, strict=True):
        if call_index is None:
            unpaired += TextPart(UNPAIRED_RESULT_LABEL.format(result.call_id)), *result.content
        else:
            paired.append(replace(result, call_id=upstream_ids[call_index]))
    paired += (
        build_tool_result(upstream_ids[index], [TextPart(MISSING_RESULT_TEXT)]) for index in unanswered
    )
    return [Message("user", group) for group in (paired, unpaired) if group] + following[bool(results) :]


def _remove_blank_messages(messages: list[Message]) -> list[Message]:
    """One message remains, since the assistant turn before it would otherwise become a prefill."""
    remaining = [
        message
        for message in messages
        if any(not isinstance(part, TextPart) or part.text.strip() for part in message.parts)
    ]
    if len(remaining) == len(messages):
        return messages
    report_change("normalized", "empty-content")
    return remaining or [Message("user", [TextPart(EMPTY_MESSAGE_TEXT)])]
