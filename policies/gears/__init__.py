"""The gear stage: adds a working-style prompt and an optional effort level, selected for each session."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from proxy.config.options import AnyCase, Editable, EffortOrInherit, Prompt
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import AUXILIARY_REQUEST_REASON, Capability, Forward, Setting, Stage, load_prompts
from proxy.utils.reasons import Reason as Reason
from proxy.utils.reasons import ReasonCode as ReasonCode
from proxy.utils.reasons import get_reason_code as get_reason_code
from proxy.utils.reasons import make_reason

GearName = Literal["off", "fast", "max"]

PROMPTS = load_prompts(Path(__file__).parent)


class Gear(Prompt):
    effort: EffortOrInherit = "inherit"
    """The gear's effort level. It does not enable thinking if the client disabled it."""


class MaxGear(Gear):
    effort: EffortOrInherit = "low"
    """The gear's effort level. It does not enable thinking if the client disabled it."""


class Gears(Stage):
    """Adds the prompt and the effort level of the session's gear."""

    key = "gear"

    default: Annotated[GearName, AnyCase, Editable] = "off"
    """The gear of a session that has not selected one."""
    fast: Gear = Gear()
    """Asks for a short plan, one pass and one check. `text` or `file` replaces the built-in prompt."""
    max: MaxGear = MaxGear()
    """Like `fast`, and also asks the model to start all independent work in parallel."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        gear_name = exchange.setting("gear")
        if exchange.view.is_auxiliary:
            exchange.aside[self.key] = AUXILIARY_REQUEST_REASON
        elif gear_name == "off":
            exchange.withdraw("gear", erase=True)
            exchange.aside[self.key] = make_reason("gear.off", "the gear is off")
        else:
            gear = self.fast if gear_name == "fast" else self.max
            prompt_text = PROMPTS[gear_name] if gear.content is None else gear.content
            exchange.instruct(
                "gear",
                prompt_text,
                order=500,
                version=gear_name,
                withdrawal=PROMPTS["withdrawal"].format(gear_name),
            )
            if gear.effort != "inherit" and exchange.view.effort.thinking is not False:
                exchange.suggested_effort = gear.effort
            exchange.applied[self.key] = gear_name
        return await forward()

    def settings(self) -> dict[str, Setting]:
        return {"gear": Setting(self.default, get_args(GearName))}

    def health(self, route: Route, services: Services) -> Capability:
        if self.default == "off":
            return Capability("off", make_reason("gear.default_off", "off until a session is switched"))
        return Capability(
            "applied", make_reason("gear.default", "{gear} unless a session is switched", gear=self.default)
        )
