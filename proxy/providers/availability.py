"""Decides whether a failure means that a provider cannot serve any request, and for how long."""

import math
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from multidict import MultiMapping

from proxy.providers.errors import ProviderError

MAX_RETRY_AFTER_SECONDS = 24 * 3600


def is_unavailable(status: int, error: ProviderError | None) -> bool:
    return status in (402, 408, 429) or status >= 500 or bool(error and error.is_quota_exhausted)


def parse_retry_after(headers: MultiMapping[str]) -> float | None:
    """The delay in seconds from `Retry-After-Ms`, or from `Retry-After` as a number or an HTTP date."""
    for name, unit_seconds in ("Retry-After-Ms", 0.001), ("Retry-After", 1):
        with suppress(ValueError, OverflowError):
            value = headers.get(name, "")
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * unit_seconds
            if math.isfinite(seconds):
                return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
    return None
