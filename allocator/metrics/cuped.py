"""CUPED: take out of each outcome the part that a pre-experiment covariate predicts."""

from dataclasses import replace

import numpy as np

from allocator.counts.moments import Moments, Pair, Sample, divide
from allocator.metrics import means
from allocator.stats.arrays import Floats, quietly, rounding_error
from allocator.stats.sequential import Contrast

# Of n events, this many earn no reduction in variance: none at 10, and 90% of it at 100. A round number,
# checked by "CUPED on a rate" in docs/evidence.md.
UNTRUSTED_EVENTS = 10
# Between these gaps in the covariate, in standard errors, the variance is widened until the adjustment is
# worth no more than the lesser of them. A covariate that the variant has moved would otherwise decide a test
# before its imbalance is proven.
# A judgement, checked by "A covariate that the variant moves" in docs/evidence.md.
SUSPECT_GAP, DISTRUSTED_GAP = 2, 3


@quietly
def contrast(a: Moments, b: Moments, unadjusted: Contrast) -> Contrast:
    """The outcome becomes y − θ(x − the stratum's mean x), and stays y where x is missing.

    Neither θ nor the centre depends on which of the two variants a subject is in, so nothing is biased as
    long as the covariate, and whether it is known, were settled before assignment.
    """
    assert a.pair
    assert b.pair
    both = a.pair.join(b.pair)
    weights = means.Weighting.of(a.outcome, b.outcome)
    shared = weights.shared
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
    trusted = np.maximum(1 - UNTRUSTED_EVENTS / shared(events) - _dominance(weights, a, b, unadjusted), 0)
    # Whatever made the unadjusted variance cautious still holds for the part that is left.
    left = adjusted.plain_variance / unadjusted.plain_variance
    variance = np.fmax(adjusted.variance, left * unadjusted.variance)
    variance = np.fmax(variance, trusted * variance + (1 - trusted) * unadjusted.variance)
    moved = adjusted.difference - unadjusted.difference
    x_variance = divide(both.x.spread, np.maximum(a.outcome.n + b.outcome.n - 1, 0))
    gap = np.abs(moved) / np.sqrt(slope**2 * weights.average(x_variance) / weights.total)
    distrust = np.nan_to_num((gap - SUSPECT_GAP) / (DISTRUSTED_GAP - SUSPECT_GAP)).clip(0, 1)
    variance += distrust * (moved / SUSPECT_GAP) ** 2
    return replace(
        adjusted,
        variance=np.where(usable, variance, unadjusted.variance),
        scale=unadjusted.scale,
        variance_removed=np.where(usable, 1 - left, np.nan),
    )


def _dominance(weights: means.Weighting, a: Moments, b: Moments, unadjusted: Contrast) -> Floats:
    """Near 1 where one subject holds most of the total, and otherwise near 0.

    Its own covariate would explain that subject away and spread its outcome over both means, so that any
    difference looked like a lift of nothing. The signs are a mean no larger than its error, and a variance
    that only one variant has.
    """
    both = a.outcome.join(b.outcome)
    of_a, of_b = (
        weights.own_variance(one.outcome, both) / weights.variance(one.outcome, 1) for one in (a, b)
    )
    unsure = unadjusted.plain_variance / (unadjusted.baseline + unadjusted.variant) ** 2
    return np.fmin(unsure, 1) * divide(of_a - of_b, of_a + of_b) ** 2


def _adjust(y: Sample, pair: Pair, centre: Floats, slope: Floats) -> Sample:
    """The sample y − slope · z, where z is x − centre, or 0 without an x."""
    offset = pair.x.mean - centre
    z_total = pair.x.n * offset
    z_spread = pair.x.spread + z_total * offset * (1 - divide(pair.x.n, y.n))
    cross = pair.cross + z_total * (divide(pair.y_total, pair.x.n) - y.mean)
    return y.minus(slope, Sample(y.n, z_total, z_spread), cross)
