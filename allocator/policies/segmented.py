"""What a bandit with `policy.by` believes in each segment."""

import numpy as np

from allocator.counts.moments import Moments, divide
from allocator.metrics.drift import typical_event
from allocator.metrics.kinds import estimator
from allocator.metrics.means import LEAST_SCALE
from allocator.metrics.ranking import ranking
from allocator.metrics.value import TINY
from allocator.model.metric import Metric
from allocator.policies.rules import Belief
from allocator.stats.arrays import Bools, Ints
from allocator.stats.shrinkage import share


def beliefs_by_group(metric: Metric, strata: Moments, group: Ints, late: Bools) -> dict[int, Belief]:
    """From cells [stratum, variant] and each stratum's group. Empty while there is nothing to learn from.

    Each group's means are taken relative to its own level, so that a segment which merely converts more
    is not mistaken for one with another favourite.
    """
    groups = np.unique(group[strata.outcome.n.any(axis=1)])
    fits = [estimator(metric).levelled(strata[group == one]) for one in groups]
    total = np.array([found.total for found, _ in fits])
    exposure = np.array([found.exposure for found, _ in fits])
    spread = np.array([spread for _, spread in fits])
    if len(groups) < 2 or not (total.any() and exposure.any()):
        return {}

    # A group's level and variance start from everyone's, with the weight of one event.
    size, mean = exposure.sum(axis=1, keepdims=True), divide(total, exposure)
    events = max(strata.conversions.sum(), 1)
    centre = divide(total.sum(axis=1, keepdims=True), size)
    squares = (spread + exposure * (mean - centre) ** 2).sum(axis=1, keepdims=True)
    steadied = size + size.sum() / events
    variance = (squares + squares.sum() / events) / steadied
    level = (np.abs(total).sum(axis=1, keepdims=True) + typical_event(strata)) / steadied
    scale = np.maximum(level, LEAST_SCALE * np.sqrt(variance * min(events / size.sum(), 1)) + TINY)

    precision = exposure / np.maximum(variance / scale**2, 1e-12)
    plausibility, posterior = share(metric.sign * (mean - centre) / scale, precision)
    return {
        int(one): Belief(
            plausibility
            @ [
                ranking(posterior[case, at], strata[group == one], late).probability_best
                for case in range(len(plausibility))
            ],
            plausibility @ posterior.mean[:, at],
        )
        for at, one in enumerate(groups)
    }
