"""Lookup keys: hashes of positions in a conversation, which identify requests that have no session ID."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as digest

from proxy.protocols.content import get_text
from proxy.protocols.summary import ReplyRecorder
from proxy.sessions.last_request import hash_history
from proxy.utils.errors import MALFORMED_JSON_ERRORS
from proxy.wire.content_hash import get_tail_hash
from proxy.wire.view import View


class LookupKey(NamedTuple):
    text_hash: int
    """The hash of text and call IDs. Store format 1 used it as the whole key."""
    full_hash: int
    """Also covers the API key, the `prompt_cache_key`, images, files, tool output and call arguments."""
    message_count: int = 0
    """How many leading messages the key covers in full."""


def get_request_keys(view: View, route: str) -> list[LookupKey]:
    if view.fields.conversation_id and not view.session_id:
        return [get_reply_id_key(view, view.fields.conversation_id)]
    if view.purpose != "main" or not view.message_count or view.has_server_history:
        return []
    keys = [_build_prefix_key(view, route, True, view.message_count - 1)]
    if not view.opening and not view.session_id:
        keys += (
            _build_prefix_key(view, route, False, view.message_count - 1),
            _build_tail_key(view, view.message_count - 1),
        )
    return keys


def needs_reply(view: View) -> bool:
    """Whether the reply's text is needed to identify the session of the next request."""
    return not view.session_id and (view.purpose == "compaction" or (view.purpose == "main" and view.opening))


def get_reply_keys(view: View, route: str, reply: ReplyRecorder) -> list[LookupKey]:
    if not (view.message_count and needs_reply(view) and (turn := reply.get_turn())):
        return []
    with suppress(*MALFORMED_JSON_ERRORS):
        if view.purpose == "compaction":
            return [_build_summary_key(view, "".join(get_text(message.get("content")) for message in turn))]
        # Many conversations have identical first messages and differ only from the reply on.
        tail_hash = get_tail_hash(reply.protocol, turn[-1])
        return [
            _build_prefix_key(view, route, same_system, view.message_count - 1, reply_tail_hash=tail_hash)
            for same_system in (True, False)
        ]
    return []


def get_reply_id_key(view: View, reply_id: str) -> LookupKey:
    text_hash = digest(f"reply {reply_id}".encode())
    # A reply id names its conversation whatever the `prompt_cache_key` is.
    return LookupKey(text_hash, digest(f"{view.credential_hash}".encode(), text_hash))


def iter_earlier_keys(
    view: View, route: str, same_system: bool = True, end: int | None = None
) -> Iterator[LookupKey]:
    """The keys that earlier requests may have saved for the messages before index `end`, newest first."""
    transcript = view.transcript
    # In a first request, only the local answers distinguish conversations that have the same prompt.
    if end is None:
        end = view.newest_step if view.opening and transcript.step_starts else view.message_count
    for index in range(end - 1, -1, -1):
        message = transcript.messages[index]
        if message.role != "assistant" and (turn_end := transcript.get_turn_end(index + 1)) > index + 1:
            tail_hash = transcript.messages[turn_end - 1].tail_hash
            yield _build_prefix_key(view, route, same_system, index, reply_tail_hash=tail_hash)
        for block_index in reversed(range(len(message.position_hashes))):
            yield _build_prefix_key(view, route, same_system, index, block_index)


def get_summary_keys(view: View) -> list[LookupKey]:
    """The key of the model's summary, which a compaction keeps."""
    return [_build_summary_key(view, summary)] if (summary := view.summary) else []


def iterate_tail_keys(view: View) -> Iterator[LookupKey]:
    """The keys of the last messages, which a compaction may keep."""
    if view.newest_step:
        yield from (_build_tail_key(view, index) for index in range(view.message_count - 1, 1, -1))


def _build_key(view: View, text_hash: int, content: object, message_count: int = 0) -> LookupKey:
    scope = f"{view.credential_hash} {content} {view.cache_key!a}"
    return LookupKey(text_hash, digest(scope.encode(), text_hash), message_count)


def _build_prefix_key(
    view: View, route: str, same_system: bool, index: int, block_index: int = -1, reply_tail_hash: int = 0
) -> LookupKey:
    system, tools = (view.system_digest, view.fields.tools_digest) if same_system else (None, None)
    position_hash = view.transcript.messages[index].position_hashes[block_index] ^ reply_tail_hash
    text_hash = digest(f"tip {route} {system}".encode(), position_hash)
    return _build_key(view, text_hash, (tools, hash_history(view, index, block_index)), index + 1)


def _build_tail_key(view: View, index: int) -> LookupKey:
    """The key of the three messages that end at `index`, independent of their position."""
    messages = view.transcript.messages[max(index - 2, 0) : index + 1]
    text_hash = digest(f"tail {[message.tail_hash for message in messages]}".encode(), view.system_digest)
    return _build_key(view, text_hash, [message.content_hashes[-1] for message in messages])


def _build_summary_key(view: View, text: str) -> LookupKey:
    return _build_key(view, digest(f"summary {''.join(text.split())}".encode()), None)
