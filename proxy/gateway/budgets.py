"""Checks the spending limits before each model call, and charges the call when it ends."""

import asyncio
from collections.abc import Iterable, Mapping

from msgspec import Struct

from proxy.gateway.charges import compute_call_charge
from proxy.gateway.model_lists import ModelLists
from proxy.gateway.trace import ModelCall, RequestTrace
from proxy.pipeline.route import Route
from proxy.records.charge_journal import ChargeJournal, ChargeTotals
from proxy.records.cost import select_price
from proxy.records.daily_charges import DailyCharges
from proxy.sessions.registry import SessionRegistry
from proxy.sessions.session import Session
from proxy.storage.store import Store
from proxy.utils.errors import BudgetError

_ROUNDING_TOLERANCE_USD = 1e-12


class BudgetScope(Struct, frozen=True):
    """The session and the routes that a call is charged to."""

    session: Session
    """The user's session, also for a subagent's call."""
    routes: list[Route]
    """Every route that the request passed through, so that no change of route avoids a limit."""
    limited_routes: list[Route]
    """Those of `routes` that have a budget."""


def build_scope(session: Session, routes: Mapping[str, Route], route_names: Iterable[str]) -> BudgetScope:
    """A subagent's scope also has the routes of its ancestors."""
    names = dict.fromkeys((*route_names, *[parent.statistics.route or "" for parent in session.delegators]))
    charged_routes = [routes[name] for name in names if name in routes]
    return BudgetScope(
        session.root_ancestor, charged_routes, [route for route in charged_routes if route.has_budget]
    )


def build_call_scope(trace: RequestTrace, serving_route: Route) -> BudgetScope:
    assert trace.context
    context, origin = trace.context, trace.origin
    names = *(origin.route_names if origin else ()), *context.route_names, serving_route.name
    return build_scope(origin.session if origin else context.session, context.routes, names)


def is_limit_reached(charge_usd: float, limit_usd: float) -> bool:
    return charge_usd + _ROUNDING_TOLERANCE_USD >= limit_usd


class Budgets:
    """Every call is charged, so that a limit that is added later includes the earlier spending."""

    def __init__(self, store: Store, sessions: SessionRegistry, model_lists: ModelLists) -> None:
        self._sessions = sessions
        self._model_lists = model_lists
        self._daily_charges = DailyCharges(store)
        self._store = store
        self._journal = ChargeJournal(store.path.parent)
        self._flush_lock = asyncio.Lock()
        self._unpriced_calls: dict[tuple[str, str], str] = {}
        """The model of the last call if it had no price, by limited route and serving route."""

    async def check_limits(self, scope: BudgetScope, serving_route: Route, model_name: str) -> None:
        """Raises `BudgetError` if a limit is reached, or if a limit applies and the model has no price."""
        if not scope.limited_routes:
            return
        self._unpriced_calls.pop((scope.limited_routes[0].name, serving_route.name), None)
        if not serving_route.upstream.get_model(model_name).price:
            await self._check_price(scope.limited_routes[0], serving_route, model_name)
        for route in scope.limited_routes:
            budget = route.options.budget
            session_charge = scope.session.statistics.get_charge()
            if budget.session_usd is not None and is_limit_reached(session_charge, budget.session_usd):
                raise BudgetError(
                    f"This session has spent {_format_usd(session_charge)} of its Gearbox budget of "
                    f"{_format_usd(budget.session_usd)}. To continue, raise "
                    f"`routes.{route.name}.budget.session_usd` in Gearbox's config, or start a new session."
                )
            daily_charge = await self._daily_charges.get_charge(route.name)
            if budget.daily_usd is not None and is_limit_reached(daily_charge, budget.daily_usd):
                raise BudgetError(
                    f"Route '{route.name}' has spent {_format_usd(daily_charge)} of its daily Gearbox "
                    f"budget of {_format_usd(budget.daily_usd)}. To continue, raise "
                    f"`routes.{route.name}.budget.daily_usd` in Gearbox's config, or wait until midnight."
                )

    async def get_daily_charge(self, route_name: str) -> float:
        return await self._daily_charges.get_charge(route_name)

    def find_unpriced_model(self, route: Route, routes: Mapping[str, Route]) -> str | None:
        """Returns a model that the budget of `route` has refused, and would still refuse."""
        for (limited_name, serving_name), model_name in self._unpriced_calls.items():
            if limited_name == route.name and (serving_route := routes.get(serving_name)):
                upstream = serving_route.upstream
                is_listed = (
                    entry := self._model_lists.get_models(serving_route).get(model_name)
                ) and entry.price
                is_priced = is_listed or select_price(upstream, model_name, None)
                if upstream.model in (None, model_name) and not is_priced:
                    return model_name
        return None

    async def _check_price(self, limited_route: Route, serving_route: Route, model_name: str) -> None:
        if select_price(serving_route.upstream, model_name, None):
            return
        await self._model_lists.wait_for_list(serving_route)
        if not select_price(serving_route.upstream, model_name, None):
            self._unpriced_calls[limited_route.name, serving_route.name] = model_name
            raise BudgetError(
                f"Route '{limited_route.name}' has a Gearbox budget, but model '{model_name}' has no price. "
                f"Set `routes.{serving_route.name}.models.{model_name}.price` in Gearbox's config: `input`, "
                "`cached` and `output`, in US dollars per million tokens."
            )

    def add_charge(self, scope: BudgetScope, usd: float) -> None:
        if not usd:
            return
        statistics = scope.session.statistics
        statistics.charged_usd = statistics.get_charge() + usd
        self._sessions.mark_dirty(scope.session)
        day, usd_by_route = self._daily_charges.add_charge([route.name for route in scope.routes], usd)
        if scope.limited_routes:
            self._journal.append_totals(
                ChargeTotals(scope.session.id, statistics.charged_usd, day, usd_by_route)
            )

    def track_call(self, scope: BudgetScope, call: ModelCall) -> None:
        call.is_budgeted = bool(scope.limited_routes)
        call.on_end = lambda ended_call: self.add_charge(scope, compute_call_charge(ended_call))

    async def restore_charges(self) -> None:
        """Loads the daily amounts, and adds the charges that a killed process had not yet stored."""
        await self._daily_charges.flush()
        for totals in self._journal.read_totals():
            self._daily_charges.increase_amounts(totals.day, totals.usd_by_route)
            if totals.session_id:
                session = await self._sessions.get_session(totals.session_id)
                session.statistics.charged_usd = max(session.statistics.get_charge(), totals.session_usd)
                self._sessions.mark_dirty(session)

    async def flush(self) -> None:
        """Stores the sessions and the daily amounts, and deletes the journal entries that they include."""
        async with self._flush_lock:
            if has_entries := not self._journal.is_empty:
                self._journal.rotate_files()
            await self._sessions.flush()
            await self._daily_charges.flush()
            if has_entries and not self._store.error_message:
                self._journal.delete_saved_entries()


def _format_usd(usd: float) -> str:
    return f"${usd:.2f}" if usd >= 1 else f"${usd:.3g}"
