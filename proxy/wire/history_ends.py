"""Adds the user message that a provider requires at the start or the end of a history."""

from proxy.messages.quirks import Quirks
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.content import get_text
from proxy.utils.exact_json import Json
from proxy.wire.view import View

OPENING_TEXT = "[The conversation begins.]"
CONTINUATION_TEXT = "Continue your last message from exactly where it ends. Do not repeat any of it."


def build_closing_messages(view: View, upstream: ProtocolAdapter, quirks: Quirks) -> list[Json]:
    """Return the messages, in the client's protocol, that must follow the history."""
    is_translated = upstream is not view.protocol
    if not (is_translated or quirks.repairs_request) or view.has_server_history:
        return []
    if view.message_count == view.leading_system_count:
        has_prompt = view.message_count or (is_translated and view.system_prompt)
        needs_message = has_prompt and (upstream.is_claude_native or quirks.repairs_request)
        return [{"role": "user", "content": OPENING_TEXT}] if needs_message else []
    if view.transcript.messages[-1].role != "assistant":
        return []
    message = view.transcript.parse_message(view.message_count - 1)
    text = get_text(message.get("content"))
    if view.protocol.get_call_ids(message) or not text.strip():
        return []
    # Only Messages continues a final assistant message, and it rejects trailing whitespace there.
    if upstream.is_claude_native:
        is_accepted = quirks.prefill and text == text.rstrip()
    else:
        is_accepted = not view.protocol.is_claude_native
    return (
        [] if is_accepted and not quirks.repairs_request else [{"role": "user", "content": CONTINUATION_TEXT}]
    )
