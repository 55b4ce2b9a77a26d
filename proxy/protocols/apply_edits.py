"""Applies declared edits to the JSON of a message."""

from proxy.messages.edits import (
    AddMarker,
    CaptionDocument,
    CaptionImage,
    Edit,
    HideLine,
    HideThinking,
    InlineImage,
    InsertText,
    InsertToolTurns,
    RemoveMarkers,
    SetEffort,
)
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.cache_markers import add_marker, remove_markers
from proxy.protocols.content import find_document_slots, find_image_slots, get_blocks, get_image_source
from proxy.protocols.documents import get_document_source, list_document_images
from proxy.utils.exact_json import Json, decode_json


def apply_edits(protocol: ProtocolAdapter, message: Json, edits: tuple[Edit, ...]) -> list[Json]:
    """Return the messages that replace `message` after `edits` are applied."""
    if HideThinking() in edits:
        if not (without_thinking := protocol.remove_thinking(message)):
            return []
        message = without_thinking
    # Edit the last block first, so that the other block indexes stay valid.
    block_edits = sorted(
        (edit for edit in edits if isinstance(edit, InsertText | HideLine)), key=lambda edit: edit.block
    )
    added_messages, is_emptied = list[Json](), False
    for edit in reversed(block_edits):
        if isinstance(edit, HideLine):
            is_emptied = _hide_line(message, edit)
        elif protocol.get_role(message) == "user":
            protocol.insert_text(message, edit.block + 1, edit.text)
        else:
            added_messages.insert(0, {"role": "user", "content": edit.text})
    _edit_documents(protocol, message, edits)
    _edit_images(protocol, message, edits)
    for effort_edit in (edit for edit in edits if isinstance(edit, SetEffort)):
        holder = message.get("output_config") or message["reasoning"]
        holder["effort"] = "none" if effort_edit.level == "off" else effort_edit.level
    _edit_markers(message, edits)
    return added_messages if is_emptied and not message["content"] else [message, *added_messages]


def insert_tool_turns(protocol: ProtocolAdapter, step: list[Json], edit: InsertToolTurns) -> list[Json]:
    turn_length = next(
        (n for n, message in enumerate(step) if protocol.get_role(message) != "assistant"), len(step)
    )
    turn, following, rounds = step[:turn_length], step[turn_length:], decode_json(edit.rounds)
    if rounds:
        turn = protocol.remove_earlier_rounds(
            turn, [message for message in rounds if protocol.get_role(message) == "assistant"]
        )
    if edit.results:
        items = protocol.get_call_items(turn)
        client_item_count = len(items)
        for following_count, call in reversed(decode_json(edit.calls)):
            # The index counts from the end, because clients drop thinking from the start.
            items.insert(max(client_item_count - following_count, 0), call)
        following = protocol.add_results(following, edit.results)
    return [*rounds, *turn, *following]


def _hide_line(message: Json, edit: HideLine) -> bool:
    content, position = get_blocks(message["content"]), edit.block
    remainder = (
        "" if edit.is_whole_block else content[position]["text"].lstrip().partition("\n")[2].lstrip("\r\n")
    )
    if isinstance(message["content"], str):
        message["content"] = remainder if remainder.strip() else ""
    elif remainder.strip():
        content[position]["text"] = remainder
    elif (marker := content.pop(position).get("cache_control")) and content:
        content[max(position - 1, 0)]["cache_control"] = marker
    return not remainder.strip()


def _edit_markers(message: Json, edits: tuple[Edit, ...]) -> None:
    for edit in edits:
        if isinstance(edit, AddMarker):
            add_marker(message, edit.marker)
        elif isinstance(edit, RemoveMarkers):
            remove_markers(message)


def _edit_documents(protocol: ProtocolAdapter, message: Json, edits: tuple[Edit, ...]) -> None:
    if not (captions := {edit.digest: edit.text for edit in edits if isinstance(edit, CaptionDocument)}):
        return
    for holder, position in reversed(find_document_slots(message)):
        block = holder[position]
        if caption := captions.get(get_document_source(block).digest):
            text_block = {"type": protocol.text_type, "text": caption}
            _replace_block(holder, position, [text_block, *list_document_images(block)])


def _replace_block(holder: list[Json], position: int, replacement: list[Json]) -> None:
    """Move the block's cache marker to the end of `replacement`."""
    if "cache_control" in holder[position]:
        replacement[-1]["cache_control"] = holder[position].pop("cache_control")
    holder[position : position + 1] = replacement


def _edit_images(protocol: ProtocolAdapter, message: Json, edits: tuple[Edit, ...]) -> None:
    captions = {edit.digest: edit for edit in edits if isinstance(edit, CaptionImage)}
    inlined = {edit.digest: edit.source for edit in edits if isinstance(edit, InlineImage)}
    if not captions and not inlined:
        return
    for holder, position in reversed(find_image_slots(message)):
        block = holder[position]
        digest = get_image_source(block).digest
        image = protocol.encode_image(inlined[digest]) if digest in inlined else block
        replacement = [image]
        if caption := captions.get(digest):
            replacement = [image] * caption.keep_image + [{"type": protocol.text_type, "text": caption.text}]
        _replace_block(holder, position, replacement)
