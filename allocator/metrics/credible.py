"""Credible intervals at the level 1 − alpha, with their two ends along the first axis.

A normal posterior knows nothing of skew, so its intervals are widened where few subjects hold the total.
"""

import numpy as np
from scipy import special

from allocator.counts.moments import Moments
from allocator.metrics import kinds
from allocator.model.metric import Metric
from allocator.stats import skew
from allocator.stats.arrays import Floats
from allocator.stats.distributions import Distribution, Normal
from allocator.stats.pairs import Pairs


def of_means(metric: Metric, strata: Moments, posterior: Distribution, alpha: float) -> Floats:
    ends = posterior.ppf(_levels(alpha))
    if not isinstance(posterior, Normal):
        return ends
    return skew.mean_interval(ends, _skewed(metric, strata, posterior), -special.ndtri(alpha / 2))


def of_lifts(metric: Metric, strata: Moments, pairs: Pairs, alpha: float) -> Floats:
    """Widening never takes in zero, so the interval agrees with the probability of being better."""
    ends = pairs.lift_ppf(_levels(alpha))
    if not isinstance(pairs.posterior, Normal):
        return ends
    means, z = _skewed(metric, strata, pairs.posterior), -special.ndtri(alpha / 2)
    return skew.lift_interval(ends, means.at(pairs.baseline), means.at(pairs.variant), z, clear=True)


def _levels(alpha: float) -> Floats:
    return np.array([[alpha / 2], [1 - alpha / 2]])


def _skewed(metric: Metric, strata: Moments, posterior: Normal) -> skew.Mean:
    subjects, events = strata.outcome.n.sum(axis=0), strata.conversions.sum(axis=0)
    return kinds.estimator(metric).skewed(posterior.mean, posterior.sd, subjects, events)
