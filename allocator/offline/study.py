"""A table once it has been read: the inputs of a status, and the rows that some tests need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from allocator.counts.counts import Counts, stratify
from allocator.counts.moments import Moments
from allocator.counts.tally import SubjectRows
from allocator.model.experiment import Experiment
from allocator.model.fixed_horizon import Source
from allocator.model.run_state import RunState
from allocator.stats.arrays import Ints

if TYPE_CHECKING:
    from allocator.offline.modelling.variables import Variables

# Called with the step that is starting, and the share of the work that is done.
OnProgress = Callable[[str, float], None]


def silent(step: str, done: float) -> None:
    pass


@dataclass(frozen=True)
class Study:
    experiment: Experiment
    counts: Counts
    run_state: RunState
    source: Source
    subjects: SubjectRows | None = None  # a table of totals has none
    pairs: Ints | None = None  # each subject's pair, numbered from 0
    factor: str | None = None
    # One of the analyses of --each. Resamples are too few for its small alpha, so it has no bootstrap.
    one_of_many: bool = False
    by_factor: dict[str, Moments] = field(default_factory=dict)  # by metric: cells [variant, level]
    segment_metric: str | None = None
    variables: "Variables | None" = None  # the columns of the models, if any was asked for

    @property
    def had_one_split(self) -> bool:
        """Whether all subjects met the same weights, so that they may be pooled."""
        filled = np.flatnonzero(self.counts.subjects.sum(axis=1))
        return (
            not self.experiment.policy.is_bandit
            and len(set(stratify(self.counts.epochs).labels[filled])) == 1
        )
