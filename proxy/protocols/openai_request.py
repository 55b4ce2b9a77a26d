"""Request decoding that Chat and Responses share."""

from proxy.messages.parts import Role, ToolDefinition
from proxy.messages.quirks import Quirks
from proxy.protocols.change_report import report_change
from proxy.protocols.request import UntranslatableError, omit_none
from proxy.utils.exact_json import Json


def decode_hints(fields: Json) -> Json:
    """Returns the hints that mean the same in Chat and Responses."""
    # `mode: explicit` is left out: without the client's breakpoints it would disable caching.
    ttl = (fields.get("prompt_cache_options") or {}).get("ttl")
    tier = fields.get("service_tier")
    return omit_none(
        prompt_cache_key=fields.get("prompt_cache_key") or None,
        prompt_cache_options={"ttl": ttl} if ttl else None,
        prompt_cache_retention=fields.get("prompt_cache_retention"),
        safety_identifier=fields.get("safety_identifier"),
        # Only Responses has `ultrafast`.
        service_tier="fast" if tier == "ultrafast" else tier,
    )


def select_accepted_hints(hints: Json, quirks: Quirks) -> Json:
    for name in hints:
        if name not in quirks.accepted_hints:
            report_change("dropped", name)
    return {name: value for name, value in hints.items() if name in quirks.accepted_hints}


def decode_role(message: Json) -> Role:
    role: Role = "system" if message["role"] == "developer" else message["role"]
    return role


def decode_function(tool: Json) -> Json:
    """Return the function fields of a tool, call or `tool_choice`. Only Chat nests them."""
    if tool.get("type") not in (None, "function"):
        raise UntranslatableError(f"The tool type `{tool['type']}`")
    function: Json = tool.get("function", tool)
    return function


def decode_tool(tool: Json) -> ToolDefinition:
    function = decode_function(tool)
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return ToolDefinition(function["name"], function.get("description"), schema, function.get("strict"))


def decode_tool_choice(choice: str | Json | None) -> tuple[str | None, str | None]:
    """Return the mode of `choice` and the name of the tool that it forces."""
    return ("required", decode_function(choice)["name"]) if isinstance(choice, dict) else (choice, None)


def decode_format(output_format: Json | None) -> Json | None:
    if not output_format or output_format["type"] == "text":
        return None
    return {"type": output_format["type"], **output_format.get("json_schema", output_format)}
