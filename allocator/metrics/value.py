"""A sum for each subject, of either sign. The posterior of its mean is normal."""

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import priors
from allocator.metrics.drift import Levelled, level, typical_event
from allocator.model.metric import Prior
from allocator.stats.arrays import Floats, rounding_error
from allocator.stats.distributions import Normal

TINY = 1e-100  # a standard deviation, where every value is zero


def levelled(strata: Moments) -> tuple[Levelled, Floats]:
    """Each variant's mean with drift taken out, and its sum of squares."""
    found = level(strata.outcome.n, strata.outcome.total, typical_event(strata))
    return found, strata.merged().outcome.spread


def posterior(strata: Moments, prior: Prior | None) -> Normal:
    return normal_mean(*levelled(strata), strata.conversions.sum(), prior)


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
        informed, weight = priors.update_normal(prior, mean, precision * seen, priors.stated_moments(prior))
        mean, precision = informed, np.where(weight > 0, weight, precision)
    return Normal(mean, np.maximum(precision**-0.5, rounding_error(mean, 0)))
