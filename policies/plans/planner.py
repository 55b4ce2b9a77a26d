"""The `plan_ahead` tool: stores the model's plan and reports which steps were accepted."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from policies.plans.parser import PlanParser
from policies.plans.plan import (
    Plan,
    PlanPreconditions,
    RootCall,
    get_plan_state,
    get_turn_key,
    hash_call,
    increment_counter_once,
)
from proxy.messages.parts import ToolCall, ToolDefinition
from proxy.pipeline.exchange import Exchange, ToolError
from proxy.pipeline.stage import load_prompts

PROMPTS = load_prompts(Path(__file__).parent)

_GUARD_SCHEMA = {
    "type": "object",
    "description": "Tests on the result of `after` (for root, of your last call). All must hold",
    "properties": {
        "exit_code": {"type": "integer", "description": "Default: 0"},
        "contains": {"type": "string"},
        "equals": {"type": "string"},
        "json": {
            "type": "object",
            "properties": {
                "path": {"type": "string", "description": "Such as items.0.ok"},
                "value": {"description": "The value expected there"},
            },
            "required": ["path", "value"],
        },
    },
}
_STEP_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "tool": {"type": "string"},
        "arguments": {"type": "object", "description": "Complete and literal, with no placeholders"},
        "after": {
            "type": "string",
            "description": "An earlier step's id, or root for this reply's calls. Default: the step before",
        },
        "when": _GUARD_SCHEMA,
    },
    "required": ["id", "tool", "arguments"],
}
PLAN_TOOL = ToolDefinition(
    "plan_ahead",
    PROMPTS["tool"],
    {
        "type": "object",
        "properties": {"steps": {"type": "array", "items": _STEP_SCHEMA}},
        "required": ["steps"],
    },
)

_MAX_PLANS_PER_TURN = 8


class PlanToolHandler:
    """Handles the `plan_ahead` calls of one request.

    This is the only source of plans: the history is never searched for one.
    """

    def __init__(self, exchange: Exchange, preconditions: PlanPreconditions) -> None:
        self._exchange, self._preconditions = exchange, preconditions
        self._was_called = False
        self._accepted_plan: Plan | None = None

    async def __call__(self, call: ToolCall, sibling_calls: Sequence[ToolCall]) -> str:
        exchange, view = self._exchange, self._exchange.view
        if (
            view.purpose != "main"
            or view.has_server_history
            or not view.message_count
            or not (dialect := view.tool_dialect)
        ):
            raise self._record_rejection(
                "unknown-client", "plans cannot be run here. Make each call yourself."
            )
        if not sibling_calls:
            raise self._record_rejection(
                "no-root",
                "nothing was queued. Make the first call yourself, and plan the rest in that same reply.",
            )
        if self._was_called:
            raise ToolError("one reply holds one plan, so this one was not queued.")
        self._was_called = True
        roots = tuple(
            RootCall(
                root.id,
                hash_call(root),
                dialect.get_result_format(tool, root.arguments or {})
                if (tool := view.tools.get(root.name))
                else None,
            )
            for root in sibling_calls
        )
        if not all(root.result_format for root in roots):
            raise self._record_rejection(
                "unknown-tool", "nothing was queued, as you have to read this reply's results yourself."
            )
        try:
            parser = await asyncio.to_thread(PlanParser, call.arguments, dialect, view.tools, len(roots))
        except ToolError as error:
            raise self._record_rejection("invalid-plan", str(error)) from None
        if not parser.nodes:
            raise self._record_rejection(
                "invalid-plan", "\n".join(["nothing was queued.", *parser.drop_messages])
            )
        usage = exchange.round_usage
        self._accept_plan(Plan(self._prefix_hash, self._preconditions, usage, roots, tuple(parser.nodes)))
        result_template = PROMPTS["shadowed" if self._preconditions.mode == "shadow" else "accepted"]
        return "\n".join([result_template.format(", ".join(parser.accepted_labels)), *parser.drop_messages])

    @property
    def has_earlier_plan(self) -> bool:
        """Whether an earlier reply to an identical request contained a plan."""
        return any(
            plan.prefix_hash == self._prefix_hash and plan != self._accepted_plan
            for plan in self._stored_plans
        )

    def remove_superseded_plans(self, calls: Sequence[ToolCall]) -> None:
        """Removes earlier plans for this request whose root calls equal `calls`.

        If a provider uses sequential call IDs, a new reply can be identical to an earlier reply that had a
        plan.
        """
        call_hashes = list(map(hash_call, calls))
        self._store_plans(
            plan
            for plan in self._stored_plans
            if plan == self._accepted_plan or not plan.matches_root_calls(self._prefix_hash, call_hashes)
        )

    @property
    def _stored_plans(self) -> tuple[Plan, ...]:
        view = self._exchange.view
        return (
            get_plan_state(self._exchange).get(get_turn_key(view, view.message_count), ())
            if view.message_count
            else ()
        )

    def _store_plans(self, plans: Iterable[Plan]) -> None:
        view = self._exchange.view
        get_plan_state(self._exchange)[get_turn_key(view, view.message_count)] = tuple(plans)[
            :_MAX_PLANS_PER_TURN
        ]

    @property
    def _prefix_hash(self) -> int:
        prefix_hashes = self._exchange.view.transcript.prefix_hashes
        return prefix_hashes[-1] if prefix_hashes else 0

    def _accept_plan(self, plan: Plan) -> None:
        plan_hash = xxh3_64_hexdigest(msgspec.json.encode((plan.prefix_hash, plan.roots, plan.nodes)))
        self._accepted_plan = replace(plan, id=f"plan{plan_hash}")
        self._store_plans([self._accepted_plan, *self._stored_plans])
        increment_counter_once(self._exchange, "plans_written", f"{plan.prefix_hash} written")

    def _record_rejection(self, reason: str, message: str) -> ToolError:
        """Counts the rejection under the code `reason`, and returns the error for the model."""
        increment_counter_once(self._exchange, f"plan_returned:{reason}", f"{self._prefix_hash} {reason}")
        return ToolError(message)
