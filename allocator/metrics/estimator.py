"""The statistics of a kind of metric. `strata` are cells [stratum, variant], pooled by `Strata.pool`."""

from abc import ABC, abstractmethod

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import cuped, means
from allocator.metrics.drift import Levelled, level, typical_event
from allocator.model.metric import Prior
from allocator.stats import skew
from allocator.stats.arrays import Bools, Floats
from allocator.stats.distributions import Distribution
from allocator.stats.sequential import Contrast


class Estimator(ABC):
    """A kind must give its posterior. The other methods suit any mean over subjects, unless overridden."""

    @abstractmethod
    def posterior(self, strata: Moments, prior: Prior | None) -> Distribution:
        """Of each variant's mean."""

    def has_posterior(self, strata: Moments, prior: Prior | None) -> Bools:
        """Whether the prior or the data say enough about each variant for its posterior to be shown."""
        return np.ones(strata.conversions.shape[1], dtype=bool)

    def contrast(self, a: Moments, b: Moments) -> Contrast:
        """`b` against the baseline `a`, from cells [stratum, ...]."""
        return means.contrast(a, b)

    def adjusted_contrast(self, a: Moments, b: Moments) -> Contrast:
        """The same with the covariate taken out, if there is one."""
        found = self.contrast(a, b)
        return cuped.contrast(a, b, found) if a.pair else found

    def observed(self, cells: Moments) -> tuple[Floats, Floats]:
        """Each cell's plain mean, and the variance of one subject."""
        return cells.outcome.total / cells.outcome.n, cells.outcome.variance

    def units(self, cells: Moments) -> Floats:
        """What each cell's total is divided by to give its mean."""
        return cells.outcome.n

    def running_means(self, cells: Moments) -> Floats:
        """The plain mean of each cell together with all before it along the first axis."""
        units = self.units(cells).cumsum(axis=0)
        return np.where(units > 0, cells.outcome.total.cumsum(axis=0) / units, np.nan)

    def units_per_subject(self, strata: Moments) -> float:
        return 1.0

    def levelled(self, strata: Moments) -> tuple[Levelled, Floats]:
        """Each variant's mean with drift taken out, and its sum of squares."""
        found = level(strata.outcome.n, strata.outcome.total, typical_event(strata))
        return found, strata.merged().outcome.spread

    def skewed(self, mean: Floats, error: Floats, subjects: Floats, events: Floats) -> skew.Mean:
        """The means with how skewed they may be, for widening an interval."""
        return skew.Mean.of_totals(mean, error, subjects, events)

    def room(self, baseline: Floats) -> Floats:
        """The share of `mde` that counts as a worthwhile lift from this baseline."""
        return np.ones_like(baseline)
