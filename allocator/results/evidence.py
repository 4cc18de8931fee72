"""One metric's evidence, worked out only as far as it is asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from allocator.metrics import kinds
from allocator.metrics.strata import Strata, stratify
from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.moments import Floats, Ints, Moments
from allocator.model.standing import Standing
from allocator.stats.arrays import Bools
from allocator.stats.distributions import Distribution
from allocator.stats.sequential import PLAN_OVERRUN, Contrast, Design, Reading

# Guardrails are often rare events. Tuned to a small `mde`, a test would overlook them trebling.
GROSS_HARM = 0.5


@dataclass(frozen=True)
class Cohort:
    """One metric over some of the subjects, with each `variant` tested against its `baseline`."""

    experiment: Experiment
    metric: Metric
    strata: Moments  # [stratum, variant]
    baseline: Ints
    variant: Ints

    @cached_property
    def subjects(self) -> float:
        return float(self.strata.outcome.n.sum())

    @cached_property
    def contrast(self) -> Contrast:
        return kinds.contrast(self.metric, self.strata, self.baseline, self.variant)

    @cached_property
    def reading(self) -> Reading:
        return self.design(self.subjects).read(self.contrast)

    @cached_property
    def posterior(self) -> Distribution:
        return kinds.posterior(self.metric, self.strata)

    def design(self, subjects: Floats | float) -> Design:
        analysis, comparisons = self.experiment.analysis, len(self.variant)
        if self.metric.guardrail:
            # Harm must show early and on the side that nobody hopes for, so no plan and both sides.
            guardrails = sum(metric.guardrail for metric in self.experiment.metrics)
            return Design(analysis.alpha, GROSS_HARM, comparisons * guardrails)
        direction = self.metric.sign if analysis.sides == 1 else 0
        progress = subjects / analysis.planned_subjects if analysis.planned_subjects else None
        return Design(analysis.alpha, analysis.mde, comparisons, direction, progress)

    @property
    def better(self) -> Bools:
        return self.reading.significant & (self.metric.sign * self.contrast.difference > 0)

    @property
    def worse(self) -> Bools:
        return self.reading.significant & (self.metric.sign * self.contrast.difference < 0)

    @property
    def behind(self) -> Bools:
        """Worse by its interval, which also shows under a one-sided test."""
        return np.asarray((self.metric.sign * self.reading.difference_interval < 0).all(axis=0))


@dataclass(frozen=True)
class Evidence:
    """Gives the cohorts of each metric. Unless told otherwise, they test each variant against the control."""

    experiment: Experiment
    counts: Counts
    standing: Standing
    pairs: tuple[Ints, Ints] | None = None  # baselines, variants

    @cached_property
    def strata(self) -> Strata:
        return stratify(self.counts.epochs)

    @cached_property
    def _cohorts(self) -> dict[tuple[str, bytes], Cohort]:
        return {}

    def open(self, metric: Metric) -> Cohort:
        """Every subject, whether or not its window has closed."""
        return self._cohort(metric, np.ones(len(self.counts.subjects), dtype=bool))

    def matured(self, metric: Metric) -> Cohort:
        """The epochs in which every window closed, both before now and before the stop."""
        return self._cohort(metric, self._matured_rows(metric))

    def looks(self, *, matured: bool) -> list[Cohort]:
        """The cohorts of the primary metric that may decide, the latest last. None of them is empty.

        What a planned boundary showed just before it ended still counts once more subjects have come.
        """
        metric, planned = self.experiment.metrics[0], self.experiment.analysis.planned_subjects
        by_row = self.counts.subjects.sum(axis=1)
        rows = self._matured_rows(metric) if matured else np.ones(len(by_row), dtype=bool)
        cohorts = [self._cohort(metric, rows)]
        if planned and cohorts[0].subjects > PLAN_OVERRUN * planned:
            cohorts.insert(0, self._cohort(metric, rows & (by_row.cumsum() <= PLAN_OVERRUN * planned)))
        return [cohort for cohort in cohorts if cohort.subjects]

    def _matured_rows(self, metric: Metric) -> Bools:
        now, stopped_at = self.standing.now, self.standing.stopped_at
        horizon = now if stopped_at is None else min(now, stopped_at)
        return self.counts.epochs.last_enrolment + self.experiment.window(metric) < horizon

    def _cohort(self, metric: Metric, rows: Bools) -> Cohort:
        key = metric.key, rows.tobytes()
        if key not in self._cohorts:
            others = np.arange(1, len(self.experiment.variants))
            share = None if rows.all() else rows.astype(np.float64)
            strata = self.strata.pool(self.counts.metrics[metric.key], share)
            self._cohorts[key] = Cohort(
                self.experiment, metric, strata, *(self.pairs or (0 * others, others))
            )
        return self._cohorts[key]
