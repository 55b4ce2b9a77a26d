"""The adapter of each protocol, by name and by request path."""

from proxy.messages.quirks import ProtocolName
from proxy.protocols.base import ProtocolAdapter
from proxy.protocols.chat.adapter import ChatAdapter
from proxy.protocols.messages.adapter import MessagesAdapter
from proxy.protocols.responses.adapter import ResponsesAdapter

PROTOCOLS: dict[ProtocolName, ProtocolAdapter] = {
    "messages": MessagesAdapter(),
    "chat": ChatAdapter(),
    "responses": ResponsesAdapter(),
}


def find_endpoint_protocol(path: str) -> ProtocolAdapter | None:
    """Return the protocol whose model endpoint is `path`, the part of the URL that follows the base."""
    return next(
        (protocol for protocol in PROTOCOLS.values() if protocol.matches_path(path.rstrip("/"))), None
    )


def infer_path_protocol(path: str, is_anthropic: bool) -> ProtocolAdapter:
    """Return the most likely protocol of a client that requests `path`, which may be any path."""
    if protocol := find_endpoint_protocol(path):
        return protocol
    if is_anthropic or path.startswith(MessagesAdapter.path):
        return PROTOCOLS["messages"]
    return PROTOCOLS["responses" if path.startswith(ResponsesAdapter.path) else "chat"]
