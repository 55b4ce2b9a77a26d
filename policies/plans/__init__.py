"""The plans stage: replies with a tool call that the model planned, if that call's guard matches."""

from typing import Annotated, Literal

from policies.plans.plan import Plan, PlanNode, PlanPreconditions, get_plan_state, increment_counter_once
from policies.plans.planner import PLAN_TOOL, PROMPTS, PlanToolHandler
from policies.plans.position import PlanPosition, find_plan_position, matches_prediction
from proxy.config.options import AnyCase, Editable
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import CompletedReply, Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage, make_mode_reason
from proxy.utils.reasons import (
    Reason,
    make_reason,
)
from proxy.utils.reasons import ReasonCode as ReasonCode
from proxy.utils.reasons import get_reason_code as get_reason_code

SIGNED_THINKING_REASON = make_reason(
    "plans.signed_thinking", "the provider accepts only thinking that it has signed"
)
_NO_PLAN_REASON = make_reason("plans.no_plan", "no plan is active")


class Plans(Stage):
    """Lets the model queue tool calls, so that the steps between them need no model call."""

    key = "plans"

    mode: Annotated[Literal["off", "shadow", "on"], AnyCase, Editable] = "off"
    """`shadow` predicts each step, still calls the model, and counts how often the two agree."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view, target = exchange.view, exchange.target
        if self.mode == "off":
            return await self._skip_stage(exchange, forward, make_mode_reason("off"))
        # Claude requires signed thinking behind a gateway too. DeepSeek only uses Claude's model names as
        # aliases.
        if _requires_signatures(target.route) or (
            "claude" in target.name and target.route.upstream.provider.name != "deepseek"
        ):
            return await self._skip_stage(exchange, forward, SIGNED_THINKING_REASON)
        if not view.has_tools:
            return await self._skip_stage(
                exchange, forward, make_reason("plans.no_tools", "the client offers no tools")
            )
        # A conversation that already has the tool keeps it, and so needs its handler.
        if (
            PLAN_TOOL.name not in exchange.pinned_tools
            and (dialect := view.tool_dialect)
            and not any(dialect.is_plannable(name, {}) for name in view.tools)
        ):
            return await self._skip_stage(
                exchange,
                forward,
                make_reason("plans.no_plannable_tools", "the client offers no tool that a plan can call"),
            )
        preconditions = PlanPreconditions.from_exchange(exchange, self.mode)
        tool_handler = PlanToolHandler(exchange, preconditions)
        exchange.offer(PLAN_TOOL, tool_handler)
        if exchange.is_dry_run:
            return await forward()
        if not exchange.is_tool_available(PLAN_TOOL.name):
            return await self._skip_stage(
                exchange,
                forward,
                make_reason(
                    "plans.tool_unavailable",
                    "this conversation has no internal {tool} tool",
                    tool=PLAN_TOOL.name,
                ),
            )
        if view.has_server_history:
            return await self._skip_stage(
                exchange, forward, make_reason("plans.server_history", "the provider keeps the history")
            )
        if tool_handler.has_earlier_plan:
            exchange.on_reply(lambda reply: tool_handler.remove_superseded_plans(reply.tool_calls))
        return await self._run_plan(exchange, forward, preconditions)

    async def _run_plan(
        self, exchange: Exchange, forward: Forward, preconditions: PlanPreconditions
    ) -> Reply:
        """Replies with the next planned step if one is runnable; otherwise forwards the request."""
        view = exchange.view
        if not (position := find_plan_position(view, get_plan_state(exchange))):
            return await self._skip_stage(exchange, forward, _NO_PLAN_REASON)
        plan, node = position.plan, _select_next_node(exchange, position, preconditions)
        if position.completed_node and not plan.is_shadow:
            increment_counter_once(
                exchange, "plan_steps_confirmed", f"{plan.id} {position.completed_node.index}"
            )
        if isinstance(node, str):
            increment_counter_once(exchange, f"plan_returned:{node}", f"{plan.id} returned")
            return await self._skip_stage(
                exchange, forward, make_reason("plans.returned", "returned to the model: {cause}", cause=node)
            )
        if plan.is_shadow:
            return await self._predict_step(exchange, forward, plan, node)
        exchange.applied[self.key] = f"step-{node.index + 1}"
        # A local reply repeats the last usage. After a crash or a fork, only the plan may have that value.
        exchange.session.statistics.usage = exchange.session.statistics.usage or plan.usage
        is_thinking_enabled = (exchange.effort or view.effort.level) != "off"
        reasoning = (
            PROMPTS["reasoning"] if is_thinking_enabled and exchange.target.quirks.reasoning_required else ""
        )
        return exchange.answer(
            calls=[plan.build_call(node)], reasoning=reasoning, id=f"{plan.id}_{node.index}"
        )

    async def _skip_stage(self, exchange: Exchange, forward: Forward, reason: Reason) -> Reply:
        exchange.aside[self.key] = reason
        return await forward()

    async def _predict_step(self, exchange: Exchange, forward: Forward, plan: Plan, node: PlanNode) -> Reply:
        """Forwards the request, and counts whether the model's reply matches the planned `node`."""

        def count_prediction(reply: CompletedReply) -> None:
            counter_name = (
                "plan_shadow_agreed"
                if matches_prediction(exchange.view, reply.tool_calls, plan.build_call(node))
                else "plan_shadow_disagreed"
            )
            increment_counter_once(exchange, counter_name, f"{plan.id} {node.index}")

        # The comparison uses this reply, not the next request: no request follows a final answer, and
        # omitting final answers would overstate the agreement rate.
        exchange.on_reply(count_prediction)
        return await self._skip_stage(
            exchange,
            forward,
            make_reason("plans.predicted", "step {step} was only predicted", step=str(node.index + 1)),
        )

    def health(self, route: Route, services: Services) -> Capability:
        if self.mode == "off":
            return Capability("off", make_mode_reason("off"))
        if _requires_signatures(route):
            return Capability("unavailable", SIGNED_THINKING_REASON)
        return Capability("applied", make_mode_reason(self.mode))


def _requires_signatures(route: Route) -> bool:
    return route.upstream.provider.quirks.signed_thinking or route.upstream.provider.quirks.call_signatures


def _select_next_node(
    exchange: Exchange, position: PlanPosition, preconditions: PlanPreconditions
) -> PlanNode | str:
    """Returns the node to run, or the reason code for returning control to the model."""
    plan = position.plan
    if exchange.view.purpose != "main":
        return "side-request"
    if change_reason := plan.preconditions.get_change_reason(preconditions):
        return change_reason
    if isinstance(position.next_node, str):
        return position.next_node
    # A client that receives no usage would postpone a compaction that is due.
    return (
        position.next_node
        if exchange.session.statistics.usage or plan.usage.fresh is not None
        else "no-usage"
    )
