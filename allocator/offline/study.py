"""What a table comes to: the inputs of a status, and the rows that some tests need."""

from collections.abc import Callable
from dataclasses import dataclass, field

from allocator.model.classical import Source
from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.moments import Ints, Moments
from allocator.model.standing import Standing
from allocator.model.tally import Subjects

# Told what is starting, and the share of the work that is done.
Progress = Callable[[str, float], None]


def silent(step: str, done: float) -> None:
    pass


@dataclass(frozen=True)
class Study:
    experiment: Experiment
    counts: Counts
    standing: Standing
    source: Source
    subjects: Subjects | None = None  # a table of totals has none
    pairs: Ints | None = None  # each subject's pair, numbered from 0
    factor: str | None = None
    by_factor: dict[str, Moments] = field(default_factory=dict)  # by metric: cells [variant, level]
