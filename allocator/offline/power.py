"""The chance that a test finds an effect: read once at the end, or at every look on the way."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from allocator.counts.moments import Moments, Sample
from allocator.metrics import conversion, means
from allocator.stats.arrays import Floats
from allocator.stats.sequential import Design

STEP = 0.06
SCORES = np.arange(-6, 6, STEP)


@dataclass(frozen=True)
class PlannedComparison:
    """The control against the variant with the smallest share, which is the hardest comparison."""

    baseline: float
    target: float
    sd: float | None
    shares: list[float]
    sides: int

    @property
    def effect_size(self) -> float:
        """Cohen's h for rates, and his d for means."""
        if self.sd:
            return abs(self.target - self.baseline) / self.sd
        return 2 * abs(math.asin(math.sqrt(self.target)) - math.asin(math.sqrt(self.baseline)))

    @property
    def pair(self) -> tuple[float, float]:
        return self.shares[0], min(self.shares[1:])

    def fixed_power(self, total: float, alpha: float, effect_size: float) -> float:
        """Of the z-test on arcsine rates, or of Student's t-test, with Bonferroni's correction."""
        a, b = (share * total for share in self.pair)
        shift, tail = effect_size * math.sqrt(a * b / (a + b)), alpha / (len(self.shares) - 1) / self.sides
        shifts = np.array([shift, -shift][: self.sides])
        # scipy's noncentral t has no answer far out in a tail, where the normal's 0 or 1 is right.
        power = special.ndtr(shifts + special.ndtri(tail))
        if self.sd and (freedom := max(a + b - 2, 1)) < 1e7:
            exact = stats.nct.sf(stats.t.isf(tail, freedom), freedom, shifts)
            power = np.where(np.isnan(exact), power, exact)
        return min(float(power.sum()), 1.0)

    def found_by(self, design: Design, totals: Floats) -> Floats:
        """The chance that the server's test has been significant by each look. Looks grow by one ratio.

        The estimate's standardised error is then a Gaussian autoregression. Its density is carried from
        look to look on a grid, and loses what lies beyond the boundary (Armitage's recursion).
        """
        (a, variance_a), (b, variance_b) = (
            self._expected(mean, share * totals)
            for mean, share in zip((self.baseline, self.target), self.pair, strict=True)
        )
        contrast = (means if self.sd else conversion).contrast(a, b)
        margin = design.half_width(contrast.variance, contrast.scale) - abs(self.target - self.baseline)
        boundary = np.nan_to_num(margin / np.sqrt(variance_a + variance_b), nan=np.inf)
        inside = np.clip((boundary[:, None] - SCORES) / STEP + 0.5, 0, 1)

        kept = totals[0] / totals[1]
        move = np.exp(-((SCORES - math.sqrt(kept) * SCORES[:, None]) ** 2) / (2 * (1 - kept)))
        move /= move.sum(axis=1, keepdims=True)
        mass, undecided = special.softmax(-(SCORES**2) / 2), []
        for survives in inside:
            mass = mass @ move * survives
            undecided.append(mass.sum())
        return np.asarray(1 - np.array(undecided))

    def _expected(self, mean: float, n: Floats) -> tuple[Moments, Floats]:
        """One stratum that came out just as expected, and the true variance of its mean."""
        cells = n[None]
        if self.sd is None:
            return Moments.of_rates(cells, cells * mean), mean * (1 - mean) / n
        return Moments(
            Sample(cells, cells * mean, np.maximum(cells - 1, 0) * self.sd**2), cells
        ), self.sd**2 / n
