"""Confidence intervals for paired samples. `alpha` is always a one-sided error probability."""

import math
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct


class Interval(Struct, frozen=True):
    estimate: float | None
    low: float | None = None
    high: float | None = None
    """A bound is None if the data do not determine it."""

    def is_below(self, value: float) -> bool:
        return self.high is not None and self.high < value

    def is_above(self, value: float) -> bool:
        return self.low is not None and self.low > value


def estimate_rate_difference(differences: Sequence[float], alpha: float) -> Interval:
    """Returns the interval for the mean of `differences`, which holds each task's difference in pass rate.

    Half an observation of +1 and half an observation of -1 are added. Without them, a few tasks that all tie
    would give an interval of zero width.
    """
    sample_size = len(differences) + 1
    mean = sum(differences) / len(differences) if differences else None
    if sample_size < 3:
        return Interval(mean)
    centre = sum(differences) / sample_size
    sum_of_squares = sum(value**2 for value in differences) + 1 - sample_size * centre**2
    half_width = _compute_half_width(sum_of_squares, sample_size, alpha)
    return Interval(mean, max(centre - half_width, -1), min(centre + half_width, 1))


def estimate_ratio(pairs: Sequence[tuple[float | None, float | None]], alpha: float) -> Interval:
    """Returns the interval for the geometric mean of the ratios of `pairs`.

    It uses logarithms because costs are skewed and their logarithms are not.
    """
    log_ratios = [
        math.log(numerator / denominator) for numerator, denominator in pairs if numerator and denominator
    ]
    if not log_ratios or len(log_ratios) < len(pairs):
        return Interval(None)
    centre = sum(log_ratios) / len(log_ratios)
    if len(log_ratios) == 1:
        return Interval(math.exp(centre))
    half_width = _compute_half_width(
        sum((value - centre) ** 2 for value in log_ratios), len(log_ratios), alpha
    )
    return Interval(math.exp(centre), math.exp(centre - half_width), math.exp(min(centre + half_width, 100)))


@lru_cache
def compute_t_quantile(alpha: float, degrees_of_freedom: int) -> float:
    """Returns the value that Student's t exceeds with probability `alpha`."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (
            (angle, high)
            if _compute_central_probability(angle, degrees_of_freedom) < 1 - 2 * alpha
            else (low, angle)
        )
    return math.sqrt(degrees_of_freedom) * math.tan(low)


def _compute_half_width(sum_of_squares: float, sample_size: int, alpha: float) -> float:
    return compute_t_quantile(alpha, sample_size - 1) * math.sqrt(
        sum_of_squares / (sample_size - 1) / sample_size
    )


def _compute_central_probability(angle: float, degrees_of_freedom: int) -> float:
    """Returns P(|t| < sqrt(degrees_of_freedom) * tan(angle)).

    This is a finite series for integer degrees of freedom.
    """
    parity, cosine = degrees_of_freedom % 2, math.cos(angle)
    term, series = cosine if parity else 1.0, 0.0
    for power in range(parity, degrees_of_freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if parity else series
