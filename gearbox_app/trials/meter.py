"""Checks each model call of a trial against the budget, sends it to the private instance, and charges it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
import msgspec
from msgspec.structs import asdict, replace

from gearbox_app.trials.agent import MAX_OUTPUT_TOKENS
from gearbox_app.trials.budget import Budget
from gearbox_app.trials.episode import Spend
from gearbox_app.trials.polling import poll_until
from gearbox_app.trials.pricing import Pricing
from proxy.sessions.statistics import WorkTotals
from proxy.sessions.usage_totals import UsageTotals


class _SessionResponse(msgspec.Struct):
    metrics: WorkTotals
    own_usage: UsageTotals


class _RecordResponse(msgspec.Struct):
    route: str


class Meter:
    """Measures the spend of one episode, including the separate sessions of its subagents."""

    def __init__(
        self, http: aiohttp.ClientSession, route: str, budget: Budget, pricings: Mapping[str, Pricing]
    ) -> None:
        """`pricings` has `route` and every route to which it can send a request."""
        self._pricings = pricings
        self.spend = Spend()
        self._http, self._route, self._budget = http, route, budget
        self._last_totals: dict[str, WorkTotals] = defaultdict(WorkTotals)
        # A session sends one call at a time, so that a change in its totals belongs to that call.
        self._session_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def send_request(
        self, session_id: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends `body` and yields the response.

        Raises `BudgetExceededError` before sending if the call could exceed the cap. A response that the
        caller does not read is charged at the maximum cost.
        """
        # Until the record names the route, the call is assumed to go to the most expensive one.
        pricing = max(
            self._pricings.values(),
            key=lambda item: (not item.is_free, item.estimate_max_cost(len(body), MAX_OUTPUT_TOKENS)),
        )
        max_cost = pricing.estimate_max_cost(len(body), MAX_OUTPUT_TOKENS)
        request_headers = {**headers, "content-type": "application/json", "x-gearbox-session": session_id}
        async with (
            self._session_locks[session_id],
            self._budget.reserve_cost(0 if pricing.is_free else max_cost) as charge,
        ):
            spend, previous = _build_unknown_spend(1, 0, max_cost), self._last_totals[session_id]
            try:
                async with self._http.post(
                    f"r/{self._route}/v1/messages", headers=request_headers, data=body
                ) as response:
                    yield response
                if "loops=stopped" in response.headers.get("x-gearbox-applied", ""):
                    spend = Spend()  # The loop guard answered, without a model call.
                    return
                # A rejected call has no output tokens, and a response has more bytes than tokens.
                max_output_tokens = min(response.content.total_bytes, MAX_OUTPUT_TOKENS) if response.ok else 0
                current = self._last_totals[session_id] = await self._poll_totals(
                    session_id, previous, max_attempts=40 if response.ok else 1
                )
                if len(self._pricings) > 1 and current.model_calls > previous.model_calls:
                    pricing = self._pricings[await self._fetch_last_route(session_id)]
                spend = _compute_spend(
                    previous, current, pricing, pricing.estimate_max_cost(len(body), max_output_tokens)
                )
            finally:
                # The recorded cost exceeds the list price if a more expensive model answered.
                recorded_cost = (self._last_totals[session_id].cost or 0) - (previous.cost or 0)
                charge.amount = 0 if pricing.is_free else max(spend.max_cost, recorded_cost)
                self.spend += spend

    async def _fetch_last_route(self, session_id: str) -> str:
        query = {"session": session_id, "limit": "1"}
        async with self._http.get("gearbox/api/requests", params=query) as response:
            return msgspec.json.decode(await response.read(), type=list[_RecordResponse])[0].route

    async def _poll_totals(self, session_id: str, previous: WorkTotals, max_attempts: int) -> WorkTotals:
        """Polls the session's totals until they differ from `previous`, at most `max_attempts` times.

        The instance counts a request only after it has sent the response.
        """

        async def fetch_totals() -> WorkTotals:
            async with self._http.get(f"gearbox/api/sessions/{quote(session_id, safe='')}") as response:
                session = msgspec.json.decode(await response.read(), type=_SessionResponse)
            # A subagent's session is measured separately.
            return replace(session.metrics, **asdict(session.own_usage))

        def has_changed(totals: WorkTotals) -> bool:
            return (totals.model_calls, totals.planned_steps) != (
                previous.model_calls,
                previous.planned_steps,
            )

        return await poll_until(fetch_totals, has_changed, max_attempts)


def _compute_spend(
    previous: WorkTotals, current: WorkTotals, pricing: Pricing, max_call_cost: float
) -> Spend:
    call_count = current.model_calls - previous.model_calls
    if not call_count:
        return (
            Spend()
            if current.planned_steps > previous.planned_steps
            else _build_unknown_spend(1, 0, max_call_cost)
        )
    fresh_tokens = (current.fresh_tokens or 0) - (previous.fresh_tokens or 0)
    cached_tokens = (current.cached_tokens or 0) - (previous.cached_tokens or 0)
    output_tokens = (current.output_tokens or 0) - (previous.output_tokens or 0)
    cost = (current.cost or 0) - (previous.cost or 0)
    if pricing.price and pricing.price.off_peak:
        # The recorded cost depends on the time of day, which would favour the arm that ran off-peak.
        cost = pricing.compute_cost(fresh_tokens, cached_tokens, output_tokens)
    comparison_cost = cost or pricing.compute_cost(fresh_tokens, cached_tokens, output_tokens)
    unpriced_calls = current.unpriced_calls - previous.unpriced_calls
    # Every request has input tokens, so a server that reports 0 does not count usage.
    if not fresh_tokens + cached_tokens:
        return _build_unknown_spend(call_count, 0, comparison_cost + call_count * max_call_cost)
    if current.calls_without_usage > previous.calls_without_usage:
        return _build_unknown_spend(
            call_count, comparison_cost, comparison_cost + call_count * max_call_cost, unpriced_calls
        )
    if not pricing.price:
        unpriced_calls = call_count
    # If only some calls are priced, `comparison_cost` excludes the others.
    excluded_cost_limit = unpriced_calls * max_call_cost if cost else 0
    has_cached_tokens = (
        current.calls_without_cached_tokens - previous.calls_without_cached_tokens < call_count
    )
    return Spend(
        model_calls=call_count,
        fresh_tokens=fresh_tokens,
        cached_tokens=cached_tokens if has_cached_tokens else None,
        output_tokens=output_tokens,
        cost=None if unpriced_calls else cost,
        unpriced_calls=unpriced_calls,
        min_cost=comparison_cost,
        max_cost=comparison_cost + excluded_cost_limit,
    )


def _build_unknown_spend(call_count: int, min_cost: float, max_cost: float, unpriced_calls: int = 0) -> Spend:
    return Spend(
        model_calls=call_count,
        fresh_tokens=None,
        cached_tokens=None,
        output_tokens=None,
        cost=None,
        unpriced_calls=unpriced_calls or call_count,
        min_cost=min_cost,
        max_cost=max_cost,
    )
