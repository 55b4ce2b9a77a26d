"""Finds a conversation's position in a plan.

The position is derived from the history, so a retried request gets the same reply.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from policies.plans.plan import MAX_CONSECUTIVE_STEPS, ROOT_INDEX, Plan, PlanNode, get_turn_key, hash_call
from proxy.clients.tool_dialect import ToolOutcome
from proxy.messages.parts import Step, ToolCall
from proxy.wire.view import View

HISTORY_CHANGED = "history-changed"


class PlanPosition(NamedTuple):
    plan: Plan
    next_node: PlanNode | str
    """The node to run, or the reason code for returning control to the model."""
    completed_node: PlanNode | None = None
    """The node whose result is new in this request."""


def find_plan_position(view: View, plans: Mapping[str, Sequence[Plan]]) -> PlanPosition | None:
    """Returns the position in the plan that covers the newest turn, or None if no plan covers it.

    The search is limited to the number of turns that a plan can span.
    """
    for start_index in reversed(view.transcript.step_starts[-MAX_CONSECUTIVE_STEPS - 1 :]) if plans else ():
        if not start_index or not (candidates := plans.get(get_turn_key(view, start_index))):
            continue
        steps, prefix_hash = view.steps(start_index), view.transcript.prefix_hashes[start_index - 1]
        first_step = next(steps)
        call_ids = [call.id for call in first_step.calls]
        # Some providers use sequential call IDs, so the IDs alone may match several plans.
        id_matches = [plan for plan in candidates if [root.id for root in plan.roots] == call_ids]
        call_hashes = list(map(hash_call, first_step.calls)) if id_matches else []
        for plan in id_matches:
            if plan.matches_root_calls(prefix_hash, call_hashes):
                return _replay_plan(view, plan, chain([first_step], steps))
        if id_matches:
            return (
                _handle_divergence(view, id_matches[0])
                if start_index < view.newest_step
                else PlanPosition(id_matches[0], HISTORY_CHANGED)
            )
    return None


def matches_prediction(view: View, calls: Sequence[ToolCall], predicted_call: ToolCall) -> bool:
    """Returns whether `calls` is exactly one call with the same effect as `predicted_call`."""
    return [_hash_call_effect(view, call) for call in calls] == [_hash_call_effect(view, predicted_call)]


def _replay_plan(view: View, plan: Plan, steps: Iterator[Step]) -> PlanPosition | None:
    """Replays `plan` over `steps`, and evaluates each guard again on the results in this request."""
    position = PlanPosition(plan, _select_child_node(view, plan, None, next(steps)))
    for step in steps:
        node = position.next_node
        if isinstance(node, str) or not _matches_node(view, plan, node, step):
            return _handle_divergence(view, plan)
        position = PlanPosition(
            plan, _select_child_node(view, plan, node, step), node if _has_all_results(step) else None
        )
    return position


def _matches_node(view: View, plan: Plan, node: PlanNode, step: Step) -> bool:
    if plan.is_shadow:
        return matches_prediction(view, step.calls, plan.build_call(node))
    return list(map(hash_call, step.calls)) == [hash_call(plan.build_call(node))]


def _handle_divergence(view: View, plan: Plan) -> PlanPosition | None:
    """Handles a history that has diverged from `plan`.

    Returns None if the model continued by itself, or `HISTORY_CHANGED` as the position if the newest call
    came from the plan.
    """
    is_planned_call = any(plan.id in call.id for call in view.get_calls(view.newest_step))
    return PlanPosition(plan, HISTORY_CHANGED) if is_planned_call else None


def _select_child_node(view: View, plan: Plan, parent: PlanNode | None, step: Step) -> PlanNode | str:
    """Returns the child of `parent` whose guard matches the results of `step`, or a reason code."""
    children = [node for node in plan.nodes if node.parent_index == (parent.index if parent else ROOT_INDEX)]
    if not children:
        return "plan-ended"
    if step.interrupted:
        return "new-message"
    if not _has_all_results(step):
        return "missing-result"
    results = {result.call_id: result for result in step.results}
    tool_outcomes: list[ToolOutcome] = []
    result_formats = [parent.result_format] if parent else [root.result_format for root in plan.roots]
    for call, result_format in zip(step.calls, result_formats, strict=True):
        if not (result_format and (dialect := view.tool_dialect)):
            return "unknown-tool"
        outcome = dialect.parse_result(result_format, results[call.id])
        if isinstance(outcome, str):
            return outcome
        tool_outcomes.append(outcome)
    *earlier_outcomes, last_outcome = tool_outcomes
    if any(outcome.exit_code for outcome in earlier_outcomes):
        return "command-failed"
    matching_nodes = [node for node in children if node.guard.matches_outcome(last_outcome)]
    if not matching_nodes:
        return "command-failed" if last_outcome.exit_code else "guard-false"
    return matching_nodes[0] if len(matching_nodes) == 1 else "several-guards"


def _has_all_results(step: Step) -> bool:
    """Returns whether each call of `step` has exactly one result, in any order."""
    call_ids = {call.id for call in step.calls}
    result_ids = {result.call_id for result in step.results}
    return call_ids == result_ids and len(call_ids) == len(step.calls) == len(step.results)


def _hash_call_effect(view: View, call: ToolCall) -> int:
    """Hashes the name and arguments of `call`, without its ID and its descriptive arguments."""
    dialect, arguments = view.tool_dialect, call.arguments or {}
    return hash_call(
        ToolCall("", call.name, dialect.remove_display_arguments(arguments) if dialect else arguments)
    )
