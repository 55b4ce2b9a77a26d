"""Carries a provider's opaque reasoning state through a client of another protocol, with nothing stored.

The client stores the encoded state as a signature or as encrypted content, and sends it back. The state is
the provider's own JSON, including the text, so a client may merge or trim the thinking that it displays.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable

import msgspec

from proxy.messages.parts import Message, Part, ThinkingPart
from proxy.messages.quirks import ProtocolName
from proxy.utils.exact_json import Json

PREFIX = "gearbox:"


def encode_reasoning_state(protocol: ProtocolName, state: Json) -> str:
    return f"{PREFIX}{protocol}:{b64encode(msgspec.json.encode(state)).decode()}"


def add_state_owner(encoded_state: str, owner: str) -> str:
    return f"{encoded_state}:{owner}" if owner else encoded_state


def remove_foreign_states(message: Message, owner: str) -> None:
    """Keep only the states of `owner`, without its name. A state from release 0.1.0 names no owner."""
    for index, part in enumerate(message.parts):
        if isinstance(part, ThinkingPart) and part.encoded_state.count(":") == 3:
            state, _, state_owner = part.encoded_state.rpartition(":")
            encoded_state = state if state_owner == owner else ""
            message.parts[index] = msgspec.structs.replace(part, encoded_state=encoded_state)


def decode_reasoning_state(protocol: ProtocolName, part: Part) -> Json | None:
    """Return the state in `part` if a `protocol` provider created it. No other provider can verify it."""
    prefix = f"{PREFIX}{protocol}:"
    if not isinstance(part, ThinkingPart) or not part.encoded_state.startswith(prefix):
        return None
    try:
        return msgspec.json.decode(b64decode(part.encoded_state.removeprefix(prefix)), type=Json)
    except ValueError, msgspec.DecodeError:
        # Rejecting a corrupt state would also fail every later step of the conversation.
        return None


def decode_reasoning_states(protocol: ProtocolName, parts: Iterable[Part]) -> list[Json]:
    return [state for part in parts if (state := decode_reasoning_state(protocol, part))]
