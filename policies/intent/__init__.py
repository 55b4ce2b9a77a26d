"""The intent stage: classifies the first task, then adds a matching prompt or selects a route."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, get_args

from policies.intent.classifier import classify
from proxy.config.options import AnyCase, Editable
from proxy.pipeline.exchange import Exchange
from proxy.pipeline.reply import Reply
from proxy.pipeline.route import Route
from proxy.pipeline.services import Services
from proxy.pipeline.stage import AUXILIARY_REQUEST_REASON, Capability, Forward, Setting, Stage, load_prompts
from proxy.sessions.session import Session
from proxy.sessions.state import StateMap
from proxy.utils.reasons import (
    Reason,
    make_reason,
)
from proxy.utils.reasons import ReasonCode as ReasonCode
from proxy.utils.reasons import get_reason_code as get_reason_code

Strategy = Literal["auto", "inspect-first", "direct", "off"]
Label = Literal["inspect-first", "direct", "neutral"]

PROMPTS = load_prompts(Path(__file__).parent)


class Intent(Stage):
    """Classifies the conversation's first task, and adds the instruction for that intent."""

    key = "intent"

    strategy: Annotated[Strategy, AnyCase, Editable] = "auto"
    """`auto` classifies the task. `inspect-first` and `direct` use that intent without classifying."""
    routes: dict[Annotated[Label, AnyCase], str] = {}
    """The route for each intent. Gearbox moves a new session with that intent there permanently."""

    async def __call__(self, exchange: Exchange, forward: Forward) -> Reply:
        view = exchange.view
        if view.is_auxiliary:
            exchange.aside[self.key] = AUXILIARY_REQUEST_REASON
            return await forward()
        strategy = exchange.setting("strategy")
        intent = (
            _get_classified_intent(exchange) if strategy == "auto" else "" if strategy == "off" else strategy
        )
        route = next((route for label, route in self.routes.items() if label == intent), None)
        if route and view.opening and exchange.first_sight and exchange.can_divert(route):
            _get_labels(exchange.session)["classified"] = intent
            exchange.divert(route)
        if intent in PROMPTS:
            withdrawal = PROMPTS["withdrawal"].format(intent)
            exchange.instruct("intent", PROMPTS[intent], order=600, version=intent, withdrawal=withdrawal)
            exchange.applied[self.key] = intent
        else:
            exchange.withdraw("intent")
            exchange.aside[self.key] = (
                _make_strategy_reason(strategy) if strategy == "off" else _get_skip_reason(intent)
            )
        return await forward()

    def settings(self) -> dict[str, Setting]:
        return {"strategy": Setting(self.strategy, get_args(Strategy), command="intent")}

    def get_session_fields(self, session: Session) -> Mapping[str, str | None]:
        strategy = session.settings.values.get("strategy", self.strategy)
        if strategy == "auto":
            return {"intent": _get_labels(session).get("classified") or None}
        return {"intent": None if strategy == "off" else strategy}

    def routes_used(self) -> Iterable[str]:
        return self.routes.values()

    def list_diversion_routes(self) -> Iterable[str]:
        return self.routes.values()

    def diverts(self) -> bool:
        return bool(self.routes)

    def health(self, route: Route, services: Services) -> Capability:
        return Capability(
            "off" if self.strategy == "off" else "applied", _make_strategy_reason(self.strategy)
        )


def _get_labels(session: Session) -> StateMap[str]:
    return session.get_builtin_shelf("task labels", str)


def _get_classified_intent(exchange: Exchange) -> str:
    """Returns the intent of the session's first task, which is classified once, or "" if there is no task
    yet.
    """
    view, labels = exchange.view, _get_labels(exchange.session)
    if view.is_subagent and view.purpose == "main" and not exchange.session.statistics.total.steps:
        # A fork has its parent's label and its parent's task, which its own task follows.
        if user_texts := view.humans(view.newest_step):
            labels["classified"] = classify(view.text(user_texts[-1]))
        elif view.delegated_from == view.newest_step:
            labels["classified"] = "neutral"
    if (
        "classified" not in labels
        and view.has_tools
        and view.is_coding_agent
        and view.purpose == "main"
        and (task := exchange.task())
    ):
        labels["classified"] = classify(task)
    return labels.get("classified", "")


def _make_strategy_reason(strategy: str) -> Reason:
    return make_reason("intent.strategy", "the strategy is {strategy}", strategy=strategy)


def _get_skip_reason(intent: str) -> Reason:
    return (
        make_reason("intent.neutral", "the task is neutral")
        if intent
        else make_reason("intent.no_task", "no task has come from a coding agent")
    )
