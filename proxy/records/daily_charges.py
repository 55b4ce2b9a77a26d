"""The amount that each route was charged on each local day. Reading and adding happen in memory."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import lru_cache

from proxy.storage.store import Store
from proxy.utils.errors import StoreError


def get_local_day() -> str:
    return _format_local_day(int(time.time() // 60))


@lru_cache(maxsize=1)
def _format_local_day(unix_minute: int) -> str:
    """This is cached, because a conversion to local time costs more than the rest of a budget check."""
    return date.fromtimestamp(unix_minute * 60).isoformat()


class DailyCharges:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._amounts: defaultdict[tuple[str, str], float] = defaultdict(float)
        """US dollars by day and route name."""
        self._unsaved_keys: set[tuple[str, str]] = set()
        self._is_loaded = False
        self._loss_count = len(store.losses)
        self._flush_lock = asyncio.Lock()

    async def get_charge(self, route_name: str) -> float:
        """Today's amount. Only the first call reads the store."""
        if not self._is_loaded:
            await self.flush()
        return self._amounts.get((get_local_day(), route_name), 0)

    def add_charge(self, route_names: Iterable[str], usd: float) -> tuple[str, dict[str, float]]:
        """Returns the day, and its new amount for each of `route_names`."""
        day = get_local_day()
        usd_by_route = {name: self._amounts[day, name] + usd for name in route_names}
        self.increase_amounts(day, usd_by_route)
        return day, usd_by_route

    def increase_amounts(self, day: str, usd_by_route: Mapping[str, float]) -> None:
        """Increases each route's amount to at least its value in `usd_by_route`."""
        for name, usd in usd_by_route.items():
            self._amounts[day, name] = max(self._amounts[day, name], usd)
            self._unsaved_keys.add((day, name))

    async def flush(self) -> None:
        """If the store fails, the next flush retries."""
        async with self._flush_lock:
            with suppress(StoreError):
                if not self._is_loaded:
                    await self._load_amounts()
                if self._loss_count != len(self._store.losses):
                    self._loss_count, self._unsaved_keys = len(self._store.losses), set(self._amounts)
                if rows := [(*key, self._amounts[key]) for key in self._unsaved_keys]:
                    statement = "REPLACE INTO daily_charges VALUES (?, ?, ?)"
                    await self._store.write(lambda database: database.executemany(statement, rows))
                    self._unsaved_keys -= {
                        (day, route) for day, route, usd in rows if self._amounts[day, route] == usd
                    }

    async def _load_amounts(self) -> None:
        query = "SELECT day, route, usd FROM daily_charges WHERE day >= date(?, '-1 day')"
        rows = await self._store.read(lambda database: database.execute(query, (get_local_day(),)).fetchall())
        for day, route, usd in rows:
            self._amounts[day, route] += usd
        self._is_loaded = True
