"""Expected values are closed forms, or seeded draws from the posteriors."""

import numpy as np
import pytest
from scipy import stats

from allocator.stats.distributions import Beta, Gamma, Normal
from allocator.stats.pairs import Pairs
from tests.stats.test_best import CASES, make

ENDS = np.array([[0.025], [0.5], [0.975]])


def pair(posterior):
    return Pairs(posterior, np.array([0]), np.array([1]))


@pytest.mark.parametrize("case", CASES)
def test_every_pair_agrees_with_draws(case):
    posterior, theirs = CASES[case]
    draws = theirs(posterior).rvs((200_000, 3), random_state=1)
    a, b = np.array([0, 0, 1, 2]), np.array([1, 2, 2, 0])
    pairs, gap = Pairs(posterior, a, b), draws[:, b] - draws[:, a]
    for sign in (1, -1):
        assert pairs.probability_better(sign) == pytest.approx((sign * gap > 0).mean(axis=0), abs=0.004)
        risk = np.maximum(-sign * gap, 0).mean(axis=0)
        assert (np.abs(pairs.risk(sign) - risk) < 0.01 * gap.std(axis=0)).all()
    if case != "normal":
        below = (gap / draws[:, a])[:, None] <= pairs.lift_ppf(ENDS)
        assert np.abs(below.mean(axis=0) - ENDS).max() < 0.004


@pytest.mark.parametrize("shapes", [(1, 1), (1, 1000), (1000, 1), (0.5, 3), (7, 4), (1e8, 2e8)])
def test_the_ratio_of_gammas_is_beta_prime(shapes):
    found = pair(make(Gamma, shapes, [1, 1])).lift_ppf(ENDS)
    assert 1 + found == pytest.approx(stats.betaprime(*shapes[::-1]).ppf(ENDS), rel=1e-3)


def test_the_ratio_of_uniforms():
    assert pair(make(Beta, [1, 1], [1, 1])).lift_ppf(ENDS).ravel() == pytest.approx([-0.95, 0, 19], abs=1e-3)


def test_a_normal_lift_inverts_its_distribution_function():
    pairs = pair(make(Normal, [10, -1], [1, 2]))
    assert pairs.lift_cdf(pairs.lift_ppf(ENDS)) == pytest.approx(ENDS, abs=1e-6)


@pytest.mark.parametrize("baseline", [0.5, -10])
def test_no_lift_from_a_baseline_that_may_not_be_positive(baseline):
    assert np.isnan(pair(make(Normal, [baseline, 3], [1, 1])).lift_ppf(ENDS[::2])).all()
