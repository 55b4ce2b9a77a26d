"""Decodes `dsh_session_log`, which holds DSH's events since its previous request.

No provider validates the log, so a malformed part is ignored and does not fail the request.
"""

from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from proxy.clients.adapter import SessionLog
from proxy.utils.errors import MALFORMED_JSON_ERRORS
from proxy.utils.exact_json import JSON_DECODE_ERRORS, decode_json


class _LogEvent(Struct):
    type: str = ""
    data: Raw = Raw(b"{}")


class _LogHeader(Struct, rename="camel"):
    parent_session: str | None = None


class _LogBody(Struct):
    session: _LogHeader = msgspec.field(default_factory=_LogHeader)
    events: list[_LogEvent] = []


def decode_session_log(raw_log: Raw) -> SessionLog:
    try:
        log = msgspec.json.decode(raw_log, type=_LogBody)
    except JSON_DECODE_ERRORS:
        return SessionLog()
    injected_texts, whole_prompts = set[str](), set[str]()
    for event in log.events:
        if event.type == "user/message":
            with suppress(msgspec.DecodeError, *MALFORMED_JSON_ERRORS):
                message = decode_json(event.data)
                texts = _list_texts(message["content"])
                if message["source"]["kind"] != "user":
                    injected_texts.update(texts)
                elif len(texts) == 1:
                    whole_prompts.update(texts)
    return SessionLog(log.session.parent_session, frozenset(injected_texts), frozenset(whole_prompts))


def _list_texts(content: object) -> list[str]:
    texts = [block.get("text") for block in content] if isinstance(content, list) else [content]
    return [text for text in texts if isinstance(text, str)]
