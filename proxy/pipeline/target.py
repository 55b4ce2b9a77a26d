"""The route, model and protocol of one attempt."""

from typing import Literal

from msgspec.structs import replace

from proxy.messages.effort import EffortLevel, RequestedEffort
from proxy.messages.quirks import OUTPUT_LIMIT_FIELDS
from proxy.pipeline.route import Route
from proxy.protocols.effort import is_thinking_valid, load_dialects
from proxy.protocols.forced_tool import read_forced_tool
from proxy.protocols.registry import PROTOCOLS
from proxy.providers.catalogue import Model
from proxy.providers.claude import resolve_model, resolve_quirks
from proxy.providers.model_list import fill_unknown_fields
from proxy.providers.overrides import CapabilityOverrides
from proxy.wire.view import View


def get_target_key(route: Route, model: str) -> str:
    return f"{route.upstream.url} {route.upstream.model or model}"


class Target:
    def __init__(
        self,
        route: Route,
        view: View,
        overrides: CapabilityOverrides,
        default_model: str = "",
        *,
        listed_model: Model | None = None,
        is_format_1: bool = False,
    ) -> None:
        self.route = route
        self.overrides = overrides
        self.is_format_1 = is_format_1
        """Whether the conversation began under store format 1, whose protocol and layout it keeps."""
        self.key = get_target_key(route, view.model)
        """The upstream URL and the model name. It does not depend on the route's name."""
        upstream = route.upstream
        self.name = upstream.model or view.model or default_model
        self.protocol = upstream.select_protocol(
            view.protocol.name, upstream.get_model(self.name), view.has_tools, is_format_1
        )
        self.is_translated = self.protocol != view.protocol.name
        adapter = PROTOCOLS[self.protocol]
        model = resolve_model(
            upstream, self.name, applies_limits=self.is_translated or adapter.is_claude_native
        )
        if listed_model:
            model = fill_unknown_fields(model, listed_model)
        self.model = overrides.apply_to_model(
            model, chat_tools=adapter.restricts_effort_with_tools and view.has_tools
        )
        limits = view.fields.get_fields(OUTPUT_LIMIT_FIELDS).values()
        self.requested_output = max((limit for limit in limits if isinstance(limit, int)), default=None)
        """The client's output limit, in tokens."""
        if overrides.output_fallback and (self.requested_output or 0) >= overrides.output_fallback[0]:
            limit = overrides.output_fallback[1]
            self.model = replace(self.model, max_output=min(limit, self.model.max_output or limit))
        self.quirks = overrides.apply_to_quirks(
            resolve_quirks(upstream, self.name, self.protocol, self.is_translated)
        )
        self.forced_tool = read_forced_tool(view.fields.get_field("tool_choice")) if view.has_tools else None
        """The tool that the client's `tool_choice` forces."""
        self._disables_thinking = bool(self.forced_tool) and self.quirks.forced_tool == "without_thinking"
        if self._disables_thinking and "off" not in (self.model.efforts or ("off",)):
            self._disables_thinking, self.quirks = False, replace(self.quirks, forced_tool="never")
        is_unlisted_claude = bool(self.model.thinking_types) and self.model.efforts is None
        # Newer Claude models reject disabled thinking, and every one accepts a request without the field.
        self._omits_effort = is_unlisted_claude and view.is_auxiliary and view.effort.level == "off"
        self.rewrites_effort = self.is_translated or not self._accepts_thinking(view)
        """Whether the client's effort has to be rewritten in the model's dialect."""

    def _accepts_thinking(self, view: View) -> bool:
        if dialect := self.overrides.dialect:
            thinking = view.fields.get_field("thinking")
            is_adaptive = isinstance(thinking, dict) and thinking.get("type") == "adaptive"
            return is_adaptive and load_dialects()[dialect].on == "adaptive"
        thinking_types = self.model.thinking_types if PROTOCOLS[self.protocol].is_claude_native else None
        return not thinking_types or is_thinking_valid(view.fields.get_fields(("thinking",)), thinking_types)

    def select_effort(
        self, client_effort: RequestedEffort, stage_effort: EffortLevel | None
    ) -> EffortLevel | Literal["as sent", "omitted"]:
        """The first that the provider has not rejected, of `stage_effort`, `client_effort` and no effort."""
        rejected_efforts = self.overrides.rejected_efforts
        if self._disables_thinking:
            return "omitted" if self.model.efforts == () else "off"
        if stage_effort and stage_effort not in rejected_efforts:
            return stage_effort
        if client_effort == RequestedEffort():
            return "as sent"
        if self.model.efforts == () or client_effort.label in rejected_efforts or self._omits_effort:
            return "omitted"
        if self.rewrites_effort:
            return client_effort.level or ("high" if client_effort.thinking else "omitted")
        return "as sent"

    def get_effective_effort(self, client_effort: RequestedEffort, stage_effort: EffortLevel | None) -> str:
        """The level that the provider applies, with aliases resolved."""
        effort: str = self.select_effort(client_effort, stage_effort)
        if effort == "as sent":
            effort = (
                (client_effort.raw_value if client_effort.thinking else None)
                or client_effort.level
                or "omitted"
            )
        return "default" if effort == "omitted" else self.model.aliases.get(effort, effort)
