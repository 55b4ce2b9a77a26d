from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearbox_app.trials.intervals import (
    Interval,
    compute_t_quantile,
    estimate_rate_difference,
    estimate_ratio,
)


@pytest.mark.parametrize(
    ("alpha", "degrees_of_freedom", "expected"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.05, 5, 2.015), (0.025, 25, 2.060), (0.0005, 40, 3.551)],
)
def test_t_quantiles_match_published_values(alpha, degrees_of_freedom, expected):
    assert compute_t_quantile(alpha, degrees_of_freedom) == pytest.approx(expected, abs=0.001)


def test_ratio_interval_has_nominal_coverage():
    random = Random(0)
    samples = [[(0.8 * random.lognormvariate(0, 0.5), 1) for _ in range(8)] for _ in range(2000)]
    intervals = [estimate_ratio(sample, 0.025) for sample in samples]
    assert sum(interval.low < 0.8 < interval.high for interval in intervals) / 2000 == pytest.approx(
        0.95, abs=0.015
    )


@settings(derandomize=True, max_examples=50, database=None)
@given(st.lists(st.tuples(st.floats(0.01, 100), st.floats(0.01, 100)), min_size=4))
def test_swapping_arms_inverts_ratio(pairs):
    ratio, inverse = estimate_ratio(pairs, 0.025), estimate_ratio([pair[::-1] for pair in pairs], 0.025)
    assert ratio.low * inverse.high == pytest.approx(1)


def test_interval_of_few_ties_is_wide():
    small_sample, large_sample = (
        estimate_rate_difference([0] * 5, 0.025),
        estimate_rate_difference([0] * 50, 0.025),
    )
    assert small_sample.low < -0.3 < -0.05 < large_sample.low < 0


def test_unknown_value_makes_ratio_unknown():
    assert estimate_ratio([(1, 2), (None, 2), (1, 2)], 0.025) == Interval(None)
