"""Intervals for one look at skewed values."""

import numpy as np
import pandas as pd
import pytest

from allocator import analyze
from allocator.stats import skew

Z, ENDS = 1.96, np.array([-1, 1])


def totals(value, sd, subjects, events):
    return skew.Mean.of_totals(*np.array([value, sd, subjects, events], dtype=float))


@pytest.mark.parametrize(
    "mean",
    [totals(0.1, 0.5, 30, 30), totals(5, 0.01, 10**7, 10**6)],
    ids=["every subject has a value", "many have"],
)
def test_an_interval_that_holds_is_left_alone(mean):
    ends = mean.value + ENDS * Z * mean.sd
    assert skew.mean_interval(ends, mean, Z).tolist() == ends.tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_end_toward_the_large_values_moves(sign):
    mean = totals(sign, 0.3, 1000, 40)
    ends = mean.value + ENDS * Z * mean.sd
    near, far = (sign * (skew.mean_interval(ends, mean, Z) - ends))[::sign]
    assert near == 0
    assert far > 1


def test_a_difference_that_a_test_found_stays_clear_of_zero():
    a, b = totals(1, 0.3, 1000, 40), totals(2, 0.3, 1000, 40)
    ends = 1 + ENDS * Z * np.hypot(a.sd, b.sd)
    assert skew.difference_interval(ends, a, b, Z, clear=False)[0] < 0
    assert 0 < skew.difference_interval(ends, a, b, Z, clear=True)[0] < ends[0]


def test_a_variant_without_a_sale_has_intervals_or_none_but_no_error():
    spent = np.zeros(400)
    spent[:40:2] = np.arange(1, 21) ** 2
    table = pd.DataFrame({"variant": np.arange(400) % 2, "spent": spent})
    (metric,) = analyze(table, variant="variant", control=0, metric="spent:value", resamples=99).metrics
    low, high = metric.comparisons[0].lead.difference_interval
    assert low < metric.comparisons[0].difference < high < 0
    assert metric.comparisons[0].lead.lift_interval is None
