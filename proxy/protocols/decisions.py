"""Loads each protocol's `decisions.toml`, which says what a translation does with each of its members."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from proxy.messages.quirks import ProtocolName

Category = Literal["fields", "content", "tools", "output", "events", "stop_reasons"]
Action = Literal["forwarded", "mapped", "emulated", "replaced", "dropped", "refused"]
StopReason = Literal["end", "calls", "length", "filter"]


class Decision(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    action: Action
    names: tuple[str, ...] = ()
    note: str = ""
    to: dict[ProtocolName, Action] = {}
    """The target protocols for which a field has another action."""
    default: Any = None
    """The value of a field that requests nothing, and is therefore neither reported nor refused."""
    text_fields: tuple[str, ...] = ()
    """The fields of a replaced block that its text includes."""
    stop: StopReason = "end"
    """The neutral form of a mapped stop reason."""

    def get_action(self, target: ProtocolName) -> Action:
        return self.to.get(target, self.action)


UNLISTED_DECISIONS: Mapping[Category, Decision] = {
    "fields": Decision("forwarded"),
    "content": Decision("replaced", text_fields=("text",)),
    "tools": Decision("dropped"),
    "output": Decision("replaced", text_fields=("text",)),
    "events": Decision("dropped"),
    "stop_reasons": Decision("mapped"),
}


@cache
def load_decisions(protocol: ProtocolName) -> Mapping[Category, list[Decision]]:
    text = (Path(__file__).parent / protocol / "decisions.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[Category, list[Decision]])


@cache
def index_decisions(protocol: ProtocolName, category: Category) -> Mapping[str, Decision]:
    return {name: decision for decision in load_decisions(protocol)[category] for name in decision.names}


def get_decision(protocol: ProtocolName, category: Category, name: str) -> Decision:
    return index_decisions(protocol, category).get(name, UNLISTED_DECISIONS[category])


def decode_stop_reason(protocol: ProtocolName, reason: str) -> StopReason | None:
    """Return None if `reason` means that the reply must be discarded."""
    decision = get_decision(protocol, "stop_reasons", reason)
    return None if decision.action == "refused" else decision.stop
