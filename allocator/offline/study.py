"""A table once it has been read: the inputs of a status, and the rows that some tests need."""

from collections.abc import Callable
from dataclasses import dataclass, field

from allocator.counts.counts import Counts
from allocator.counts.moments import Moments
from allocator.counts.tally import SubjectRows
from allocator.model.experiment import Experiment
from allocator.model.fixed_horizon import Source
from allocator.model.run_state import RunState
from allocator.stats.arrays import Ints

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
    by_factor: dict[str, Moments] = field(default_factory=dict)  # by metric: cells [variant, level]
