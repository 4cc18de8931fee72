import numpy as np

from allocator.counts.counts import Counts, Epochs
from allocator.counts.moments import Moments
from allocator.counts.trials import current_trials
from allocator.model.experiment import Experiment, Variant
from allocator.model.metric import Metric
from allocator.model.run import Epoch, Run
from allocator.store.codec import Cells

EXPERIMENT = Experiment(variants=[Variant(key) for key in "abcd"], metrics=[Metric("buy")])


def test_earlier_trials_are_set_aside_and_the_others_keep_all_their_subjects():
    subjects, times = np.full((2, 4), 100.0), np.arange(2.0)
    epochs = Epochs(np.array([0, 3]), np.zeros(2, np.intp), np.full((2, 4), 0.25), times, times)
    counts = Counts(epochs, subjects, {"buy": Moments.of_rates(subjects, subjects / 10)})

    current, aside = current_trials(EXPERIMENT, counts, {"b": [0, 3]})

    assert aside == {"b": 100}
    assert current.metrics["buy"].conversions.tolist() == [[10, 0, 10, 10], [10, 10, 10, 10]]
    assert np.allclose(current.epochs.weights, [[1 / 3, 0, 1 / 3, 1 / 3], [0.25] * 4])


def test_appended_variants_leave_the_earlier_cells_as_they_were():
    fields = {"format": 2, "key": "x", "id": "1", "salt": "", "buckets": 1, "created_at": 0, "traffic": 1}
    trials = {"b": [0, 1], "c": [2, 4], "d": [3]}
    cells = Cells(Run(**fields, experiment=EXPERIMENT, state="running", epoch=Epoch(4, 0, []), trials=trials))

    widths = [2, 2, 3, 4, 4]
    in_order = [(epoch, variant) for epoch, width in enumerate(widths) for variant in range(width)]
    assert [cells.split(cell) for cell in range(15)] == in_order
    assert [cell for epoch in range(5) for cell in cells.of_epoch(epoch)] == list(range(15))
