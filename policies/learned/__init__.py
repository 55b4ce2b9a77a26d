"""Adds to a new conversation the instruction that was validated on its upstream, model and effort."""

from pathlib import Path

from msgspec import Struct

from policies.learned.active_runs import ActiveRunCache
from policies.learned.binding import Binding
from policies.learned.options import LearnedOptions
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage, load_prompts, make_mode_reason
from proxy.utils.reasons import Reason as Reason
from proxy.utils.reasons import ReasonCode as ReasonCode
from proxy.utils.reasons import get_reason_code as get_reason_code
from proxy.utils.reasons import make_reason

PROMPTS = load_prompts(Path(__file__).parent)
MISSING_KEY_REASON = make_reason(
    "learned.missing_key",
    "`learned.auto` needs the route's `api_key_env` or `api_key_file`, since clients' keys are never stored",
)


class PinnedInstruction(Struct, frozen=True):
    run: int
    binding: Binding | None


NO_INSTRUCTION = PinnedInstruction(0, None)


class Learned(Stage, LearnedOptions):
    """Adds the instruction that `gearbox improve` activated. A change applies only to new conversations."""

    key = "learned"

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        primary_route, purpose = exchange.route, exchange.view.purpose
        pins = exchange.session.get_builtin_shelf("learned", PinnedInstruction)
        if purpose == "main" and exchange.first_sight:
            pinned = await self._pin_instruction(exchange)
            if pinned.binding or exchange.pin_key in pins:
                pins[exchange.pin_key] = pinned
        pinned = pins.get(exchange.pin_key, NO_INSTRUCTION)
        if exchange.view.is_auxiliary or exchange.target.route is not primary_route or not pinned.binding:
            exchange.aside[self.key] = make_reason(
                "learned.no_match", "none was learned for this conversation's route, model and effort"
            )
        elif (binding := Binding.from_exchange(exchange)) == pinned.binding or purpose != "main":
            exchange.applied[self.key] = f"run-{pinned.run}"
        else:
            # The change of effort or model has already invalidated the cache, so erasing the instruction
            # costs nothing.
            exchange.withdraw(self.key, erase=True)
            exchange.aside[self.key] = make_reason(
                "learned.untested",
                "it was not tested with {model} at effort {effort}",
                model=binding.model,
                effort=binding.effort,
            )
            if not exchange.is_dry_run:
                pins[exchange.pin_key] = NO_INSTRUCTION
        return await forward()

    async def _pin_instruction(self, exchange: Exchange) -> PinnedInstruction:
        """Adds the active instruction to a new conversation and returns its pin.

        The instruction was tested in the system prompt, so a conversation that is first seen after its first
        request does not get it.
        """
        primary_route, services = exchange.route, exchange.services
        if self.mode == "off" or exchange.target.route is not primary_route or not exchange.view.opening:
            return NO_INSTRUCTION
        cache = services.shared(ActiveRunCache)
        active_runs = await cache.load_active_runs(services.data_dir, primary_route.name)
        if not active_runs or not (run := active_runs.get(binding := Binding.from_exchange(exchange))):
            return NO_INSTRUCTION
        text, withdrawal = run.candidate or "", PROMPTS["withdrawal"].format(run.candidate)
        exchange.instruct(self.key, text, order=700, withdrawal=withdrawal, only_here=True)
        return PinnedInstruction(run.id, binding)

    def health(self, route: Route, services: Services) -> Capability:
        cache = services.shared(ActiveRunCache)
        if self.mode == "off":
            return Capability("off", make_mode_reason("off"))
        if self.auto and not route.options.upstream.key_source:
            return Capability("unavailable", MISSING_KEY_REASON)
        if error_message := cache.start_errors.get(route.name):
            return Capability(
                "unavailable", make_reason("learned.start_failed", "{error}", error=error_message)
            )
        active_runs = cache.active_runs.get(route.name, {})
        targets = ", ".join(f"{binding.model} ({binding.effort})" for binding in active_runs)
        return (
            Capability("applied", make_reason("learned.active", "for {targets}", targets=targets))
            if active_runs
            else Capability("off", make_reason("learned.none", "nothing is learned yet"))
        )
