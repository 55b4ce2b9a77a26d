"""Lists the client adapters, and combines those of their rules that apply to every request."""

import re
from collections.abc import Mapping
from typing import cast, get_args

from msgspec import Raw

from proxy.clients.adapter import (
    ClientAdapter,
    FieldGetter,
    Headers,
    InjectedKind,
    PrivateData,
    RequestOutline,
    SessionLog,
)
from proxy.clients.claude_code import ClaudeCodeAdapter
from proxy.clients.codex import CodexAdapter
from proxy.clients.dsh.adapter import DshAdapter
from proxy.clients.generic import GenericAdapter
from proxy.clients.opencode import OpenCodeAdapter
from proxy.clients.pi import PiAdapter
from proxy.clients.qwen_code import QwenCodeAdapter
from proxy.messages.parts import Arguments
from proxy.messages.purpose import Purpose

GENERIC_CLIENT = GenericAdapter()
CLIENTS: tuple[ClientAdapter, ...] = (
    GENERIC_CLIENT,
    DshAdapter(),
    CodexAdapter(),
    ClaudeCodeAdapter(),
    OpenCodeAdapter(),
    PiAdapter(),
    QwenCodeAdapter(),
)
"""In order of precedence. The generic adapter matches no request, and its session header comes first."""

PRIVATE_DATA = tuple(client.private_data for client in CLIENTS if client.private_data)
PRIVATE_FIELD_PREFIXES = tuple(data.field_prefix for data in PRIVATE_DATA)

_SESSION_HEADERS = [name for client in CLIENTS for name in client.session_headers]
_CACHE_KEY_HEADERS = [name for client in CLIENTS for name in client.cache_key_headers]
_SUMMARY_TAGS = [client.summary_tags for client in CLIENTS if client.summary_tags]
_VOLATILE_TEXTS = [re.compile(pattern) for client in CLIENTS for pattern in client.volatile_texts]
_QUEUED_PROMPT_MARKERS = [marker for client in CLIENTS for marker in client.queued_prompt_markers]
_COMMAND_LABELS = {name for client in CLIENTS if client.tools for name in client.tools.display_arguments}
_INJECTED_TEXT = re.compile(
    "|".join(
        rf"\s{{0,8}}(?P<{kind}>{'|'.join(patterns)})"
        for kind in get_args(InjectedKind)
        if (patterns := [pattern for client in CLIENTS for pattern in client.injected_texts.get(kind, ())])
    )
)
_UNTAGGED_CHECKPOINT = re.compile(
    "|".join(
        rf"\s{{0,8}}{pattern}"
        for client in CLIENTS
        if not client.summary_tags
        for pattern in client.injected_texts.get("checkpoint", ())
    )
)


def detect_client(headers: Headers) -> ClientAdapter:
    for client in CLIENTS:
        if client.matches_request(headers):
            return client
    return GENERIC_CLIENT


def get_header_session_id(headers: Headers) -> str | None:
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), None)


def get_body_session_id(get_field: FieldGetter) -> str | None:
    return next(filter(None, (client.get_session_id(get_field) for client in CLIENTS)), None)


def is_session_cache_key(client: ClientAdapter, headers: Headers, cache_key: str) -> bool:
    """Return whether `cache_key` identifies one conversation. An application may use one key for all."""
    return client.uses_session_id_as_cache_key or cache_key in map(headers.get, _CACHE_KEY_HEADERS)


def classify_request(request: RequestOutline) -> Purpose:
    for client in CLIENTS:
        if purpose := client.classify_request(request):
            return purpose
    return Purpose.MAIN


def classify_text(text: str) -> InjectedKind | None:
    """Return the kind of a user-role text that a client injected, or None if the user wrote it."""
    match = _INJECTED_TEXT.match(text)
    return cast(InjectedKind, match.lastgroup) if match else None


def find_summary(checkpoint_text: str) -> str | None:
    """Return the summary in `checkpoint_text`, or None if the summary continues in the next block."""
    if _UNTAGGED_CHECKPOINT.match(checkpoint_text):
        return ""
    for opening_tag, closing_tag in _SUMMARY_TAGS:
        if closing_tag in checkpoint_text:
            return checkpoint_text.rpartition(closing_tag)[0].partition(opening_tag)[2]
    return None


def remove_volatile_text(result_text: str) -> str:
    for pattern in _VOLATILE_TEXTS:
        result_text = pattern.sub("", result_text)
    return result_text


def remove_command_labels(arguments: Arguments) -> Arguments:
    """A shell tool only displays its `description`, but another tool may store one."""
    if "command" not in arguments and "cmd" not in arguments:
        return arguments
    return {name: value for name, value in arguments.items() if name not in _COMMAND_LABELS}


def has_queued_prompt(messages_json: bytes) -> bool:
    return any(marker in messages_json for marker in _QUEUED_PROMPT_MARKERS)


def parse_session_log(private_fields: Mapping[str, Raw]) -> SessionLog | None:
    return next(filter(None, (client.parse_session_log(private_fields) for client in CLIENTS)), None)


def is_image_upload(headers: Headers, form_data: bytes) -> bool:
    return any(client.is_image_upload(headers, form_data) for client in CLIENTS)


def list_withheld_data(host: str | None) -> tuple[PrivateData, ...]:
    """Return the private data that `host` must not receive, whichever client sent the request."""
    return tuple(data for data in PRIVATE_DATA if data.host != host)
