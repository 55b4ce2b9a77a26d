"""Parses the messages that are new in a request, and adds them to its `Transcript`."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_intdigest as digest

from proxy.clients.adapter import InjectedKind
from proxy.clients.coding_tools import has_coding_tool
from proxy.clients.registry import PRIVATE_FIELD_PREFIXES, classify_text, find_summary
from proxy.messages.chat_commands import (
    LOCAL_ANSWER,
    find_answered_command,
    has_answer_syntax,
    is_loop_answer,
)
from proxy.messages.documents import Document
from proxy.messages.parts import Image, UserText
from proxy.protocols import reasoning_state
from proxy.protocols.cache_markers import MARKER_FIELD, find_marked, has_final_marker
from proxy.protocols.content import (
    TEXT_TYPES,
    find_attachment_slots,
    get_blocks,
    get_image_source,
    get_plain_text,
    is_image,
    parse_message,
)
from proxy.protocols.documents import get_document_source
from proxy.protocols.effort import read_effort
from proxy.utils.errors import RequestError
from proxy.utils.exact_json import JSON_DECODE_ERRORS, Json, build_json_error
from proxy.utils.limits import MAX_BLOCKS, MAX_MESSAGES, MAX_PARTS, build_limit_error
from proxy.utils.memory import check_decoding_memory
from proxy.wire.content_hash import encode_canonical, encode_scalar, get_tail_hash, hash_content
from proxy.wire.fields import RequestFields
from proxy.wire.index_entries import ClientMarker, IndexedMessage, InlineEffort, SpecialMessage, count_before
from proxy.wire.splitter import BodySplitter
from proxy.wire.transcript import Transcript

_NULL = Raw(b"null")
# A float keeps its digits, but as bytes: a packed `Raw` has no delimiter before the next value.
_decode_message = msgspec.json.Decoder(float_hook=str.encode).decode


def parse_body(transcript: Transcript, previous: Transcript | None) -> Iterator[None]:
    """Parse what `transcript` does not share with `previous`. Yields after each window of a large body."""
    offsets = (previous.history_offset, transcript.reuse_prefix(previous)) if previous else ()
    splitter = BodySplitter(transcript.body, transcript.protocol.history_field, *offsets)
    for spans in splitter.iter_windows(_get_shared_suffix_size(transcript, previous) if previous else 0):
        for start, raw in spans:
            _add_message(transcript, start, raw, splitter.has_lone_surrogates)
        if len(transcript.messages) > MAX_MESSAGES:
            raise build_limit_error(MAX_MESSAGES, "messages")
        if not splitter.is_finished:
            yield
    fields, transcript.history_offset = splitter.fields, splitter.history_offset
    transcript.has_lone_surrogates |= splitter.has_lone_surrogates
    if previous and not fields:
        transcript.fields, transcript.private_fields = previous.fields, previous.private_fields
        return
    for value in fields.values():
        check_decoding_memory(memoryview(value))
    for name in fields:
        if name.startswith(PRIVATE_FIELD_PREFIXES):
            transcript.private_fields[name], fields[name] = fields[name], _NULL
    if previous and previous.fields.is_same(fields):
        transcript.fields = previous.fields
    else:
        transcript.fields = RequestFields(transcript.protocol, fields)


def _get_shared_suffix_size(transcript: Transcript, previous: Transcript) -> int:
    """Return the number of bytes after the history of `previous`, or 0 if `transcript` ends with others."""
    start, shift = previous.messages[-1].end, transcript.body.size - previous.body.size
    is_shared = start + shift >= 0 and transcript.body.equals_range(
        previous.body, start, previous.body.size, shift
    )
    return previous.body.size - start if is_shared else 0


def _add_message(transcript: Transcript, start: int, raw: Raw, may_have_lone_surrogates: bool) -> None:
    check_decoding_memory(memoryview(raw))
    try:
        # The splitter has replaced the lone surrogates in `raw`.
        is_replaced = may_have_lone_surrogates and not transcript.body.contains_at(memoryview(raw), start)
        _index_message(transcript, parse_message(raw, _decode_message), start, start + len(raw), is_replaced)
    except JSON_DECODE_ERRORS as error:
        raise build_json_error(error, _format_location(transcript)) from None
    except AttributeError, KeyError, TypeError:
        location = _format_location(transcript)
        raise RequestError(f"{location} has a part whose type this API does not allow") from None


def _format_location(transcript: Transcript) -> str:
    return f"`{transcript.protocol.history_field}[{len(transcript.messages)}]`"


def _index_attachment(transcript: Transcript, block: Json) -> None:
    index = len(transcript.messages)
    if is_image(block):
        if len(transcript.images) == MAX_PARTS:
            raise build_limit_error(MAX_PARTS, "images")
        image = get_image_source(block)
        transcript.images.append(Image(index, image.digest, image.value if image.kind == "file" else None))
    else:
        if len(transcript.documents) == MAX_PARTS:
            raise build_limit_error(MAX_PARTS, "documents")
        document = get_document_source(block)
        transcript.documents.append(Document(index, document.digest, document.kind))


def _index_message(
    transcript: Transcript, message: Json, start: int, end: int, has_lone_surrogates: bool
) -> None:
    messages, index = transcript.messages, len(transcript.messages)
    role, content = transcript.protocol.get_role(message), get_blocks(message.get("content"))
    if len(content) > MAX_PARTS:
        raise build_limit_error(MAX_PARTS, "blocks in one message")
    if (block_count := len(content) + (messages[-1].total_block_count if index else 0)) > MAX_BLOCKS:
        raise build_limit_error(MAX_BLOCKS, "blocks")
    position_hash = messages[-1].position_hashes[-1] if index else 0
    if role == "user":
        position_hashes, tail_hash = _index_user_content(transcript, content, position_hash)
    elif role == "system":
        position_hashes, tail_hash = (position_hash,), 0
        _index_system_message(transcript, message)
    else:
        tail_hash = get_tail_hash(transcript.protocol, message)
        position_hashes = (digest(b"", position_hash ^ tail_hash),)
        if role == "assistant" and not (index and messages[-1].role == "assistant"):
            if content and str(content[0].get("text")).startswith(LOCAL_ANSWER):
                _index_local_reply(transcript, message)
            transcript.step_starts.append(index)
        if role == "tool" and message.get("tools"):
            transcript.special_messages.append(SpecialMessage(index, "loaded_tools"))
    for parent, position in find_attachment_slots(message):
        _index_attachment(transcript, parent[position])
    if marked_blocks := find_marked(message):
        is_final = has_final_marker(message)
        transcript.markers += [ClientMarker(index, block[MARKER_FIELD], is_final) for block in marked_blocks]
    if role == "assistant" and any(map(_is_unsigned_thinking, content)):
        transcript.unsigned_thinking.append(SpecialMessage(index, "unsigned"))
    prefix_hashes = transcript.prefix_hashes
    prefix_hashes.append(digest(encode_canonical(message, content), prefix_hashes[-1] if index else 0))
    content_hashes = hash_content(role, message, content)
    history_hash = digest(b"", (messages[-1].history_hash if index else 0) ^ content_hashes[-1])
    messages.append(
        IndexedMessage(
            start,
            end,
            role,
            position_hashes,
            tail_hash,
            has_lone_surrogates,
            block_count,
            content_hashes,
            history_hash,
        )
    )


def _index_system_message(transcript: Transcript, message: Json) -> None:
    index, tools = len(transcript.messages), message.get("tools")
    transcript.special_messages.append(SpecialMessage(index, "tools" if tools else "system"))
    if has_coding_tool(tools):
        transcript.special_messages.append(SpecialMessage(index, "coding_tools"))
    if (effort := read_effort(message)).level:
        transcript.efforts.append(InlineEffort(index, effort))


def _index_user_content(
    transcript: Transcript, content: list[Json], position_hash: int
) -> tuple[tuple[int, ...], int]:
    """Return the position hashes and the tail hash."""
    position_hashes, tail_hash = [], 0
    open_kind: InjectedKind | None = None  # of an injected text that continues in the next block
    for block_index, block in enumerate(content):
        text = block.get("text") if block.get("type") in TEXT_TYPES else None
        tail_hash = digest(encode_scalar(text or block.get("tool_use_id") or block.get("type")))
        position_hash = digest(b"", position_hash ^ tail_hash)
        position_hashes.append(position_hash)
        if not text:
            continue
        kind = open_kind or classify_text(text)
        if kind is None:
            _index_user_text(transcript, block_index, position_hash, text)
        elif kind != open_kind and kind in ("compaction", "side", "checkpoint", "delegation"):
            transcript.special_messages.append(SpecialMessage(len(transcript.messages), kind))
        is_open = kind == "quoting" or (kind == "checkpoint" and find_summary(text) is None)
        open_kind = kind if is_open else None
    return tuple(position_hashes) or (position_hash,), tail_hash


def _index_user_text(transcript: Transcript, block_index: int, position_hash: int, text: str) -> None:
    is_indented = text[: len(text) - len(text.lstrip())].rpartition("\n")[2] not in ("", " ")
    text, index = text.strip(), len(transcript.messages)
    user_text = UserText(
        index, block_index, position_hash, get_first_line(text), "\n" not in text, is_indented
    )
    transcript.user_texts.append(user_text)
    if text[:1] == "/":
        if len(transcript.command_texts) == MAX_PARTS:
            raise build_limit_error(MAX_PARTS, "texts that begin with a slash")
        transcript.command_texts.append(user_text)


def get_first_line(text: str) -> str:
    """Return the part of the stripped `text` that its `UserText` stores."""
    return text[:200].partition("\n")[0].rstrip()


def _index_local_reply(transcript: Transcript, message: Json) -> None:
    """Add a special message if Gearbox could have written `message` in reply to the current step."""
    if transcript.protocol.get_call_ids(message) or not (text := get_plain_text(message["content"])):
        return
    commands, step_starts = transcript.command_texts, transcript.step_starts
    candidates = commands[count_before(commands, step_starts[-1] if step_starts else 0) :]
    command = find_answered_command(text, candidates)
    # A client that compacts or trims its history can remove a command and keep its reply.
    is_orphan = not transcript.user_texts and not step_starts and has_answer_syntax(text)
    if command or is_orphan or (is_loop_answer(text) and _may_follow_tool_calls(transcript)):
        transcript.special_messages.append(SpecialMessage(len(transcript.messages), "local", command))


def _may_follow_tool_calls(transcript: Transcript) -> bool:
    """Whether the last assistant turn has tool calls, or a compaction has removed every turn."""
    if not transcript.step_starts:
        return any(special.kind == "checkpoint" for special in transcript.special_messages)
    start = transcript.step_starts[-1]
    turn = map(transcript.parse_message, range(start, transcript.get_turn_end(start)))
    return any(map(transcript.protocol.get_call_ids, turn))


def _is_unsigned_thinking(block: Json) -> bool:
    if block.get("type") != "thinking":
        return False
    return not (signature := block.get("signature")) or str(signature).startswith(reasoning_state.PREFIX)
