"""Against scipy's own permutation test and bootstrap, which shuffle every row."""

import numpy as np
import pytest
from scipy import stats

from allocator.results.corrections import corrected
from allocator.stats.fixed import Rate
from allocator.stats.resampling import MOST_BINS, Resampler, Urn

RESAMPLER = Resampler(4999, seed=0)


def gap(a, b, axis):
    return np.abs(b.mean(axis) - a.mean(axis))


def test_a_small_sample_is_enumerated():
    found = RESAMPLER.of_values([np.array([0.1, 0.2, 0.3]), np.array([0.4, 0.5, 0.6, 0.7])], 1)
    assert (found.method, found.p_value) == ("exhaustive", pytest.approx(1 / 35))
    three = RESAMPLER.of_values([np.array([1.0, 2]), np.array([3.0, 4]), np.array([5.0, 6])], 0)
    assert three.p_value == pytest.approx(6 / 90)
    assert RESAMPLER.of_pairs(np.array([1.0, 2, 3, 0, 4]), 0).p_value == pytest.approx(2 / 16)


@pytest.mark.parametrize("direction", [-1, 0, 1])
@pytest.mark.parametrize(("a", "b"), [((1, 7), (4, 5)), ((3, 6), (3, 6)), ((5, 8), (1, 4))])
def test_the_closed_form_for_rates_equals_enumeration(a, b, direction):
    rows = [(np.arange(size) < hits).astype(float) for hits, size in (a, b)]
    exact = RESAMPLER.of_rates([Rate(*a), Rate(*b)], direction)
    assert exact.p_value == pytest.approx(RESAMPLER.of_values(rows, direction).p_value)


@pytest.mark.parametrize("sigma", [0.3, 2.5])
def test_bins_give_what_shuffling_rows_gives(sigma):
    rng = np.random.default_rng(3)
    a, b = rng.lognormal(0, sigma, 1000), rng.lognormal(0.03, sigma, 200)
    expected = stats.permutation_test([a, b], gap, alternative="greater", n_resamples=4999, rng=0)
    assert RESAMPLER.of_values([a, b], 0).p_value == pytest.approx(expected.pvalue, abs=0.025)
    resampled = stats.bootstrap([a], np.mean, n_resamples=4999, method="percentile", rng=0)
    assert stats.ks_2samp(RESAMPLER.bootstrap(Urn.of(a), 0), resampled.bootstrap_distribution).pvalue > 0.01


def test_a_large_sample_has_few_bins_and_keeps_its_variance():
    values = np.random.default_rng(4).lognormal(0, 1, 300_000)
    urn = Urn.of(values)
    assert len(urn.counts) <= MOST_BINS
    sums = urn.dealt([100_000, 200_000], 4000, np.random.default_rng(0))
    assert sums.sum(axis=1) == pytest.approx(values.sum())
    assert sums[:, 0].std() == pytest.approx(np.sqrt(100_000 * 2 / 3) * values.std(), rel=0.04)


def test_with_replacement_approaches_the_t_test():
    rng = np.random.default_rng(5)
    a, b = rng.normal(0, 1, 150), rng.normal(0.1, 1, 150)
    found = Resampler(4999, 0, replacement=True).of_values([a, b], 0)
    assert (found.method, found.p_value) == (
        "with_replacement",
        pytest.approx(stats.ttest_ind(a, b).pvalue, abs=0.025),
    )


def test_the_seed_settles_the_result():
    groups = list(np.random.default_rng(6).normal(size=(2, 300)))
    first, again, other = (Resampler(999, seed).of_values(groups, 0) for seed in (1, 1, 2))
    assert first == again != other


def test_twenty_null_tests_need_a_correction():
    families = np.random.default_rng(7).random((4000, 20))
    for correction, expected in (("none", 0.64), ("holm", 0.05), ("bonferroni", 0.05)):
        assert np.mean([corrected(p, correction).min() < 0.05 for p in families]) == pytest.approx(
            expected, abs=0.015
        )
