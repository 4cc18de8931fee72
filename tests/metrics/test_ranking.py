"""Ranking with late variants, against quadrature and against the textbook difference of two rates."""

import numpy as np
import pytest
from scipy import stats

from allocator.counts.moments import Moments
from allocator.metrics import kinds
from allocator.metrics.ranking import ranking
from allocator.model.metric import Metric
from allocator.stats.best import rank
from allocator.stats.distributions import Normal


@pytest.mark.parametrize("variants", [2, 5, 30])
@pytest.mark.parametrize("sign", [1, -1])
def test_in_one_stratum_it_is_the_usual_ranking(variants, sign):
    rng = np.random.default_rng(variants)
    posterior = Normal(rng.normal(size=variants), rng.uniform(0.5, 2, variants))
    strata = Moments.of_rates(np.full((1, variants), 100.0), np.full((1, variants), 10.0))
    found, exact = ranking(posterior, strata, np.ones(variants, dtype=bool), sign), rank(posterior, sign)
    assert found.probability_best == pytest.approx(exact.probability_best, abs=0.01)
    assert found.expected_loss == pytest.approx(exact.expected_loss, abs=0.02)


@pytest.mark.parametrize(("control", "converted"), [(50_000, 2700), (1000, 45)])
def test_a_long_history_makes_a_late_variant_no_surer(control, converted):
    strata = Moments.of_rates(
        np.array([[1e6, 0], [control, 50_000]]), np.array([[5e4, 0], [converted, 2750.0]])
    )
    gap, variance = 0.055 - converted / control, converted / control**2 + 0.055 / 50_000
    found = ranking(kinds.posterior(Metric("m"), strata), strata, np.array([False, True]))
    assert found.probability_best[1] == pytest.approx(
        stats.norm.cdf(gap / np.sqrt(0.95 * variance)), abs=0.03
    )
