"""Stored counters, or subjects' records, to `Counts`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from allocator.model.counts import Counts, Epochs
from allocator.model.metric import Metric
from allocator.model.moments import Floats, Ints, Moments, Pair, Sample
from allocator.model.run import Epoch, Run
from allocator.model.tally import Subjects, tally
from allocator.store.layout import MISSED_GROUP, MISSED_REASONS, Record, Sum
from allocator.store.twofold import centred

Names = NDArray[np.uint8]


def _cells(names: Names) -> Ints:
    cells: Ints = names[:, :3].astype(np.intp) @ np.array([65536, 256, 1])
    return cells


def _segment_axis(run: Run) -> Ints:
    """From a segment's code to its index."""
    codes = list(run.segment_codes().values())
    axis = np.zeros(256, np.intp)
    axis[codes] = np.arange(len(codes))
    return axis


def _epoch_table(run: Run, epochs: Sequence[Epoch], numbers: Ints, groups: Ints) -> tuple[Epochs, Ints]:
    """A row for each epoch and group that occurs, and the row of each entry."""
    found, rows = np.unique(numbers * 256 + groups, return_inverse=True)
    numbers, groups = np.divmod(found if len(found) else np.array([run.epoch.number * 256]), 256)
    chosen = [epochs[number] for number in numbers.tolist()]
    weights = [
        e.group_weights.get(group, e.weights) for e, group in zip(chosen, groups.tolist(), strict=True)
    ]
    opened = np.array([epoch.opened for epoch in chosen])
    return Epochs(numbers, _segment_axis(run)[groups], np.array(weights), opened, opened.copy()), rows


def from_counters(run: Run, epochs: Sequence[Epoch], names: Names, sums: Floats) -> Counts:
    # A cell whose subjects were all erased keeps its counters, which may even be of a replaced definition.
    cells = _cells(names) << 16 | names[:, 3].astype(np.intp) << 8 | names[:, 4]
    counted = np.isin(cells, cells[(names[:, 5] == 0) & (sums[:, 0, 0] > 0)])
    names, sums = names[counted], sums[counted]
    segments, variants = list(run.segment_codes()), len(run.experiment.variants)
    numbers, variant = np.divmod(_cells(names), variants)
    table, rows = _epoch_table(run, epochs, numbers, names[:, 3].astype(np.intp))
    shape = (len(table.number), len(segments), variants)
    at = (rows * len(segments) + _segment_axis(run)[names[:, 4]]) * variants + variant

    def part(number: int, width: int) -> Floats:
        chosen = names[:, 5] == number
        dense = np.zeros((np.prod(shape), width, 2))
        dense[at[chosen]] = sums[chosen, :width]
        return np.moveaxis(dense.reshape(*shape, width, 2), -2, 0)

    subjects, latest = part(0, 2)
    latest = latest[..., 0].max(axis=(1, 2)) / 1000
    np.copyto(table.last_enrolment, latest, where=latest > 0)

    metrics = {}
    for number, metric in enumerate(run.experiment.metrics, 1):
        covered = (table.number >= run.since.get(metric.key, 0))[:, None, None, None]
        paired = metric.type == "ratio" or bool(sums[names[:, 5] == number, Sum.PAIR_N, 0].any())
        width = len(Sum) if paired or metric.model == "lognormal" else 3
        metrics[metric.key] = _moments(metric, subjects * covered, part(number, width), paired)
    return Counts.of_tables(table, subjects[..., 0], metrics, segments)


def _sample(n: Floats, total: Floats, squares: Floats) -> Sample:
    spread = np.maximum(centred(n, total, total, squares), 0)
    # What is left where everything was refunded or erased is rounding error.
    empty = (n[..., 0] == 0) | (np.abs(total[..., 0]) < 1e-18)
    return Sample(n[..., 0], np.where(empty, 0.0, total[..., 0]), spread)


def _moments(metric: Metric, n: Floats, sums: Floats, paired: bool) -> Moments:
    conversions = sums[Sum.CONVERSIONS, ..., 0]
    if metric.type == "conversion":
        outcome = Moments.of_rates(n[..., 0], conversions).outcome
    else:
        outcome = _sample(n, sums[Sum.Y], sums[Sum.YY])
    logs = pair = None
    if metric.model == "lognormal":
        logs = _sample(sums[Sum.LOG_N], sums[Sum.LOG], sums[Sum.LOG_LOG])
    if paired:
        # Every subject has a denominator, though those without events were never added.
        both, y = n if metric.type == "ratio" else sums[Sum.PAIR_N], sums[Sum.PAIR_Y]
        if metric.type == "ratio":
            y = sums[Sum.Y]
        x = _sample(both, sums[Sum.X], sums[Sum.XX])
        pair = Pair(x, y[..., 0], centred(both, sums[Sum.X], y, sums[Sum.XY]))
    return Moments(outcome, conversions, logs, pair)


def uncounted(run: Run, names: Names, sums: Floats) -> dict[str, dict[str, int]]:
    """For each metric, why events did not count."""
    missed = (names[:, 3] == MISSED_GROUP) & (_cells(names) == run.first_epoch)
    tallies = dict(
        zip(names[missed, 5].tolist(), sums[missed, : len(MISSED_REASONS), 0].tolist(), strict=True)
    )
    none = [0] * len(MISSED_REASONS)
    return {
        metric.key: dict(zip(MISSED_REASONS, map(int, tallies.get(number, none)), strict=True))
        for number, metric in enumerate(run.experiment.metrics, 1)
        if metric.type != "ratio"
    }


def from_records(run: Run, epochs: Sequence[Epoch], records: Sequence[Record]) -> Counts:
    """A recount, which must equal the counters."""

    def integers(values: list[int]) -> Ints:
        return np.array(values, np.intp)

    def state(slot: int) -> Floats:
        return np.array([record.state.get(slot, np.nan) for record in records], np.float64)

    numbers, groups = integers([r.epoch for r in records]), integers([r.group for r in records])
    table, rows = _epoch_table(run, epochs, numbers, groups)
    metrics = list(enumerate(run.experiment.metrics, 1))
    covariates = {metric.key: state(-number) for number, metric in metrics}
    subjects = Subjects(
        row=rows,
        variant=integers([record.variant for record in records]),
        totals={metric.key: state(number) for number, metric in metrics if metric.type != "ratio"},
        covariates={key: values for key, values in covariates.items() if not np.isnan(values).all()},
        segments=[
            _segment_axis(run)[integers([record.segments[at] for record in records])]
            for at in range(len(run.experiment.segments))
        ],
        enrolled=np.array([record.enrolled for record in records]),
    )
    return tally(run.experiment, table, subjects, list(run.segment_codes()), run.since)
