"""Parses the query parameters that select the period of the statistics."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from aiohttp import web

from gearbox_app.admin.json_http import get_query_number
from proxy.utils.errors import RequestError

# Windows cannot convert a time near 1970, or after the year 3000, to local time.
_MIN_TIME, _MAX_TIME = 3 * 86400, 2**33
_DAYS_AGO = {"today": 0, "yesterday": 1}


class Period(NamedTuple):
    since: float | None
    until: float | None
    time_zone: tzinfo | None


def parse_period(request: web.Request) -> Period:
    time_zone, hours = _parse_time_zone(request.query.get("time_zone")), get_query_number(request, "hours")
    since, until = (_parse_time(name, request.query.get(name), time_zone) for name in ("since", "until"))
    if hours:
        if since is not None:
            raise RequestError("`hours` and `since` cannot be combined")
        since = max(time.time() - hours * 3600, _MIN_TIME)
    if since is not None and until is not None and until < since:
        raise RequestError("`until` must not be before `since`")
    return Period(since, until, time_zone)


def _parse_time_zone(name: str | None) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise RequestError(f"`time_zone` must be an IANA name, such as Asia/Shanghai, not {name!r}") from None


def _parse_time(name: str, text: str | None, time_zone: tzinfo | None) -> float | None:
    if text is None:
        return None
    if (day_count := _DAYS_AGO.get(text.lower())) is not None:
        today = datetime.now(time_zone).date()
        text = str(today - timedelta(day_count))
    with suppress(ValueError):
        # An unescaped `+` before the UTC offset arrives as a space.
        value = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=\d\d:?\d\d$)", r"\1+", text))
        if not 1970 < value.year < 2200:
            return _MIN_TIME if value.year <= 1970 else _MAX_TIME
        return value.replace(tzinfo=value.tzinfo or time_zone).timestamp()
    raise RequestError(
        f"`{name}` must be today, yesterday, or an ISO 8601 date or time such as 2027-01-31, not {text!r}"
    )
