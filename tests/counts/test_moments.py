"""Pooled and joined moments equal numpy's on the same observations."""

import numpy as np
import pytest

from allocator.counts.moments import Moments, Pair, Sample


def each(y, x):
    ones = np.ones_like(y)
    return Moments(Sample.each(y, ones), ones, None, Pair(Sample.each(x, ones), y, 0 * y))


@pytest.mark.parametrize("centre", [0, -5, 1e9])
def test_any_grouping_gives_the_moments_of_the_whole(centre):
    rng = np.random.default_rng(1)
    x = rng.normal(centre, 1, 500)
    y = x + rng.normal(size=500)
    covariance = np.cov(x, y) * 499
    whole = each(y, x).pool(rng.integers(0, 7, 500), 9).merged()
    a, b = each(y[:90], x[:90]).merged(), each(y[90:], x[90:]).merged()
    for outcome, pair in ((whole.outcome, whole.pair), (a.outcome.join(b.outcome), a.pair.join(b.pair))):
        assert (outcome.n, outcome.mean) == pytest.approx((500, y.mean()))
        found = [[pair.x.spread, pair.cross], [pair.cross, outcome.spread]]
        assert np.array(found) == pytest.approx(covariance, rel=1e-5)
    residual = whole.outcome.minus(0.8, whole.pair.x, whole.pair.cross)
    assert residual.variance == pytest.approx((y - 0.8 * x).var(ddof=1), rel=1e-5)


def test_rates_are_samples_of_zeros_and_ones():
    found = Moments.of_rates(np.array([0.0, 1, 10]), np.array([0.0, 1, 3])).outcome
    assert found.mean == pytest.approx([0, 1, 0.3])
    assert found.variance == pytest.approx([0, 0, np.var([1] * 3 + [0] * 7, ddof=1)])
