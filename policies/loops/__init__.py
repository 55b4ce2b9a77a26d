"""Ends or escalates a turn in which a coding agent repeats the same steps."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from policies.loops.repeats import DigestCache, RepeatFinder, get_step_id
from proxy.config.options import AnyCase, Editable
from proxy.messages.chat_commands import format_loop_answer
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import Capability, Forward, Stage, load_prompts, make_mode_reason

PROMPTS = load_prompts(Path(__file__).parent)


class Loops(Stage):
    """Detects a coding agent that repeats the same tool calls with the same results."""

    key = "loops"

    mode: Annotated[Literal["on", "off"], AnyCase, Editable] = "on"
    """`off` disables the loop guard."""
    note_after: Annotated[int, Editable] = Field(default=5, ge=2)
    """The number of identical steps or cycles at which the model gets a note."""
    stop_after: Annotated[int, Editable] = Field(default=12, ge=2)
    """The number of identical steps or cycles at which Gearbox escalates or ends the turn."""
    escalate_to: Annotated[str | None, Editable] = None
    """The route to which the session moves at `stop_after`, once. Without one, the turn ends."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        if self.mode == "off" or view.purpose != "main" or not view.is_coding_agent:
            return await forward()
        # The ID of the step at which the session escalated, by session ID, since a fork copies the state.
        escalations = exchange.session.get_builtin_shelf("escalations", int)
        escalated_step_id = escalations.get(exchange.session.id)
        finder = RepeatFinder(view, exchange.services.shared(DigestCache), escalated_step_id)
        if not (repeat := finder.find_repeat(min(self.note_after, self.stop_after), self.stop_after)):
            if request_task := asyncio.current_task():
                request_task.add_done_callback(lambda _: finder.cache_newest_step())
            return await forward()
        if repeat.occurrence_count >= self.stop_after:
            if escalated_step_id is None and (route_name := self._find_escalation_route(exchange)):
                escalations[exchange.session.id] = get_step_id(view, view.newest_step)
                exchange.move_session(route_name, self.key)
            exchange.applied[self.key] = "stopped"
            return exchange.answer(format_loop_answer(repeat.occurrence_count))
        if repeat.occurrence_count >= self.note_after and not (
            view.client_adapter.reports_repeated_calls
            and repeat.cycle_length == len(view.get_calls(view.newest_step)) == 1
        ):
            slot = f"loops-{get_step_id(view, repeat.start):x}"
            exchange.note(slot, PROMPTS["note"].format(count=repeat.occurrence_count))
            exchange.applied[self.key] = "noted"
        return await forward()

    def _find_escalation_route(self, exchange: Exchange) -> str | None:
        name = self.escalate_to
        if name is None or not exchange.can_move_session(name):
            return None
        return None if exchange.origin.routes[name].get_missing_key_error() else name

    def health(self, route: Route, services: Services) -> Capability:
        return Capability("off" if self.mode == "off" else "applied", make_mode_reason(self.mode))

    def routes_used(self) -> Iterable[str]:
        return () if self.escalate_to is None else (self.escalate_to,)

    def diverts(self) -> bool:
        return self.mode == "on" and self.escalate_to is not None
