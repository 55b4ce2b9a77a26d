"""The effort stage: maps the preferred effort to a level that the model accepts."""

from typing import Annotated, Self

from pydantic import model_validator

from proxy.config.options import Editable, EffortOrInherit
from proxy.config.options import Effort as AnyLevel
from proxy.messages.edits import SetEffort
from proxy.messages.effort import EFFORT_LEVELS, EffortLevel, RequestedEffort, get_nearest_level
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Setting, Stage
from proxy.providers.claude import resolve_model
from proxy.utils.reasons import make_reason


class Effort(Stage):
    """Sets the reasoning effort from the first that is set: the session, its gear, `default`, the client."""

    key = "effort"
    per_target = True

    default: Annotated[EffortOrInherit, Editable] = "inherit"
    """The level for a session that sets none. `inherit` keeps the client's level."""
    min: Annotated[AnyLevel, Editable] = "off"
    """The lowest level that Gearbox sends, if the model has a level between `min` and `max`."""
    max: Annotated[AnyLevel, Editable] = "max"
    """The highest level that Gearbox sends, if the model has a level between `min` and `max`."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if EFFORT_LEVELS.index(self.min) > EFFORT_LEVELS.index(self.max):
            raise ValueError(
                make_reason(
                    "effort.min_above_max", "min ({min}) is above max ({max})", min=self.min, max=self.max
                )
            )
        return self

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        if level := self._select_level(exchange, view.effort):
            exchange.effort = exchange.applied[self.key] = level
        elif exchange.target.model.efforts:
            exchange.aside[self.key] = make_reason("effort.inherited", "the client's effort is used")
        else:
            exchange.aside[self.key] = make_reason(
                "effort.unknown_levels", "no levels are known for this model"
            )
        for inline in view.inline_efforts:
            if level := self._select_level(exchange, inline.effort):
                exchange.edit(inline.message, SetEffort(level))
                exchange.applied[self.key] = level
        return await forward()

    def _select_level(self, exchange: Exchange, client_effort: RequestedEffort) -> EffortLevel | None:
        """Returns None if `client_effort` can be sent unchanged."""
        model = exchange.target.model
        levels = model.efforts or ()
        # An auxiliary request gets only what the model needs to accept it.
        preferred, minimum, maximum = (None, EFFORT_LEVELS[0], EFFORT_LEVELS[-1])
        if not exchange.view.is_auxiliary:
            preferred, minimum, maximum = self._get_preferred_level(exchange), self.min, self.max
        if not levels:
            # The bounds apply to an unlisted model too, but only to a level that the client sent.
            clamped = (
                get_nearest_level(client_effort.level, (), minimum, maximum)
                if client_effort.level and model.efforts is None
                else None
            )
            return None if clamped == client_effort.level else clamped
        # Not native: another dialect's value, or `off`, which providers encode as `none` or as a flag.
        is_native = not exchange.target.rewrites_effort and client_effort.raw_value != "off"
        is_exact = (
            is_native
            and client_effort.level in levels
            and client_effort.raw_value in (None, "none", client_effort.level)
        )
        if preferred:
            level = get_nearest_level(preferred, levels, minimum, maximum)
            return (
                None
                if is_exact and level == client_effort.level and (client_effort.raw_value or level == "off")
                else level
            )
        if not client_effort.level:
            # The provider's default level is the one that it rejected beside tools.
            return (
                "off" if levels == ("off",) and exchange.target.overrides.no_effort_with_chat_tools else None
            )
        is_in_bounds = (
            EFFORT_LEVELS.index(minimum)
            <= EFFORT_LEVELS.index(client_effort.level)
            <= EFFORT_LEVELS.index(maximum)
        )
        alias = is_native and model.aliases.get(client_effort.raw_value or client_effort.level)
        # A token budget is valid at any size, even if the model has no level of that size.
        is_budget = (
            is_native and client_effort.thinking and not client_effort.raw_value and levels != ("off",)
        )
        if is_in_bounds and (is_exact or alias or is_budget):
            return None
        level = get_nearest_level(client_effort.level, levels, minimum, maximum)
        return None if is_exact and level == client_effort.level else level

    def _get_preferred_level(self, exchange: Exchange) -> EffortLevel | None:
        # DSH compacts with an effort of its own, which would miss the whole conversation's cache.
        cached = exchange.cached_effort if exchange.view.purpose in ("compaction", "side") else None
        candidates = exchange.setting("effort"), cached, exchange.suggested_effort, self.default
        return next((level for level in candidates if level in EFFORT_LEVELS), None)

    def settings(self) -> dict[str, Setting]:
        return {"effort": Setting("inherit", ("inherit", *EFFORT_LEVELS))}

    def health(self, route: Route, services: Services) -> Capability:
        model = route.upstream.model
        if model and not resolve_model(route.upstream, model).efforts:
            return Capability(
                "unavailable",
                make_reason(
                    "effort.unknown_model",
                    "no levels are known for {model}; list them under `models`",
                    model=model,
                ),
            )
        return Capability(
            "applied",
            make_reason(
                "effort.range",
                "default {default}, from {min} to {max}, where levels are known",
                default=self.default,
                min=self.min,
                max=self.max,
            ),
        )
