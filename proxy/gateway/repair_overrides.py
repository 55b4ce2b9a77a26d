"""Derives the session override that makes a rejected request valid without changing what it asks for."""

from proxy.gateway.overrides import Override
from proxy.gateway.prepare import PreparedRequest
from proxy.protocols.optional_fields import find_optional_field
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.errors import ProviderError
from proxy.providers.repairs import find_tool_limit, list_named_fields, list_repairs
from proxy.utils.exact_json import decode_json

_REPAIRABLE_CAUSES = ("invalid", "effort", "field", "tools", "reasoning")


def derive_repair(error: ProviderError, prepared: PreparedRequest) -> Override | None:
    """Return an override that is not in effect yet, or None."""
    target, protocol = prepared.target, PROTOCOLS[prepared.target.protocol]
    if (max_tools := find_tool_limit(error)) and max_tools != target.quirks.max_tools:
        return Override("session", {"max_tools": max_tools})
    # `derive_overrides` handles the fields that a translation wrote, and may share that override.
    is_written_field = error.cause == "field" and target.is_translated and protocol.has_hints
    if error.cause not in _REPAIRABLE_CAUSES or is_written_field:
        return None
    repairs = list_repairs(error)
    if "forced_tool" in repairs and target.forced_tool and target.quirks.forced_tool != "never":
        is_first = target.quirks.forced_tool == "always" and prepared.effort != "off"
        return Override("session", {"forced_tool": "without_thinking" if is_first else "never"})
    if error.cannot_disable and target.forced_tool and target.quirks.forced_tool == "without_thinking":
        return Override("session", {"forced_tool": "never"})
    template = prepared.context.view.transcript.serializer_cache.template
    fields = decode_json(b"null".join(template.parts)) if template else {}
    path = find_optional_field(list_named_fields(error), fields, protocol.history_field)
    if path and path not in target.overrides.omitted_fields:
        return Override("session", {"omitted_fields": (path,)})
    changes = {name: True for name in repairs if getattr(target.overrides, name) is False}
    return Override("session", changes) if changes else None
