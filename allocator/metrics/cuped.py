"""CUPED: take out of each outcome the part that a pre-experiment covariate predicts."""

from dataclasses import replace

import numpy as np

from allocator.metrics import means
from allocator.model.moments import Floats, Moments, Pair, Sample, divide
from allocator.stats.arrays import quietly, rounding_error
from allocator.stats.sequential import Contrast

UNTRUSTED_EVENTS = 10


@quietly
def contrast(a: Moments, b: Moments, unadjusted: Contrast) -> Contrast:
    """The outcome becomes y − θ(x − the stratum's mean x), and stays y where x is missing.

    Neither θ nor the centre depends on which of the two variants a subject is in, so nothing is biased as
    long as the covariate, and whether it is known, were settled before assignment.
    """
    assert a.pair
    assert b.pair
    both = a.pair.join(b.pair)
    shared = means.Weighting.of(a.outcome, b.outcome).shared
    spread, noise = shared(both.x.spread), shared(both.x.n * rounding_error(both.x.mean, both.x.n) ** 2)
    usable = (spread > noise) & (shared(both.x.n) > 2)
    slope = np.where(usable, shared(both.cross) / spread, 0)
    events = a.conversions + b.conversions
    adjusted = means.of_samples(
        _adjust(a.outcome, a.pair, both.x.mean, slope),
        _adjust(b.outcome, b.pair, both.x.mean, slope),
        events,
    )
    # A covariate can predict a few events perfectly by chance, so hold back their share of the gain.
    trusted = np.maximum(1 - UNTRUSTED_EVENTS / shared(events), 0)
    variance = np.fmax(adjusted.variance, trusted * adjusted.variance + (1 - trusted) * unadjusted.variance)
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
