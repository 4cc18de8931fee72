"""Counts worked out from the subjects' records, to hold the counters against."""

import numpy as np

from allocator.counts.tally import SubjectRows, tally
from allocator.store.to_counts import epoch_table, segment_axis


def from_records(run, epochs, records):
    def integers(values):
        return np.array(values, np.intp)

    def state(slot):
        return np.array([record.state.get(slot, np.nan) for record in records], np.float64)

    numbers, groups = integers([r.epoch for r in records]), integers([r.group for r in records])
    table, rows = epoch_table(run, epochs, numbers, groups)
    metrics = list(enumerate(run.experiment.metrics, 1))
    covariates = {metric.key: state(-number) for number, metric in metrics}
    subjects = SubjectRows(
        row=rows,
        variant=integers([record.variant for record in records]),
        totals={metric.key: state(number) for number, metric in metrics if metric.type != "ratio"},
        covariates={key: values for key, values in covariates.items() if not np.isnan(values).all()},
        segments=[
            segment_axis(run)[integers([record.segments[at] for record in records])]
            for at in range(len(run.experiment.segments))
        ],
        enrolled=np.array([record.enrolled for record in records]),
    )
    return tally(run.experiment, table, subjects, list(run.segment_codes()), run.since)
