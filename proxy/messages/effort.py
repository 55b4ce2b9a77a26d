"""Reasoning effort levels, independent of any provider's dialect."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, get_args

import msgspec

EffortLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORT_LEVELS: tuple[EffortLevel, ...] = get_args(EffortLevel)
LEVEL_WORDS: Mapping[str, EffortLevel] = {
    **{level: level for level in EFFORT_LEVELS},
    "none": "off",
    "disabled": "off",
    "ultra": "max",
}


class RequestedEffort(msgspec.Struct, frozen=True):
    """The effort that a client's request specifies."""

    level: EffortLevel | None = None
    """None if the level is missing or invalid."""
    raw_value: str | None = None
    """The level word exactly as sent."""
    thinking: bool | None = None
    """The value of the thinking switch, or else the value that `level` implies."""

    @property
    def label(self) -> str:
        """A key that distinguishes this choice from other client choices and from a stage's level."""
        return f"client:{(self.thinking is not False and self.raw_value) or self.level or 'on'}"


@lru_cache(maxsize=256)
def get_nearest_level(
    preferred: EffortLevel,
    accepted: tuple[EffortLevel, ...],
    low: EffortLevel = "off",
    high: EffortLevel = "max",
) -> EffortLevel:
    """Return the level in `accepted` nearest to `preferred`, between `low` and `high` if possible.

    A tie selects the higher level. The result is `off` only if `preferred` or `high` is `off`, or if
    no other level is accepted. An empty `accepted` allows every level.
    """
    rank = EFFORT_LEVELS.index
    target = min(max(rank(preferred), rank(low)), rank(high))

    def get_sort_key(level: EffortLevel) -> tuple[bool, bool, int, int]:
        is_unrequested_off = level == "off" and EFFORT_LEVELS[target] != "off"
        out_of_bounds = not rank(low) <= rank(level) <= rank(high)
        return is_unrequested_off, out_of_bounds, abs(rank(level) - target), -rank(level)

    return min(accepted or EFFORT_LEVELS, key=get_sort_key)
