"""The stored form of a plan, and the session state that holds it."""

from typing import Self

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest as hash_bytes

from policies.plans.guard import Guard
from proxy.clients.tool_dialect import ResultFormat
from proxy.messages.parts import ToolCall, Usage
from proxy.pipeline.exchange import Exchange
from proxy.sessions.state import StateMap
from proxy.wire.view import View

MAX_STEPS = 16
MAX_CONSECUTIVE_STEPS = 8
MAX_PLAN_BYTES = 64 * 2**10

ROOT_INDEX = -1
"""The parent index that denotes the root calls: the client's tool calls in the reply with the plan."""


class PlanNode(Struct, frozen=True):
    index: int = field(name="number")
    parent_index: int = field(name="after")
    guard: Guard
    tool: str
    arguments: bytes
    """Encoded JSON, so that deeply nested arguments cannot make the stored session undecodable."""
    result_format: ResultFormat | None = field(name="shape")


class RootCall(Struct, frozen=True):
    id: str
    call_hash: int = field(name="signature")
    result_format: ResultFormat | None = field(name="shape")


class PlanPreconditions(Struct, frozen=True):
    """The request properties that must stay unchanged while a plan runs.

    If the field NAME changes, the plan ends with the reason code `NAME-changed`.
    """

    route: str
    model: str
    effort: str
    mode: str
    tools: str
    prompt: int

    @classmethod
    def from_exchange(cls, exchange: Exchange, mode: str) -> Self:
        view, target = exchange.view, exchange.target
        return cls(
            route=f"{target.route.name} {target.route.upstream.url}",
            model=f"{view.model} {target.name}",
            effort=f"{view.effort.label} {exchange.effort}",
            mode=mode,
            tools=f"{view.fields.tools_digest} {view.fields.get_field('tool_choice')}",
            prompt=view.system_digest,
        )

    def get_change_reason(self, current: Self) -> str | None:
        changed_fields = (
            name for name in self.__struct_fields__ if getattr(self, name) != getattr(current, name)
        )
        return next((f"{name}-changed" for name in changed_fields), None)


class Plan(Struct, frozen=True):
    prefix_hash: int = field(name="history")
    """The hash of the history in the request for which the model wrote the plan."""
    preconditions: PlanPreconditions = field(name="basis")
    usage: Usage
    """The token usage of the reply that contained the plan."""
    roots: tuple[RootCall, ...]
    nodes: tuple[PlanNode, ...]
    id: str = ""

    @property
    def is_shadow(self) -> bool:
        return self.preconditions.mode == "shadow"

    def matches_root_calls(self, prefix_hash: int, call_hashes: list[int]) -> bool:
        """Returns whether the plan's root calls are `call_hashes` and its history is `prefix_hash`."""
        return self.prefix_hash == prefix_hash and [root.call_hash for root in self.roots] == call_hashes

    def build_call(self, node: PlanNode) -> ToolCall:
        return ToolCall(f"call_{self.id}_{node.index}", node.tool, msgspec.json.decode(node.arguments))


def hash_call(call: ToolCall) -> int:
    return hash_bytes(msgspec.json.encode(call, order="sorted"))


def get_plan_state(exchange: Exchange) -> StateMap[tuple[Plan, ...]]:
    """Returns the session's plans by `get_turn_key`.

    A key can have several plans, because a repeated request may produce another plan and the client may keep
    either reply.
    """
    return exchange.session.get_builtin_shelf("plans", tuple[Plan, ...])


def get_turn_key(view: View, start_index: int) -> str:
    """Returns the key of the model turn at message index `start_index`.

    The key is the hash of the preceding message, which is available without parsing.
    """
    return str(view.transcript.messages[start_index - 1].tail_hash)


def increment_counter_once(exchange: Exchange, counter_name: str, event_key: str) -> None:
    """Increments `counter_name` once for each `event_key`, even if the client or Gearbox retries."""
    counted_events = exchange.session.get_builtin_shelf("plans counted", bool)
    if event_key not in counted_events:
        counted_events[event_key] = True
        exchange.session.increment_counter(counter_name)
