"""When to close an epoch. Few epochs keep the counters small, and tiny ones would cost the test its power."""

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.fields import seconds
from allocator.stats.sequential import PLAN_OVERRUN

FEWEST_SUBJECTS = 100
GROWTH = 0.1
PLANNED_SHARE = 0.01
LONGEST = 86_400
EPOCHS_A_HALF_LIFE = 4


def epoch_due(experiment: Experiment, counts: Counts, epoch: int, opened: float, now: float) -> bool:
    by_row = counts.subjects.sum(axis=1)
    new, age = float(by_row[counts.epochs.number == epoch].sum()), now - opened
    if new >= epoch_size(experiment, float(by_row.sum()) - new):
        return True
    return new > 0 and age >= (longest_epoch(experiment) if new >= FEWEST_SUBJECTS else LONGEST)


def epoch_size(experiment: Experiment, before: float) -> float:
    """The subjects that fill an epoch, after so many in earlier ones."""
    size, planned = max(FEWEST_SUBJECTS, GROWTH * before), experiment.analysis.planned_subjects
    if planned and before < PLAN_OVERRUN * planned:
        # Verdicts are read as epochs mature, and a planned boundary is easiest to cross just before it ends.
        # A fixed split is one stratum however small its epochs are.
        return min(size, max(PLANNED_SHARE * planned, 1))
    return size


def longest_epoch(experiment: Experiment) -> float:
    half_life = experiment.policy.half_life
    return min(LONGEST, seconds(half_life) / EPOCHS_A_HALF_LIFE) if half_life else LONGEST
