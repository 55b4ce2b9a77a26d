"""List prices and the conditions that change them. The values are in prices.toml."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec

_DATE_SUFFIX = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class LongContext(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Multipliers for every token of a call whose prompt has more than `threshold` tokens."""

    threshold: int
    input_multiplier: float
    """Also applies to cache reads and writes."""
    output_multiplier: float


class OffPeak(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A multiplier for calls at weekends and outside the peak hours."""

    multiplier: float
    weekday_peak_hours_utc: tuple[tuple[int, int], ...]
    """Ranges that include the first hour and exclude the second."""


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens at the standard service tier, at peak time, with a short prompt."""

    input: float
    cached: float
    output: float
    cache_write: float
    """In prices.toml, defaults to `input`."""
    cache_write_1h: float | None = None
    """None means the same as `cache_write`."""
    web_search: float = 0
    """US dollars per server-side search."""
    long_context: LongContext | None = None
    off_peak: OffPeak | None = None
    service_tiers: dict[str, float] = {}
    """The multiplier of each non-standard tier. Empty if the provider has no tiers."""
    regions: dict[str, float] = {}
    """The multiplier of each inference region that has a surcharge."""
    covers_snapshots: bool = False
    """Whether the price also applies to the model's name with any date suffix."""


@cache
def load_prices() -> Mapping[str, dict[str, Price]]:
    """Prices by provider name, then by lower-case globs separated by `|`."""
    tables = tomllib.loads(Path(__file__).with_name("prices.toml").read_text(encoding="utf-8"))
    prices = {
        provider: {
            globs: {"cache_write": entry["input"]} | group | entry
            for group in groups
            for globs, entry in group.pop("models").items()
        }
        for provider, groups in tables.items()
    }
    return msgspec.convert(prices, dict[str, dict[str, Price]])


def normalize_model_name(name: str) -> str:
    """Returns `name` in lower case, without a snapshot date or Gemini's `models/` prefix."""
    return _DATE_SUFFIX.sub("", name.lower().removeprefix("models/"))


def find_price(prices: Mapping[str, Price], model_name: str) -> Price | None:
    if price := _match_price(prices, model_name.lower().removeprefix("models/")):
        return price
    base_price = _match_price(prices, normalize_model_name(model_name))
    return base_price if base_price and base_price.covers_snapshots else None


def _match_price(prices: Mapping[str, Price], name: str) -> Price | None:
    matches = [globs for globs in prices if any(fnmatchcase(name, glob) for glob in globs.split("|"))]
    return prices[matches[-1]] if matches else None
