"""Expected values are the conjugate updates, or the truth behind seeded data."""

import numpy as np
import pytest

from allocator.metrics.drift import level
from allocator.results.evidence import Evidence
from tests.support.builders import experiment, rates, rows, run_state


def posterior(counts=None, values=None, **metric):
    definition = experiment(metrics=[{"key": "m", **metric}])
    counts = counts or rows(definition, np.arange(len(values)) % 2, m=values)
    return Evidence(definition, counts, run_state(definition)).open(definition.metrics[0]).posterior


@pytest.mark.parametrize(
    ("prior", "alpha", "beta"),
    [
        (None, [41, 11], [361, 91]),
        ({"alpha": 2, "beta": 8}, [42, 12], [368, 98]),
        ({"mean": 0.2, "variance": 0.16 / 11}, [42, 12], [368, 98]),
        ({"from": "control"}, [41, 21], [361, 181]),
        ({"from": "control", "factor": 10}, [41, 15], [361, 127]),
    ],
)
def test_beta(prior, alpha, beta):
    found = posterior(rates([400, 100], m=[40, 10]), prior=prior)
    assert found.alpha == pytest.approx(alpha)
    assert found.beta == pytest.approx(beta)


@pytest.mark.parametrize("prior", [{"alpha": 8, "beta": 4}, {"mean": 2, "variance": 0.5}])
def test_gamma(prior):
    found = posterior(values=[1, 2, 2, 3, 3, 4], type="count", prior=prior)
    assert found.alpha == pytest.approx([14, 17])
    assert found.beta == pytest.approx([7, 7])


@pytest.mark.parametrize("kind", ["count", "value"])
@pytest.mark.parametrize("mean", [0.5, 5000])
def test_the_posterior_is_as_wide_as_the_standard_error_of_overdispersed_data(kind, mean):
    rng = np.random.default_rng(1)
    values = rng.poisson(rng.gamma(0.2, 5 * mean, 20_000))
    found = posterior(values=values, type=kind)
    assert found.mean[0] == pytest.approx(values[::2].mean(), rel=0.002)
    assert found.sd[0] == pytest.approx(values[::2].std() / 100, rel=0.01)


def test_normal_priors_weigh_by_precision():
    values = np.random.default_rng(1).normal(-3, 2, 200)
    flat = posterior(values=values, type="value")
    stated = posterior(values=values, type="value", prior={"mean": 1, "variance": float(flat.sd[0] ** 2)})
    assert (stated.mean[0], stated.sd[0]) == pytest.approx(((1 + flat.mean[0]) / 2, flat.sd[0] / 2**0.5))
    informed = posterior(values=values, type="value", prior={"from": "control"})
    precision = flat.sd**-2 / [4, 1]
    assert informed.mean == pytest.approx([flat.mean[0], np.average(flat.mean, weights=precision)])
    assert informed.sd == pytest.approx([flat.sd[0], precision.sum() ** -0.5])


def test_lognormal_intervals_cover_the_true_mean():
    rng, truth, covered = np.random.default_rng(1), 0.1 * np.exp(3.5), []
    for _ in range(200):
        values = np.where(rng.random(1000) < 0.1, rng.lognormal(3, 1, 1000), np.nan)
        covered.append(
            np.abs(posterior(values=values, type="value", model="lognormal").cdf(truth) - 0.5) < 0.475
        )
    assert 0.92 < np.mean(covered) < 0.98


def test_a_lognormal_prior_is_on_the_mean_in_its_own_units():
    found = posterior(values=[1, 2], type="value", model="lognormal", prior={"mean": 40, "variance": 0.01})
    assert found.mean == pytest.approx(40, rel=1e-3)
    assert found.sd == pytest.approx(0.1, rel=1e-2)


def test_a_variant_without_a_sale_is_not_sure_of_earning_nothing():
    found = posterior(values=[50, np.nan] * 2 + [np.nan] * 196, type="value")
    assert found.sd[1] > 0.5 * found.sd[0]


@pytest.mark.parametrize("stratum_means", [[0.1, 0.3], [-2.0, 1.0]])
def test_drift_is_not_credited_to_the_variant_that_met_it(stratum_means):
    size = np.array([[5000.0, 5000], [500, 9500]])
    found = level(size, size * np.array(stratum_means)[:, None])
    assert found.mean == pytest.approx(np.mean(stratum_means))
