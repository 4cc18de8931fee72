"""Expected values are closed forms, or scipy's adaptive quadrature."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from allocator.stats.best import rank
from allocator.stats.distributions import Beta, Gamma, LogNormal, Normal


def make(family, *parameters):
    return family(*(np.array(one, dtype=float) for one in parameters))


CASES = {
    "beta": (make(Beta, [201, 183, 9], [23540, 22407, 1000]), lambda d: stats.beta(d.alpha, d.beta)),
    "beta, few": (make(Beta, [1, 3, 1], [1, 1, 40]), lambda d: stats.beta(d.alpha, d.beta)),
    "gamma": (make(Gamma, [1, 30, 900], [0.5, 14, 440]), lambda d: stats.gamma(d.alpha, scale=1 / d.beta)),
    "normal": (make(Normal, [-1, -1.2, -3], [0.01, 0.3, 2]), lambda d: stats.norm(d.location, d.scale)),
    "lognormal": (
        make(LogNormal, [1, 1.1, 0], [0.05, 0.2, 1]),
        lambda d: stats.lognorm(d.scale, scale=np.exp(d.location)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_distributions_agree_with_scipy(case):
    ours, theirs = CASES[case][0], CASES[case][1](CASES[case][0])
    q = np.array([[0.001], [0.3], [0.975]])
    x = theirs.ppf(q)
    assert ours.ppf(q) == pytest.approx(x)
    assert ours.cdf(x) == pytest.approx(theirs.cdf(x))
    assert ours.pdf(x) == pytest.approx(theirs.pdf(x))
    assert ours.mean == pytest.approx(theirs.mean())
    assert ours.sd == pytest.approx(theirs.std())


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("case", CASES)
def test_ranking_agrees_with_adaptive_quadrature(case, sign):
    posterior = CASES[case][0]
    edges = np.unique(posterior.ppf(np.array([[1e-12], [0.001], [0.5], [0.999], [1 - 1e-12]])))

    def wins(x):
        beaten = np.maximum(posterior.cdf(x) if sign > 0 else 1 - posterior.cdf(x), 1e-100)
        return np.outer([1, x], posterior.pdf(x) * beaten.prod() / beaten)

    chance, moment = integrate.quad_vec(wins, edges[0], edges[-1], points=edges[1:-1])[0]
    found = rank(posterior, sign)
    assert found.probability_best == pytest.approx(chance, abs=1e-7)
    assert found.expected_loss == pytest.approx(sign * (moment.sum() - posterior.mean), rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("shape", [0.02, 0.5, 1, 50, 1e9])
def test_two_gammas_have_a_closed_form(shape):
    rate = 1 + 0.5 / np.sqrt(shape)
    found = rank(make(Gamma, [shape, shape], [1, rate])).probability_best[0]
    assert found == pytest.approx(special.betainc(shape, shape, rate / (1 + rate)), abs=1e-6)


def test_a_hundred_uniforms_are_equally_likely_and_their_maximum_is_known():
    found = rank(make(Beta, [1] * 100, [1] * 100))
    assert found.probability_best == pytest.approx(0.01)
    assert found.expected_loss == pytest.approx(100 / 101 - 0.5, abs=1e-6)


def test_a_billion_subjects_reach_the_normal_limit():
    posterior = make(Beta, [5e7, 5e7 + 1e4], [9.5e8, 9.5e8 - 1e4])
    z = np.diff(posterior.mean)[0] / np.hypot(*posterior.sd)
    assert rank(posterior).probability_best[1] == pytest.approx(stats.norm.cdf(z), abs=1e-5)


def test_a_huge_mean_costs_no_precision():
    found = rank(make(Normal, [1e12, 1e12 + 1], [1, 1]))
    assert found.probability_best[1] == pytest.approx(stats.norm.cdf(2**-0.5), abs=1e-9)
