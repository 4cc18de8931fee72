"""The test of any one pair, as `compare=all` has it, without the cost of testing all the others."""

from dataclasses import dataclass, replace

import numpy as np

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.history import Chosen
from allocator.model.metric import Metric
from allocator.model.moments import Floats
from allocator.model.standing import Standing
from allocator.model.status import Comparison
from allocator.results.evidence import Cohort, Evidence
from allocator.results.metric import comparisons
from allocator.stats.arrays import Bools
from allocator.stats.sequential import Design


@dataclass(frozen=True)
class _Member(Cohort):
    """One pair, corrected for its family: those with the control, or else all pairs."""

    def design(self, subjects: Floats | float) -> Design:
        alone, variants = super().design(subjects), len(self.experiment.variants)
        family = variants * (variants - 1) // 2 if self.baseline[0] and self.variant[0] else variants - 1
        return replace(alone, comparisons=alone.comparisons * family)


def _member(one: Cohort) -> Cohort:
    return _Member(one.experiment, one.metric, one.pool, one.baseline, one.variant)


class _OnePair(Evidence):
    def cohort(self, metric: Metric, rows: Bools) -> Cohort:
        return _member(super().cohort(metric, rows))


def comparison(experiment: Experiment, counts: Counts, standing: Standing, chosen: Chosen) -> Comparison:
    pair = np.array([chosen.baseline]), np.array([chosen.variant])
    return comparisons(_OnePair(experiment, counts, standing, pair), chosen.metric)[0]
