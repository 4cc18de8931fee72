"""The posterior of one variant against another: who is higher, by how much, and the lift's distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from allocator.stats.arrays import Bools, Floats, Ints, quietly
from allocator.stats.distributions import Distribution, Normal

# The trapezoid rule on normal scores converges geometrically for a smooth integrand.
# These are half a standard deviation apart, and leave out a probability of 4e-8.
SCORES = np.linspace(-5.5, 5.5, 23)
WEIGHTS = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()


@dataclass(frozen=True)
class Pairs:
    """Each `variant` against the `baseline` at the same position. Pairs lie along the last axis.

    An expectation runs over the quantiles of the narrower of the two, and takes the other in closed form.
    """

    posterior: Distribution
    baseline: Ints
    variant: Ints

    @cached_property
    def _quantiles(self) -> Floats:
        """[variant, score]"""
        return self.posterior.ppf(special.ndtr(SCORES)[:, None]).T

    def _choose(self, over_variant: Bools) -> tuple[Floats, Distribution]:
        narrow = np.where(over_variant, self.variant, self.baseline)
        return self._quantiles[narrow], self.posterior[(self.variant + self.baseline - narrow)[..., None]]

    @quietly
    def lift_cdf(self, lift: Floats) -> Floats:
        """P(variant ≤ (1 + lift) · baseline)."""
        return self._ratio_cdf(1 + lift)

    def _ratio_cdf(self, ratio: Floats) -> Floats:
        sd = self.posterior.sd
        # Between like widths, scale down: scaled up, a rate would cross 1, and the integrand have a kink.
        over_variant = sd[self.variant] < ratio * sd[self.baseline] * np.where(ratio > 1, 2, 0.5)
        points, other = self._choose(over_variant)
        below: Floats = other.cdf(points * np.where(over_variant, 1 / ratio, ratio)[..., None]) @ WEIGHTS
        return np.where(over_variant, 1 - below, below).clip(0, 1)

    @quietly
    def lift_ppf(self, q: Floats) -> Floats:
        """NaN where the baseline may well be zero or less."""
        score = special.ndtri(q)
        if isinstance(self.posterior, Normal):
            return self._fieller(score) - 1
        logs = np.log(np.maximum(self._quantiles, 1e-300))
        centre = logs @ WEIGHTS
        variance = (logs - centre[:, None]) ** 2 @ WEIGHTS
        middle = centre[self.variant] - centre[self.baseline]
        width = np.sqrt(variance[self.variant] + variance[self.baseline])

        def miss(at: Floats) -> Floats:
            ratio = np.exp(middle + width * at)
            return special.ndtri(np.clip(self._ratio_cdf(ratio), 1e-12, 1 - 1e-12)) - score

        # The secant method, on scales that make the distribution function nearly a straight line.
        at, slope = score + np.zeros_like(width), np.ones(())
        error = miss(at)
        for _ in range(12):
            step = -error / slope
            at = at + step
            if not (np.abs(error) > 1e-3).any():
                break
            error, before = miss(at), error
            slope = np.where(np.abs(step) > 1e-9, np.clip((error - before) / step, 0.2, 20), slope)
        lift: Floats = np.expm1(middle + width * at)
        return lift

    def _fieller(self, score: Floats) -> Floats:
        """The ratio r at which r · baseline − variant is `score` standard deviations above zero."""
        a, b = self.posterior[self.baseline], self.posterior[self.variant]
        room = a.mean**2 - (score * a.sd) ** 2
        reach = score * np.sqrt((b.mean * a.sd) ** 2 + b.sd**2 * room)
        return np.where((a.mean > 0) & (room > 0), (a.mean * b.mean + reach) / room, np.nan)

    def probability_better(self, sign: int = 1) -> Floats:
        lower = self.lift_cdf(np.zeros(len(self.variant)))
        return 1 - lower if sign > 0 else lower

    @quietly
    def risk(self, sign: int = 1) -> Floats:
        """What choosing the variant is expected to lose, counting the cases where it is better as zero."""
        mean, sd = self.posterior.mean, self.posterior.sd
        over_variant = sd[self.variant] < sd[self.baseline]
        points, other = self._choose(over_variant)
        excess = other.shortfall(points) @ WEIGHTS  # of the narrower over the wider
        gain = sign * (mean[self.variant] - mean[self.baseline])
        risk: Floats = np.maximum(np.where(over_variant == (sign > 0), excess - gain, excess), 0)
        return risk
