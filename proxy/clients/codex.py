"""OpenAI Codex."""

import msgspec
from msgspec import Struct

from proxy.clients.adapter import (
    GEARBOX_SESSION_HEADER,
    ClientAdapter,
    Identity,
    RequestOutline,
    TerminalError,
)
from proxy.clients.codex_tools import CodexTools
from proxy.messages.purpose import Purpose

_METADATA_HEADER = "x-codex-turn-metadata"
_PARENT_HEADER = "x-codex-parent-thread-id"
_SUBAGENT_HEADER = "x-openai-subagent"
_PURPOSES_BY_LABEL = {
    "compaction": Purpose.COMPACTION,
    "compact": Purpose.COMPACTION,
    "thread_title": Purpose.TITLE,
    "guardian": Purpose.CLASSIFIER,
    "memory": Purpose.AUXILIARY,
    "memory_consolidation": Purpose.AUXILIARY,
}


class _TurnMetadata(Struct):
    thread_id: str | None = None
    parent_thread_id: str | None = None
    request_kind: str | None = None
    thread_source: str | None = None


class CodexAdapter(ClientAdapter):
    name = "codex"
    user_agents = ("codex_", "codex-", "codex/")
    identifying_headers = (_METADATA_HEADER, _PARENT_HEADER)
    session_headers = ("session_id", "session-id")
    cache_key_headers = ("thread-id",)
    tools = CodexTools()
    # Codex retries a 402, and replaces the message of `insufficient_quota` with its own.
    budget_error = TerminalError(400, "invalid_prompt")
    volatile_texts = (
        r"\AChunk ID: \w+\n",
        r"Wall time:? [0-9.]+ seconds(?=\n(?:[^\n]{1,80}\n){0,3}Output:)",
        r'"chunk_id": ?"\w+"',
        r'"wall_time_seconds": ?[0-9.e-]+',
    )
    injected_texts = {
        "compaction": ("You are performing a CONTEXT CHECKPOINT COMPACTION",),
        "checkpoint": ("Another language model started to solve this problem",),
        "notice": (
            r"<(?:environment_context|user_instructions|subagent_notification|turn_aborted)\b",
            r"# AGENTS\.md instructions",
            r"<image name=[^\n]{1,4096}>\s*$",
            r"</image>\s*$",
        ),
    }

    def identify_request(self, request: RequestOutline, session_id: str | None) -> Identity:
        """`session-id` names the whole agent tree, and `thread-id` one conversation in it."""
        headers, metadata = request.headers, _parse_metadata(request)
        thread_id = headers.get("thread-id") or metadata.thread_id
        parent_id = headers.get(_PARENT_HEADER) or metadata.parent_thread_id
        is_named_by_user = GEARBOX_SESSION_HEADER in headers
        if parent_id or _SUBAGENT_HEADER in headers or metadata.thread_source == "subagent":
            if not thread_id or thread_id == session_id:
                return Identity(session_id, parent_id, is_subagent=True)
            return Identity(thread_id, session_id if is_named_by_user else parent_id or session_id, True)
        if is_named_by_user:
            return Identity(session_id)
        # An auxiliary thread has IDs of its own, and no link to the conversation.
        is_auxiliary = self.classify_request(request) not in (None, Purpose.COMPACTION)
        return Identity(None if is_auxiliary else thread_id or session_id)

    def classify_request(self, request: RequestOutline) -> Purpose | None:
        if not self.matches_request(request.headers):
            return None
        metadata = _parse_metadata(request)
        for label in (metadata.request_kind, metadata.thread_source, request.headers.get(_SUBAGENT_HEADER)):
            if label in _PURPOSES_BY_LABEL:
                return _PURPOSES_BY_LABEL[label]
        is_title = not (metadata.thread_source or request.has_tools) and request.has_title_schema
        return Purpose.TITLE if is_title else None


def _parse_metadata(request: RequestOutline) -> _TurnMetadata:
    """The body repeats the header, which an intermediate proxy may remove."""
    try:
        text = request.headers.get(_METADATA_HEADER) or request.get_field("client_metadata")[_METADATA_HEADER]
        return msgspec.json.decode(text, type=_TurnMetadata)
    except LookupError, TypeError, ValueError, RecursionError, msgspec.DecodeError:
        return _TurnMetadata()
