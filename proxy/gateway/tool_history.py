"""Stores the rounds of internal tool calls, and inserts them into later requests."""

from msgspec import Struct, field
from msgspec.structs import replace

from proxy.messages.edits import Edits, InsertToolTurns
from proxy.messages.parts import ToolResult
from proxy.sessions.recognition import extends_last_request
from proxy.sessions.session import Session
from proxy.sessions.state import StateKey, StateMap
from proxy.wire.view import View

TailHashes = tuple[int, int]
"""The tail hashes of the message before a model turn and of the client's copy of the turn's last message."""


class HiddenToolTurn(Struct, frozen=True):
    tail_hashes: TailHashes = field(name="endings")
    edit: InsertToolTurns = field(name="splice")
    start_indexes: tuple[int, ...] = field(name="turns")
    """The turn's first message indexes. A compaction moves the turn, and a fork may keep the old index."""


class PendingToolResults(Struct, frozen=True):
    """Results to add after `previous_response_id`. The client has only the first round's ID."""

    reply_id: str | None
    results: tuple[ToolResult, ...]


HIDDEN_TOOL_TURNS = StateKey("gearbox.hidden_tool_turns", HiddenToolTurn)
PENDING_TOOL_RESULTS = StateKey("gearbox.pending_tool_results", PendingToolResults)


def save_hidden_turn(session: Session, view: View, tail_hash: int, edit: InsertToolTurns) -> None:
    if view.message_count and not view.has_server_history:
        tail_hashes = view.transcript.messages[-1].tail_hash, tail_hash
        session.get_state(HIDDEN_TOOL_TURNS)[f"{view.message_count} {tail_hashes}"] = HiddenToolTurn(
            tail_hashes, edit, (view.message_count,)
        )


def save_pending_results(
    session: Session, view: View, client_reply_id: str, pending: PendingToolResults
) -> None:
    if view.protocol.has_server_history and view.fields.get_field("store") is not False:
        session.get_state(PENDING_TOOL_RESULTS)[client_reply_id] = pending


def replay_hidden_turns(session: Session, view: View, edits: Edits) -> None:
    if view.has_server_history:
        if pending := session.get_state(PENDING_TOOL_RESULTS).get(view.previous_response_id):
            edits.previous_response_id = pending.reply_id
            edits.add(0, InsertToolTurns(b"[]", b"[]", pending.results))
        return
    if not (hidden_turns := session.get_state(HIDDEN_TOOL_TURNS)):
        return
    if not session.statistics.prefix or not extends_last_request(view, session):
        _relocate_hidden_turns(hidden_turns, view)
    messages = view.transcript.messages
    for hidden in hidden_turns.values():
        for start in hidden.start_indexes:
            if (
                start < len(messages)
                and messages[start].role == "assistant"
                and _get_tail_hashes(view, start) == hidden.tail_hashes
            ):
                edits.add(start, hidden.edit)


def _relocate_hidden_turns(hidden_turns: StateMap[HiddenToolTurn], view: View) -> None:
    starts = {_get_tail_hashes(view, start): start for start in view.transcript.step_starts if start}
    occupied = {
        (start, hidden.tail_hashes) for hidden in hidden_turns.values() for start in hidden.start_indexes
    }
    for key, hidden in list(hidden_turns.items()):
        # A compaction only lowers the index. The same text at a higher index is another turn.
        start = starts.get(hidden.tail_hashes)
        if start and start < min(hidden.start_indexes) and (start, hidden.tail_hashes) not in occupied:
            hidden_turns[key] = replace(hidden, start_indexes=(*hidden.start_indexes, start))
            occupied.add((start, hidden.tail_hashes))


def _get_tail_hashes(view: View, start: int) -> TailHashes:
    messages = view.transcript.messages
    return messages[start - 1].tail_hash, messages[view.transcript.get_turn_end(start) - 1].tail_hash
