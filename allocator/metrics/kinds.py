"""The one place that asks what type a metric is. `strata` are moments pooled by `Strata.pool`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import conversion, count, cuped, lognormal, means, ratio, value
from allocator.metrics.drift import Levelled
from allocator.model.metric import Metric, Prior
from allocator.stats.arrays import Floats, Ints
from allocator.stats.distributions import Distribution
from allocator.stats.sequential import Contrast, Error
from allocator.stats.skew import Mean

MOST_CELLS = 100_000  # strata × pairs in one step: a contrast works on some twenty arrays of that size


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
    step = max(1, MOST_CELLS // max(strata.conversions[..., 0].size, 1))
    if len(variant) > step:
        steps = (slice(start, start + step) for start in range(0, len(variant), step))
        joined: Contrast = _joined([contrast(metric, strata, baseline[at], variant[at]) for at in steps])
        return joined
    a, b = strata[..., baseline], strata[..., variant]
    found = kind(metric).contrast(a, b)
    return cuped.contrast(a, b, found) if strata.pair and metric.type != "ratio" else found


def _joined(parts: list[Any]) -> Any:
    """Contrasts, or like parts of them, one after the other along the axis of the pairs."""
    match parts[0]:
        case Contrast():
            return Contrast(
                *(_joined([getattr(part, one.name) for part in parts]) for one in fields(Contrast))
            )
        case tuple():
            joined = [_joined(list(like)) for like in zip(*parts, strict=True)]
            return Error(*joined) if isinstance(parts[0], Error) else tuple(joined)
        case np.ndarray():
            return np.concatenate(parts, axis=-1)
    return parts[0]  # a constant, or None


def posterior(metric: Metric, strata: Moments) -> Distribution:
    """Of each variant's mean, from cells [stratum, variant]."""
    return kind(metric).posterior(strata, metric.prior)
