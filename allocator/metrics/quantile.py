"""A quantile of the events' values: the least value that at least that share of the events do not exceed.

One subject's events are alike, so subjects are the units. The share of events at or below a value is a ratio
of two sums over subjects, with the variance that the delta method gives it. An interval for that share is
mapped back through the values' distribution (Deng, Knoblich and Lu, 2018).
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from allocator.counts.events import SHARE_TOLERANCE
from allocator.counts.moments import Moments, divide
from allocator.metrics import means
from allocator.metrics.estimator import Estimator
from allocator.metrics.ratio import leverage
from allocator.model.metric import Prior
from allocator.stats import skew
from allocator.stats.arrays import Bools, Floats, quietly, rounding_error
from allocator.stats.distributions import Normal
from allocator.stats.sequential import SKEW_SLACK, Contrast, Error

# The distribution is read this many standard errors to each side, which is about where a sequential
# interval ends. A slope from nearer by would be noisy, and among rounded values often zero.
REACH = 3
# One subject's events are taken to be all alike, with the weight of this many subjects in the tail.
# A judgement, checked by the rows with few subjects under "Means and quantiles" in docs/evidence.md.
ASSUMED_ALIKE = 2
# A z-score beyond every boundary. Past it the shares hold a test back less and less, since they cannot tell
# a large shift from a vast one and would widen its interval for nothing.
BEYOND_DOUBT = 6


class Shares(NamedTuple):
    """A variant's share of events at or below each knot, which lie along the first axis.

    The rest are sums over subjects, with a subject's number of events x and those at or below a knot y
    taken as shares of the variant's events.
    """

    knots: Floats
    below: Floats
    yy: Floats
    xy: Floats
    xx: Floats  # 1 / the effective number of subjects
    singly: Floats  # the same, if every event had a subject of its own

    @classmethod
    def of(cls, cells: Moments, weight: Floats) -> Self:
        """From cells [stratum, ...], each of whose subjects has that `weight`. NaN without an event."""
        assert cells.curve
        events, (below, yy, xy), knots = cells.outcome, cells.curve.sums, cells.curve.knots
        unit = weight / (weight * events.total).sum(axis=0)
        below = (below * unit).sum(axis=1)
        knots = knots.reshape(len(knots), *[1] * (below.ndim - knots.ndim), *knots.shape[1:])
        return cls(
            np.broadcast_to(knots, below.shape),
            below,
            (yy * unit**2).sum(axis=1),
            (xy * unit**2).sum(axis=1),
            ((events.spread + events.total * events.mean) * unit**2).sum(axis=0),
            (events.total * unit**2).sum(axis=0),
        )

    def quantile(self, share: Floats | float) -> Floats:
        share = np.minimum(share, 1) - SHARE_TOLERANCE
        low, high, part = _bracket(self.below, share, self.knots)
        # Across a step the answer is the value itself, to the last digit.
        return np.where(np.nextafter(low, np.inf) >= high, high + 0 * part, low + part * (high - low))

    def residuals(self, level: float) -> Floats:
        """Σ(y − level · x)² at each knot: the variance of the share there, if it is truly `level`."""
        return self.yy - 2 * level * self.xy + level**2 * self.xx

    def z_squared(self, value: Floats, level: float, variance: Floats) -> Floats:
        """How strongly the events speak against `value` being the quantile. `variance` is the share's.

        It is the lesser of two statistics. The binomial deviance holds with few events in the tail. The other
        is at most the number of subjects that make the gap, however many events they have.
        """
        short = _between(self.knots, np.nextafter(value, -np.inf), self.below) > level
        edge = np.where(short, np.nextafter(value, -np.inf), value)
        share = _between(self.knots, edge, self.below).clip(0, 1)
        share = np.where(short, share, np.minimum(share, level))  # ties may span the level
        deviance = 2 * (special.rel_entr(share, level) + special.rel_entr(1 - share, 1 - level))
        by_subjects = divide((share - level) ** 2, _between(self.knots, edge, self.residuals(level)))
        least: Floats = np.minimum(deviance * level * (1 - level) / variance, by_subjects)
        return least


def _bracket(rising: Floats, target: Floats | float, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The `values` at the knots around where `rising` reaches a target, and how far along that is."""
    after = (rising < target).sum(axis=0, keepdims=True).clip(1, len(rising) - 1)
    start, end, low, high = (
        np.take_along_axis(array, at, axis=0)[0] for array in (rising, values) for at in (after - 1, after)
    )
    return low, high, np.where(end == start, target > start, (target - start) / (end - start)).clip(0, 1)


def _between(rising: Floats, target: Floats | float, values: Floats) -> Floats:
    low, high, part = _bracket(rising, target, values)
    return low + part * (high - low)


def _share_variances(variants: list[Shares], level: float) -> list[Floats]:
    """Of each one's share at its quantile: the larger of its own, and what their common correlation gives.

    A variant's own is too small while few of its subjects have reached the tail.
    """
    binomial = level * (1 - level)
    own = [_between(one.below, level, one.residuals(level)) for one in variants]
    excess = sum(
        (seen / binomial - one.singly) / one.singly**2 for seen, one in zip(own, variants, strict=True)
    )
    pairs = sum((one.xx - one.singly) / one.singly**2 for one in variants)
    in_tail = min(level, 1 - level) * sum(1 / one.xx for one in variants)
    seen_alike = divide(np.asarray(excess), np.asarray(pairs)).clip(0, 1)
    alike = (in_tail * seen_alike + ASSUMED_ALIKE) / (in_tail + ASSUMED_ALIKE)
    return [
        np.maximum(seen, binomial * (one.singly + alike * (one.xx - one.singly))) * leverage(one.xx)
        for seen, one in zip(own, variants, strict=True)
    ]


class Estimate(NamedTuple):
    """A quantile, and its standard error toward lower and toward higher values."""

    value: Floats
    down: Floats
    up: Floats

    @classmethod
    def of(cls, shares: Shares, level: float, variance: Floats) -> Self:
        value, reach = shares.quantile(level), REACH * np.sqrt(variance)
        low, high = shares.quantile(level - reach), shares.quantile(level + reach)
        return cls(value, (value - low) / REACH, (high - value) / REACH)

    @property
    def variance(self) -> Floats:
        return ((self.down + self.up) / 2) ** 2

    @property
    def error(self) -> Error:
        """One whose interval has those two sides in full: rounded values leave no slack."""
        return Error(SKEW_SLACK**2 * self.down * self.up, SKEW_SLACK * (self.up - self.down) / REACH)


class QuantileEstimator(Estimator):
    """The outcome is a subject's number of events, and the values are in the `curve`."""

    @quietly
    def contrast(self, a: Moments, b: Moments) -> Contrast:
        """Both distributions are averaged over strata with the same weights, and then inverted."""
        level, weights = _level(a), means.Weighting.of(a.outcome, b.outcome)
        of_a, of_b = (Shares.of(one, divide(weights.each, one.outcome.n)) for one in (a, b))
        variance_a, variance_b = _share_variances([of_a, of_b], level)
        first, second = Estimate.of(of_a, level, variance_a), Estimate.of(of_b, level, variance_b)
        # A slope misleads where values are rounded or the tail is thin. So a difference is never surer than
        # the shares say: each variant's events must speak against the other's quantile.
        against = (
            of_a.z_squared(second.value, level, variance_a),
            of_b.z_squared(first.value, level, variance_b),
        )
        z_squared = np.fmax(1 / (1 / against[0] + 1 / against[1]), 1)
        z_squared *= np.maximum(z_squared / BEYOND_DOUBT**2, 1)
        scale = (np.abs(first.value) + np.abs(second.value)) / 2
        plain = np.maximum(first.variance + second.variance, (second.value - first.value) ** 2 / z_squared)
        # Ties show that two quantiles are equal only once there are enough events to bound them.
        flat = (plain == 0) & (REACH**2 * np.maximum(variance_a, variance_b) > min(level, 1 - level) ** 2)
        variance = np.where(flat, 0, np.maximum(plain, rounding_error(scale, 0) ** 2))
        errors = first.error, second.error
        return Contrast(first.value, second.value, weights.total, variance, plain, scale, errors=errors)

    @quietly
    def observed(self, cells: Moments) -> tuple[Floats, Floats]:
        level, shares = _level(cells), Shares.of(cells[None], np.ones(1))
        found = Estimate.of(shares, level, *_share_variances([shares], level))
        return found.value, found.variance * cells.outcome.n

    def running_means(self, cells: Moments) -> Floats:
        return self.observed(cells.map(lambda array: array.cumsum(axis=0)))[0]

    @quietly
    def posterior(self, strata: Moments, prior: Prior | None) -> Normal:
        """Normal, with each variant as far from the control as it is among subjects who came together."""
        whole = strata.merged()
        value, variance = self.observed(whole)
        every = np.arange(len(value))
        levelled = value[0] + self.contrast(strata[:, 0 * every], strata).difference
        value = np.nan_to_num(np.where(np.isnan(levelled), value, levelled))
        least = max(float(rounding_error(np.abs(value).max(), 0)), 1e-100)
        return Normal(value, np.fmax(np.sqrt(variance / whole.outcome.n), least))

    def has_posterior(self, strata: Moments, prior: Prior | None) -> Bools:
        """It takes an event beyond the quantile to say where that ends."""
        level, events = _level(strata), strata.outcome.total.sum(axis=0)
        enough: Bools = (events * min(level, 1 - level) >= 1) & (strata.conversions.sum(axis=0) > 1)
        return enough

    def units_per_subject(self, strata: Moments) -> float:
        """Quantiles do not add up over subjects, so there is no gain for each thousand."""
        return np.nan

    def skewed(self, mean: Floats, error: Floats, subjects: Floats, events: Floats) -> skew.Mean:
        return skew.Mean(mean, error, np.zeros_like(mean))


def _level(cells: Moments) -> float:
    assert cells.curve
    return cells.curve.level
