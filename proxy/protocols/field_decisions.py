"""Applies a protocol's decisions to the top-level fields of a request."""

from collections.abc import Iterator
from typing import Any

from proxy.messages.quirks import ProtocolName, Quirks
from proxy.protocols.change_report import report_change
from proxy.protocols.decisions import get_decision, index_decisions
from proxy.protocols.request import UntranslatableError
from proxy.utils.exact_json import Json

_REASONING_OPTIONS = ("summary", "mode", "context")


def check_fields(client: ProtocolName, upstream: ProtocolName, fields: Json) -> None:
    """Report the dropped and emulated `fields`, and raise `UntranslatableError` for a refused one."""
    for name, value in _iter_fields(client, fields):
        decision = get_decision(client, "fields", name)
        if value in (None, [], {}, decision.default):
            continue
        action = decision.get_action(upstream)
        if action == "refused":
            raise UntranslatableError(f"The field `{name}`", decision.note)
        if action in ("dropped", "emulated"):
            report_change(action, name)
        elif action == "forwarded" and "." in name:
            report_change("dropped", name)  # Only top-level fields can be forwarded.


def select_forwarded_fields(client: ProtocolName, fields: Json) -> Json:
    return {
        name: value
        for name, value in fields.items()
        if get_decision(client, "fields", name).action == "forwarded"
        # The effort is written later, in the provider's dialect.
        and name not in ("thinking", "reasoning", "reasoning_effort", "enable_thinking", "thinking_budget")
        # OpenAI treats null as unset, but Anthropic rejects it.
        and not (value is None and name in ("stream", "temperature", "top_p"))
    }


def write_reasoning_options(fields: Json, reasoning: Any, upstream: ProtocolName, quirks: Quirks) -> None:
    """Add the options of the client's `reasoning` object to `fields`, after the effort is written."""
    if not isinstance(reasoning, dict):
        return
    if upstream == "responses":
        if options := {name: reasoning[name] for name in _REASONING_OPTIONS if reasoning.get(name)}:
            fields["reasoning"] = fields.get("reasoning", {}) | options
    elif upstream == "messages" and quirks.signed_thinking:
        # Newer Claude models omit the thinking text by default.
        is_thinking = fields.get("thinking", {}).get("type") in ("enabled", "adaptive")
        if is_thinking and (reasoning.get("summary") or reasoning.get("generate_summary")):
            fields["thinking"] = fields["thinking"] | {"display": "summarized"}


def _iter_fields(client: ProtocolName, fields: Json) -> Iterator[tuple[str, Any]]:
    parent_names = {name.partition(".")[0] for name in index_decisions(client, "fields") if "." in name}
    for name, value in fields.items():
        if "." not in name:
            yield name, value
        if name in parent_names and isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
