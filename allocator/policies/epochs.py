"""When to close an epoch. Few epochs keep the counters small, and tiny ones would cost the test its power."""

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.fields import seconds

FEWEST_SUBJECTS = 100
GROWTH = 0.1
LONGEST = 86_400
EPOCHS_A_HALF_LIFE = 4


def epoch_due(experiment: Experiment, counts: Counts, epoch: int, opened: float, now: float) -> bool:
    by_row = counts.subjects[:, 0].sum(axis=1)
    new = float(by_row[counts.epochs.number == epoch].sum())
    age, half_life = now - opened, experiment.policy.half_life
    if new < FEWEST_SUBJECTS:
        return new > 0 and age >= LONGEST
    longest = min(LONGEST, seconds(half_life) / EPOCHS_A_HALF_LIFE) if half_life else LONGEST
    return age >= longest or new >= GROWTH * (float(by_row.sum()) - new)
