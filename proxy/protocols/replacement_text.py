"""Writes the text that replaces a block which the other protocol cannot express."""

from typing import Any

from proxy.messages.parts import TextPart
from proxy.messages.quirks import ProtocolName
from proxy.protocols.change_report import report_change
from proxy.protocols.decisions import Decision, get_decision
from proxy.utils.errors import UpstreamReplyError
from proxy.utils.exact_json import Json, encode_json

# A cache marker moves between steps, so including it would change the prefix.
_OPAQUE_KEY_PREFIXES = ("encrypted_", "cache_control", "prompt_cache_", "signature")


def format_block(block: Json, decision: Decision) -> str:
    values = {name: _remove_opaque_data(block[name]) for name in decision.text_fields if block.get(name)}
    if not values:
        return f"[Content of type `{block['type']}` was left out here, because it cannot be translated.]"
    lines = [
        f"{name}: {value if isinstance(value, str) else encode_json(value).decode()}"
        for name, value in values.items()
    ]
    return "\n".join([f"[Content of type `{block['type']}`, converted to text]", *lines])


def create_placeholder(kind: str) -> TextPart:
    """Return and report the text for content of type `kind` that has no readable part."""
    report_change("replaced", kind)
    return TextPart(format_block({"type": kind}, Decision("replaced")))


def format_output_block(protocol: ProtocolName, block: Json) -> str:
    """Return the thinking text for a reply's `block` that has no mapping. It is empty if it is dropped."""
    decision = get_decision(protocol, "output", block["type"])
    if decision.action == "refused":
        raise UpstreamReplyError(f"The provider sent a `{block['type']}` item, which cannot be translated")
    return "" if decision.action == "dropped" else f"{format_block(block, decision)}\n\n"


def _remove_opaque_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_remove_opaque_data(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _remove_opaque_data(item)
            for key, item in value.items()
            if not key.startswith(_OPAQUE_KEY_PREFIXES)
            and not (key == "data" and value.get("type") == "base64")
            and not (key.endswith(("url", "_data")) and isinstance(item, str) and item.startswith("data:"))
        }
    return value
