"""Claude Code's billing line, which opens its system prompt and which only Anthropic's API interprets.

Any other provider reads it as prompt text. It differs between conversations, so they share no cached prefix.
"""

import re

from msgspec import Raw

from proxy.protocols.request import normalize_content
from proxy.utils.exact_json import Json

_PREFIX = "x-anthropic-billing-header:"
# An unescaped quotation mark before the prefix opens a JSON string.
_RAW_LINE = re.compile(rb'"(?<!\\")' + _PREFIX.encode() + rb'[^"\\]*')


def find_billing_header(raw_system: Raw | None) -> bytes | None:
    """Returns the line if it opens a text of the undecoded `system` field."""
    match = _RAW_LINE.search(raw_system or b"")
    return match[0] if match else None


def remove_billing_header(system: str | list[Json]) -> list[Json]:
    """Returns the blocks of `system`, with the text that follows the line kept."""
    return [
        block | {"text": block["text"].partition("\n")[2].lstrip("\r\n")}
        if block.get("text", "").startswith(_PREFIX)
        else block
        for block in normalize_content(system)
    ]
