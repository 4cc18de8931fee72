"""One metric's data, variant by variant, in the forms that the tests take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from allocator.counts.tally import outcomes
from allocator.metrics import kinds
from allocator.model.metric import Metric
from allocator.model.status import VariantResult
from allocator.offline.study import Study
from allocator.stats.arrays import Floats, quietly
from allocator.stats.fixed import Rate
from allocator.stats.resampling import Resampler, Urn
from allocator.stats.skew import Mean

COCHRAN = 25  # Cochran's rule: a mean is near normal from this many subjects, times the squared skewness
# One variant's interval takes this many times more, since skew partly cancels only in a comparison. By
# Cochran's rule alone, one mean was covered in 93% of simulated runs.
ALONE = 4


@dataclass(frozen=True)
class Samples:
    study: Study
    metric: Metric
    seen: list[VariantResult]
    resampler: Resampler

    @property
    def direction(self) -> int:
        return self.metric.sign if self._sides == 1 else 0

    @property
    def tail(self) -> float:
        return self.study.experiment.analysis.alpha / self._sides

    @property
    def _sides(self) -> int:
        return 2 if self.metric.guardrail else self.study.experiment.analysis.sides

    @cached_property
    def sizes(self) -> Floats:
        return np.array([one.subjects for one in self.seen], dtype=np.float64)

    @cached_property
    def means(self) -> Floats:
        return np.array([one.mean for one in self.seen], dtype=np.float64)

    @cached_property
    def sds(self) -> Floats:
        return np.array([one.sd for one in self.seen], dtype=np.float64)

    @cached_property
    @quietly
    def variances(self) -> Floats:
        """Of the means."""
        return self.sds**2 / self.sizes

    @cached_property
    def rates(self) -> list[Rate] | None:
        if not self.metric.kind.is_rate:
            return None
        return [Rate(one.conversions, one.subjects) for one in self.seen]

    @cached_property
    def values(self) -> list[Floats] | None:
        """None unless the table has each subject's one outcome, and the metric covers them all."""
        subjects = self.study.subjects
        if subjects is None or not self.metric.kind.per_subject or self.sizes.sum() != len(subjects.variant):
            return None
        each = outcomes(self.metric, subjects.totals[self.metric.key])
        return [each[subjects.variant == at] for at in range(len(self.seen))]

    @quietly
    def skewness(self, variants: list[int]) -> float:
        """Of their values, each about its own variant's mean."""
        assert self.values
        deviations = np.concatenate([self.values[at] - self.means[at] for at in variants])
        return float(np.mean(deviations**3) / np.mean(deviations**2) ** 1.5)

    def near_normal(self, variants: list[int]) -> bool:
        """Whether their means are known to be. Without the values, it takes a rate to know."""
        if self.rates or not self.values:
            return bool(self.rates)
        enough = COCHRAN * (ALONE if len(variants) == 1 else 1)
        return not self.sizes[variants].min() < enough * self.skewness(variants) ** 2

    @cached_property
    def skewed(self) -> Mean:
        events = np.array([one.conversions for one in self.seen], dtype=np.float64)
        return kinds.estimator(self.metric).skewed(self.means, np.sqrt(self.variances), self.sizes, events)

    def paired(self, a: int, b: int) -> tuple[Floats, Floats]:
        """The values of the pairs that have both variants."""
        subjects, pairs = self.study.subjects, self.study.pairs
        assert subjects
        assert self.values
        assert pairs is not None
        table = np.full((2, pairs.max() + 1), np.nan)
        for row, at in zip(table, (a, b), strict=True):
            row[pairs[subjects.variant == at]] = self.values[at]
        first, second = table[:, ~np.isnan(table).any(axis=0)]
        return first, second

    @cached_property
    def resampled(self) -> list[Floats | None]:
        """Each variant's bootstrap means."""
        found: list[Floats | None] = [None] * len(self.seen)
        for at in () if self.study.one_of_many else np.flatnonzero(self.sizes > 1).tolist():
            if self.rates:
                found[at] = self.resampler.bootstrap(Urn.of_rate(*self.rates[at]), at)
            elif self.values:
                found[at] = self.resampler.bootstrap(Urn.of(self.values[at]), at)
        return found
