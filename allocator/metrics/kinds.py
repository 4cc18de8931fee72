"""Binds each kind of metric, as `model/metric.py` declares it, to its statistics.

The two are apart because workers and the Python client use the declarations, and must not load numpy.
`strata` are moments pooled by `Strata.pool`.
"""

from allocator.counts.moments import Moments
from allocator.metrics.conversion import ConversionEstimator
from allocator.metrics.count import CountEstimator
from allocator.metrics.estimator import Estimator
from allocator.metrics.lognormal import LogNormalEstimator
from allocator.metrics.quantile import QuantileEstimator
from allocator.metrics.ratio import RatioEstimator
from allocator.metrics.value import ValueEstimator
from allocator.model.metric import (
    Conversion,
    Count,
    Kind,
    LogNormalValue,
    Mean,
    Metric,
    Quantile,
    Ratio,
    Value,
)
from allocator.stats.arrays import Ints, concatenated
from allocator.stats.distributions import Distribution
from allocator.stats.sequential import Contrast

ESTIMATORS: dict[type[Kind], Estimator] = {
    Conversion: ConversionEstimator(),
    Count: CountEstimator(),
    Value: ValueEstimator(),
    LogNormalValue: LogNormalEstimator(),
    Ratio: RatioEstimator(),
    Mean: RatioEstimator(),  # of the events' values to their number
    Quantile: QuantileEstimator(),
}

MOST_CELLS = 100_000  # strata × pairs in one step: a contrast works on some twenty arrays of that size


def estimator(metric: Metric) -> Estimator:
    return ESTIMATORS[type(metric.kind)]


def contrast(metric: Metric, strata: Moments, baseline: Ints, variant: Ints) -> Contrast:
    """Each `variant` against its `baseline`, from cells [stratum, ..., variant] to [..., pair]."""
    step = max(1, MOST_CELLS // max(strata.conversions[..., 0].size * strata.bulk, 1))
    if len(variant) > step:
        steps = (slice(start, start + step) for start in range(0, len(variant), step))
        parts = [contrast(metric, strata, baseline[at], variant[at]) for at in steps]
        joined: Contrast = concatenated(parts, axis=-1)
        return joined
    return estimator(metric).adjusted_contrast(strata[..., baseline], strata[..., variant])


def posterior(metric: Metric, strata: Moments) -> Distribution:
    """Of each variant's mean, from cells [stratum, variant]."""
    return estimator(metric).posterior(strata, metric.prior)
