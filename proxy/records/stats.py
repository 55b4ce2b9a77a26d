"""Usage totals for a period. They come from the tables of totals, so deleted records still count."""

import math
import sqlite3
import time
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta, tzinfo
from itertools import count, pairwise

from msgspec import Struct

from proxy.sessions.usage_totals import UsageTotals
from proxy.storage.daily_totals import COUNTERS, build_totals_query

_DAY_SECONDS = 86400
_BUCKET_SECONDS = (60, 300, 3600, _DAY_SECONDS, 7 * _DAY_SECONDS)
_MAX_BUCKET_COUNT = 100
_SUMS = ", ".join(f"sum({name})" for name in COUNTERS)


class Totals(UsageTotals, kw_only=True):
    """A sum is None until some request has reported its part."""

    requests: int = 0
    """The number of requests."""
    failed: int = 0
    """Requests that failed. It excludes `stopped`."""
    stopped: int = 0
    """Requests that the client cancelled, as when the user stops a reply."""
    model_calls_avoided: int = 0
    """Requests that a plan answered."""
    cache_misses: int = 0
    """Requests whose record has a `cache_miss`."""

    def add_amounts(self, amounts: list[float | None]) -> None:
        """`amounts` has the order of `COUNTERS`, in which `failed` includes `stopped`."""
        for name, amount in zip(COUNTERS, amounts, strict=True):
            if amount is not None:
                setattr(self, name, (getattr(self, name) or 0) + (amount if name == "cost" else int(amount)))
                if name == "stopped":
                    self.failed -= int(amount)


class RouteTotals(Totals, kw_only=True):
    route: str
    """The records' `route`."""


class ModelTotals(RouteTotals, kw_only=True):
    model: str | None
    """The records' `model`."""


class ClientTotals(Totals, kw_only=True):
    client: str | None
    """The records' `client`."""


class GroupTotals(ModelTotals, kw_only=True):
    client: str | None
    """The records' `client`."""


class Bucket(Totals, kw_only=True):
    time: int
    """The start of the bucket."""


class Stats(Struct):
    since: float
    """The start of the period."""
    until: float
    """The end of the period, exclusive."""
    total: Totals
    """The totals of the period."""
    models: list[ModelTotals]
    """The totals for each route and model."""
    routes: list[RouteTotals]
    """The totals for each route."""
    clients: list[ClientTotals]
    """The totals for each client."""
    groups: list[GroupTotals]
    """The totals for each combination of route, model and client."""
    bucket_seconds: int
    """The length of each bucket in `series`. Buckets of a day or more start at local midnight."""
    series: list[Bucket]
    """Only the buckets that had requests."""


def query_stats(
    database: sqlite3.Connection, since: float | None, until: float | None, time_zone: tzinfo | None = None
) -> Stats:
    """`time_zone` aligns the buckets. None is the server's."""
    if not database.in_transaction:
        database.execute("BEGIN")  # All queries read one snapshot.
    now = time.time()
    start = _find_first_time(database) or now if since is None else since
    end = _get_midnight(date.fromtimestamp(now) + timedelta(1)) if until is None else until
    total, groups = Totals(), list[GroupTotals]()
    models, routes = dict[tuple[str, str], ModelTotals](), dict[str, RouteTotals]()
    clients = dict[str, ClientTotals]()
    query = f"SELECT route, model, client, {_SUMS} FROM ({_build_period_query(start, end)}) GROUP BY 1, 2, 3"
    for route, model, client, *amounts in database.execute(query):
        groups.append(GroupTotals(route=route, model=model or None, client=client or None))
        for totals in (
            total,
            groups[-1],
            models.setdefault((route, model), ModelTotals(route=route, model=model or None)),
            routes.setdefault(route, RouteTotals(route=route)),
            clients.setdefault(client, ClientTotals(client=client or None)),
        ):
            totals.add_amounts(amounts)
    reported_end = max(now, start) if until is None else until
    width = _select_bucket_seconds(reported_end - start)
    series = []
    for bucket_start, bucket_end in pairwise(_iterate_boundaries(start, width, time_zone)):
        if bucket_start > reported_end:
            break
        period_query = _build_period_query(max(bucket_start, start), min(bucket_end, end))
        bucket = Bucket(time=int(bucket_start))
        bucket.add_amounts(database.execute(f"SELECT {_SUMS} FROM ({period_query})").fetchone())
        if bucket.requests:
            series.append(bucket)
    by_model, by_route = _sort_totals(models.values()), _sort_totals(routes.values())
    by_client = _sort_totals(clients.values())
    return Stats(
        start, reported_end, total, by_model, by_route, by_client, _sort_totals(groups), width, series
    )


def _sort_totals[T: Totals](rows: Iterable[T]) -> list[T]:
    return sorted(rows, key=lambda row: -row.requests)


def _find_first_time(database: sqlite3.Connection) -> float | None:
    (day,) = database.execute("SELECT min(day) FROM daily_totals").fetchone()
    return _get_midnight(date.fromisoformat(day)) if day else None


def _build_period_query(start: float, end: float) -> str:
    """Reads whole days and whole minutes from their totals, and only the remaining seconds from records."""
    columns, queries = f"route, model, client, {', '.join(COUNTERS)}", []
    first_day, end_day = date.fromtimestamp(start), date.fromtimestamp(end)
    if _get_midnight(first_day) < start:
        first_day += timedelta(1)
    remainders = [(start, end)]
    if first_day < end_day:
        queries.append(f"SELECT {columns} FROM daily_totals WHERE day >= '{first_day}' AND day < '{end_day}'")
        remainders = [(start, _get_midnight(first_day)), (_get_midnight(end_day), end)]
    for lower, upper in remainders:
        first_minute = min(math.ceil(lower / 60) * 60, upper)
        end_minute = max(upper // 60 * 60, first_minute)
        queries.append(
            f"SELECT {columns} FROM minute_totals WHERE minute >= {first_minute} AND minute < {end_minute}"
        )
        queries += (
            f"SELECT {columns} FROM ({build_totals_query('NULL', f'time >= {left} AND time < {right}')})"
            for left, right in ((lower, first_minute), (end_minute, upper))
            if left < right
        )
    return " UNION ALL ".join(queries)


def _select_bucket_seconds(period_seconds: float) -> int:
    minimum, longest = period_seconds / _MAX_BUCKET_COUNT, _BUCKET_SECONDS[-1]
    return next(
        (width for width in _BUCKET_SECONDS if width >= minimum), math.ceil(minimum / longest) * longest
    )


def _iterate_boundaries(start: float, width: int, time_zone: tzinfo | None) -> Iterator[float]:
    first_day = datetime.fromtimestamp(start, time_zone).date()
    if width < _DAY_SECONDS:
        midnight = _get_midnight(first_day, time_zone)
        return count(midnight + (start - midnight) // width * width, width)
    # A day with a daylight saving transition is not `_DAY_SECONDS` long.
    return (_get_midnight(first_day + timedelta(days), time_zone) for days in count(0, width // _DAY_SECONDS))


def _get_midnight(day: date, time_zone: tzinfo | None = None) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=time_zone).timestamp()
