"""A sum for each subject, of either sign. The posterior of its mean is normal."""

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import priors
from allocator.metrics.drift import Levelled
from allocator.metrics.estimator import Estimator
from allocator.model.metric import Prior
from allocator.stats.arrays import Bools, Floats, rounding_error
from allocator.stats.distributions import Distribution, Normal

TINY = 1e-100  # a standard deviation, where every value is zero


class ValueEstimator(Estimator):
    def posterior(self, strata: Moments, prior: Prior | None) -> Distribution:
        return normal_mean(*self.levelled(strata), strata.conversions.sum(), prior)

    def has_posterior(self, strata: Moments, prior: Prior | None) -> Bools:
        """Amounts have no natural scale, so it takes a stated prior, or two events to show a spread."""
        if prior and prior.moments:
            return super().has_posterior(strata, prior)
        events = strata.logs.n.sum() if strata.logs else strata.conversions.sum() * strata.outcome.total.any()
        enough: Bools = (strata.outcome.n.sum(axis=0) > 1) & (events > 1)
        return enough


def normal_mean(found: Levelled, spread: Floats, events: float, prior: Prior | None) -> Normal:
    """`spread` is each variant's sum of squares about its own mean, and `events` the subjects that had one.

    Each variant's spread gains one typical event, so that a variant without a sale is not sure of earning
    nothing. A variant with no subjects is as uncertain as a single subject.
    """
    exposure = found.exposure
    size = max(exposure.sum(), TINY)
    seen = exposure > 1e-15 * size
    overall = found.total.sum() / size
    mean = np.where(seen, found.mean, overall)
    whole = spread.sum() + exposure @ (mean - overall) ** 2
    variance = (spread + whole / max(events, 1)) / np.where(seen, exposure, 1) ** 2
    least = max(float(rounding_error(overall, size)), TINY)
    precision = 1 / np.maximum(variance, least**2)
    if prior:
        informed, weight = priors.update_normal(prior, mean, precision * seen, prior.moments)
        mean, precision = informed, np.where(weight > 0, weight, precision)
    return Normal(mean, np.maximum(precision**-0.5, rounding_error(mean, 0)))
