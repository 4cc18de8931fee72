"""Live outcomes with an older recount's covariates and late links, against a count of the same subjects."""

import numpy as np
import pytest

from allocator.counts.mixing import with_covariates, with_late_links
from allocator.metrics import kinds
from tests.support.builders import experiment, rows

VALUE = experiment(metrics=[{"key": "m", "type": "value"}])
PAIR = np.array([0]), np.array([1])


def cells(variant, totals, covariate=None):
    return rows(VALUE, variant, None if covariate is None else {"m": covariate}, m=totals).metrics["m"]


def contrast(moments):
    return kinds.contrast(VALUE.metrics[0], moments, *PAIR)


def test_an_up_to_date_recount_gives_the_whole_gain():
    rng = np.random.default_rng(0)
    variant, past = rng.integers(2, size=4000), rng.gamma(2, size=4000)
    spent = past + rng.gamma(2, size=4000)
    mixed, moved = with_covariates(cells(variant, spent), cells(variant, spent, past))
    exact = contrast(cells(variant, spent, past))
    assert not moved.any()
    assert contrast(mixed).difference == pytest.approx(exact.difference)
    assert contrast(mixed).variance == pytest.approx(exact.variance)


@pytest.mark.parametrize("caught_up", [0.03, 0.1, 0.3, 1.0])
def test_a_stale_covariance_does_not_narrow_the_interval(caught_up):
    """The worst case: those with a past act first, and the others catch up after the recount."""
    rng, scores = np.random.default_rng(1), []
    for _ in range(300):
        variant, past = rng.integers(2, size=1000), rng.integers(2, size=1000).astype(float)
        then = past * (rng.random(1000) < 0.9)
        now = np.maximum(then, rng.random(1000) < caught_up * 0.9 * (1 - past))
        recounted = cells(variant[:950], then[:950], past[:950])
        found = contrast(with_covariates(cells(variant, now), recounted)[0])
        scores.append(found.difference[0] / np.sqrt(found.variance[0]))
    assert np.std(scores) < 1.1


def test_late_links_are_added_to_whatever_has_come_since():
    rng = np.random.default_rng(2)
    variant, on_arrival = (
        rng.integers(2, size=300),
        np.where(rng.random(300) < 0.4, 1e6 + rng.random(300), np.nan),
    )
    recounted, since = on_arrival.copy(), np.full(300, np.nan)
    recounted[:40] = np.nan_to_num(recounted[:40]) + 7
    since[250:] = 3
    live, truth = (
        np.where(np.isnan(since), one, np.nan_to_num(one) + since) for one in (on_arrival, recounted)
    )
    found = with_late_links(
        cells(variant, live),
        *(cells(variant[:280], one[:280]) for one in (recounted, on_arrival)),
        once=False,
    )
    wanted = cells(variant, truth)
    assert found.conversions.tolist() == wanted.conversions.tolist()
    assert found.outcome.total == pytest.approx(wanted.outcome.total, rel=1e-12)
    assert found.outcome.spread == pytest.approx(wanted.outcome.spread, rel=1e-9)
