"""The one place that asks what type a metric is. `strata` are moments pooled by `Strata.pool`."""

from collections.abc import Callable
from typing import NamedTuple

from allocator.metrics import conversion, count, cuped, lognormal, means, ratio, value
from allocator.metrics.drift import Levelled
from allocator.model.metric import Metric, Prior
from allocator.model.moments import Floats, Ints, Moments
from allocator.stats.distributions import Distribution
from allocator.stats.sequential import Contrast
from allocator.stats.skew import Mean


class Kind(NamedTuple):
    contrast: Callable[[Moments, Moments], Contrast]
    posterior: Callable[[Moments, Prior | None], Distribution]
    levelled: Callable[[Moments], tuple[Levelled, Floats]] = value.levelled
    # From means, their errors, subjects and events.
    skewed: Callable[[Floats, Floats, Floats, Floats], Mean] = Mean.of_totals


KINDS = {
    "conversion": Kind(conversion.contrast, conversion.posterior),
    "count": Kind(means.contrast, count.posterior),
    "value": Kind(means.contrast, value.posterior),
    "lognormal": Kind(means.contrast, lognormal.posterior),
    "ratio": Kind(ratio.contrast, ratio.posterior, ratio.levelled, Mean.of_ratio),
}


def kind(metric: Metric) -> Kind:
    return KINDS["lognormal" if metric.model == "lognormal" else metric.type]


def contrast(metric: Metric, strata: Moments, baseline: Ints, variant: Ints) -> Contrast:
    """Each `variant` against its `baseline`, from cells [stratum, ..., variant] to [..., pair]."""
    a, b = strata[..., baseline], strata[..., variant]
    found = kind(metric).contrast(a, b)
    return cuped.contrast(a, b, found) if strata.pair and metric.type != "ratio" else found


def posterior(metric: Metric, strata: Moments) -> Distribution:
    """Of each variant's mean, from cells [stratum, variant]."""
    return kind(metric).posterior(strata, metric.prior)
