"""Parses the steps of a `plan_ahead` call. An invalid step is dropped together with its descendants."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from policies.plans.guard import GuardSpec
from policies.plans.plan import MAX_CONSECUTIVE_STEPS, MAX_PLAN_BYTES, MAX_STEPS, ROOT_INDEX, PlanNode
from policies.plans.schemas import SchemaValidator
from proxy.clients.tool_dialect import ToolDialect
from proxy.messages.parts import Arguments, ToolDefinition
from proxy.pipeline.exchange import ToolError

_MAX_LABEL_LENGTH = 40
_MAX_REASON_LENGTH = 240


class _StepSpec(Struct, forbid_unknown_fields=True):
    tool: str
    arguments: Any
    id: str | int | None = None
    after: str | int | None = None
    when: Any = None


class _InvalidStepError(Exception):
    """A step is invalid. The message is the reason that the model receives."""


class PlanParser:
    """Parses and validates a plan. Construct it in a worker thread, because validation is CPU-bound.

    Raises `ToolError` if `arguments` is too large or has no list of steps.
    """

    def __init__(
        self,
        arguments: Arguments | None,
        dialect: ToolDialect,
        tools: Mapping[str, ToolDefinition],
        root_count: int,
    ):
        self.nodes: list[PlanNode] = []
        self.accepted_labels: list[str] = []
        self.drop_messages: list[str] = []
        """One message to the model for each dropped step."""
        self._dialect, self._tools, self._root_count = dialect, tools, root_count
        self._index_by_id: dict[str, int | None] = {"root": ROOT_INDEX}
        """The index of each step by its ID. The value is None if two steps have the same ID."""
        self._depth_by_index = {ROOT_INDEX: 0}
        """The depth of each accepted step by its index."""
        self._validator = SchemaValidator()

        steps = _parse_steps(arguments)
        for index, step in enumerate(steps[:MAX_STEPS]):
            self._add_step(index, step)
        if len(steps) > MAX_STEPS:
            self.drop_messages.append(f"Dropped every step after the first {MAX_STEPS}.")

    def _add_step(self, index: int, step: object) -> None:
        step_id, label = None, f"step {index + 1}"
        try:
            step = _convert_value(step, Arguments, "it")
            if isinstance(step.get("id"), str | int):
                step_id = str(step["id"])
                label = repr(step_id[:_MAX_LABEL_LENGTH])
            if step_id in self._index_by_id:
                raise _InvalidStepError("its id is taken")
            node = self._build_node(index, _convert_value(step, _StepSpec, "it"))
            self.nodes.append(node)
            self.accepted_labels.append(label)
            self._depth_by_index[index] = self._depth_by_index[node.parent_index] + 1
        except _InvalidStepError as error:
            self.drop_messages.append(f"Dropped {label}: {str(error)[:_MAX_REASON_LENGTH]}.")
        if step_id is not None:
            self._index_by_id[step_id] = None if step_id in self._index_by_id else index

    def _build_node(self, index: int, step: _StepSpec) -> PlanNode:
        # Only earlier steps are in `_index_by_id`, so the steps cannot form a cycle.
        parent_index = index - 1 if step.after in (None, "") else self._index_by_id.get(str(step.after))
        if parent_index is None:
            raise _InvalidStepError("`after` must be `root` or the id of one earlier step")
        if parent_index not in self._depth_by_index:
            raise _InvalidStepError("it follows a dropped step")
        if self._depth_by_index[parent_index] == MAX_CONSECUTIVE_STEPS:
            raise _InvalidStepError(f"at most {MAX_CONSECUTIVE_STEPS} steps run in a row")
        if any(node.index == parent_index and not node.result_format for node in self.nodes):
            raise _InvalidStepError("you have to read the result of the step before it yourself")
        guard = _convert_value(
            {} if step.when in (None, "") else step.when, GuardSpec, "`when`"
        ).build_guard()
        if guard.exit_code and parent_index == ROOT_INDEX and self._root_count > 1:
            raise _InvalidStepError("when a reply has several calls, all must succeed")
        if not (tool := self._tools.get(step.tool)):
            raise _InvalidStepError("there is no such tool")
        arguments = _convert_value(step.arguments, Arguments, "`arguments`")
        if not self._dialect.is_plannable(tool.name, arguments):
            raise _InvalidStepError("such a call cannot be planned, so make it yourself")
        if error_message := self._validator.find_error(tool.schema, arguments):
            raise _InvalidStepError(error_message)
        result_format = self._dialect.get_result_format(tool, arguments)
        return PlanNode(index, parent_index, guard, tool.name, msgspec.json.encode(arguments), result_format)


def _parse_steps(arguments: Arguments | None) -> Sequence[object]:
    if len(msgspec.json.encode(arguments)) > MAX_PLAN_BYTES:
        raise ToolError(f"a plan is at most {MAX_PLAN_BYTES // 2**10} KiB. Nothing was queued.")
    try:
        steps = _convert_value((arguments or {}).get("steps"), list[Any], "`steps`")
    except _InvalidStepError as error:
        raise ToolError(f"{str(error)[:_MAX_REASON_LENGTH]}. Nothing was queued.") from None
    if not steps:
        raise ToolError("`steps` is empty. Nothing was queued.")
    return steps


def _convert_value[T](value: object, target_type: type[T], label: str) -> T:
    """Converts `value` to `target_type`, or raises `_InvalidStepError` with `label` in the message.

    The conversion is lenient, because models often encode a list, an object or a number as a string.
    """
    try:
        decoded_value = msgspec.json.decode(value) if isinstance(value, str) else value
        return msgspec.convert(decoded_value, target_type, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise _InvalidStepError(f"{label} is malformed ({error})") from None
