"""A rate: each subject converts once or not at all. The posterior is a beta."""

import numpy as np

from allocator.counts.moments import Moments, Sample, divide
from allocator.metrics import means, priors
from allocator.metrics.drift import level
from allocator.metrics.estimator import Estimator
from allocator.model.metric import Prior
from allocator.stats.arrays import Floats, quietly
from allocator.stats.distributions import Beta
from allocator.stats.sequential import Contrast, Error


class ConversionEstimator(Estimator):
    def posterior(self, strata: Moments, prior: Prior | None) -> Beta:
        alpha, beta = priors.stated_shapes(prior) or (1.0, 1.0)
        if prior and prior.moments:
            mean, variance = prior.moments
            size = min(mean * (1 - mean) / variance - 1, priors.LARGEST_SHAPE)
            alpha, beta = mean * size, (1 - mean) * size
        converted, exposure = level(strata.outcome.n, strata.outcome.total)
        successes = alpha + priors.with_control(prior, converted)
        failures = beta + priors.with_control(prior, np.maximum(exposure - converted, 0))
        return Beta(np.maximum(successes, priors.LEAST_SHAPE), np.maximum(failures, priors.LEAST_SHAPE))

    @quietly
    def contrast(self, a: Moments, b: Moments) -> Contrast:
        """The variance is the larger of Greenland and Robins's for the ratio, and the hypergeometric one."""
        n_a, n_b, rate_a, rate_b = a.outcome.n, b.outcome.n, a.outcome.mean, b.outcome.mean
        weights, both = means.Weighting.of(a.outcome, b.outcome), a.outcome.join(b.outcome)
        for_ratio = weights.average(divide(n_a * rate_a * (1 - rate_b) + n_b * rate_b * (1 - rate_a), both.n))
        under_null = weights.average(both.variance)
        mean_a, mean_b = weights.average(rate_a), weights.average(rate_b)
        variance = np.maximum(for_ratio, under_null)

        # With a lopsided split and few conversions, one lucky subject in the small variant looks like many
        # standard errors. So phase in the variance at the rates seen, as the difference's skewness goes from
        # 0.1 to 0.3. The range is a judgement, checked by the lopsided splits in docs/evidence.md.
        lean = weights.average(divide(n_a - n_b, both.n))
        skewness = np.abs(lean * (1 - 2 * weights.average(both.mean))) / np.sqrt(under_null * weights.total)
        as_seen = ((1 + lean) * mean_b * (1 - mean_b) + (1 - lean) * mean_a * (1 - mean_a)) / 2
        variance += np.fmax(np.clip(5 * skewness - 0.5, 0, 1) * (as_seen - variance), 0)
        # However the strata are split, one subject never moves the difference by more than a standard error.
        pull = np.maximum(_pull(weights, a.outcome, rate_b), _pull(weights, b.outcome, rate_a))
        variance = np.maximum(variance / weights.total, pull**2)
        return Contrast(
            baseline=mean_a,
            variant=mean_b,
            weight=weights.total,
            variance=variance * weights.doubt(a.outcome, b.outcome),
            plain_variance=weights.own_variance(a.outcome, both) + weights.own_variance(b.outcome, both),
            scale=(mean_a + mean_b) / 2,
            errors=(
                _error(mean_a, weights.variance(a.outcome, 1)),
                _error(mean_b, weights.variance(b.outcome, 1)),
            ),
        )

    @quietly
    def room(self, baseline: Floats) -> Floats:
        """Above 50% a lift is relative to those who do not convert: 95% can never rise by a tenth."""
        return np.fmin((1 - baseline) / baseline, 1)


def _pull(weights: means.Weighting, cells: Sample, other_rate: Floats) -> Floats:
    """The most that any one of a variant's subjects adds to the difference."""
    surprise = np.maximum((cells.total > 0) * (1 - other_rate), (cells.total < cells.n) * other_rate)
    pull: Floats = divide(weights.each * surprise, cells.n).max(axis=0, initial=0) / weights.total
    return pull


def _error(rate: Floats, unit: Floats) -> Error:
    return Error(rate * (1 - rate) * unit, (1 - 2 * rate) * unit, unit)
