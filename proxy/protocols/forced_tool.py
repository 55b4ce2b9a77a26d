"""Reads and removes a `tool_choice` that forces a call, in any protocol."""

from proxy.protocols.change_report import report_change
from proxy.utils.exact_json import Json

ANY_TOOL = "*"


def read_forced_tool(choice: object) -> str | None:
    """Return the name of the tool that `choice` forces, `ANY_TOOL`, or None if it forces no client call."""
    if not isinstance(choice, dict):
        return ANY_TOOL if choice == "required" else None
    kind = str(choice.get("type"))
    details = choice[kind] if isinstance(choice.get(kind), dict) else choice
    if kind in ("tool", "function", "custom"):
        return str(details.get("name"))
    return ANY_TOOL if kind == "any" or details.get("mode") == "required" else None


def remove_forced_tool(fields: Json) -> None:
    if read_forced_tool(choice := fields.get("tool_choice")):
        if isinstance(choice, dict) and choice.get("disable_parallel_tool_use"):
            fields["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        else:
            del fields["tool_choice"]
        report_change("emulated", "tool_choice")
