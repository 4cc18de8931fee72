"""CUPED: take out of each outcome the part that a pre-experiment covariate predicts."""

from dataclasses import replace

import numpy as np

from allocator.metrics import means
from allocator.model.moments import Floats, Moments, Pair, Sample, divide
from allocator.stats.arrays import quietly, rounding_error
from allocator.stats.sequential import Contrast


@quietly
def contrast(a: Moments, b: Moments, unadjusted: Contrast) -> Contrast:
    """The outcome becomes y − θ(x − the stratum's mean x), and stays y where x is missing.

    Neither θ nor the centre depends on which of the two variants a subject is in, so nothing is biased as
    long as the covariate, and whether it is known, were settled before assignment.
    """
    assert a.pair
    assert b.pair
    both = a.pair.join(b.pair)
    shared = (a.outcome.n > 0) & (b.outcome.n > 0)
    n, spread = (both.x.n * shared).sum(axis=0), (both.x.spread * shared).sum(axis=0)
    varies = spread > (both.x.n * rounding_error(both.x.mean, both.x.n) ** 2 * shared).sum(axis=0)
    usable = varies & (n > 2)
    slope = np.where(usable, (both.cross * shared).sum(axis=0) / spread, 0)
    adjusted = means.of_samples(
        _adjust(a.outcome, a.pair, both.x.mean, slope),
        _adjust(b.outcome, b.pair, both.x.mean, slope),
        a.conversions + b.conversions,
    )
    # A covariate that predicts perfectly leaves only the rounding errors of the subtraction.
    variance = np.maximum(adjusted.variance, 1e-12 * unadjusted.variance)
    return replace(
        adjusted,
        variance=np.where(usable, variance, unadjusted.variance),
        scale=unadjusted.scale,
        variance_removed=np.where(usable, 1 - adjusted.plain_variance / unadjusted.plain_variance, np.nan),
    )


def _adjust(y: Sample, pair: Pair, centre: Floats, slope: Floats) -> Sample:
    """The sample y − slope · z, where z is x − centre, or 0 without an x."""
    offset = pair.x.mean - centre
    z_total = pair.x.n * offset
    z_spread = pair.x.spread + z_total * offset * (1 - divide(pair.x.n, y.n))
    cross = pair.cross + z_total * (divide(pair.y_total, pair.x.n) - y.mean)
    return y.minus(slope, Sample(y.n, z_total, z_spread), cross)
