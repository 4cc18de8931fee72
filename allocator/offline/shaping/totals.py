"""A table whose every row sums up many subjects."""

import numpy as np

from allocator.counts.moments import Moments, Sample
from allocator.model.errors import Invalid
from allocator.offline.files.numbers import numbers
from allocator.offline.files.table import Table
from allocator.offline.shaping.table_spec import TableSpec
from allocator.stats.arrays import Floats


def moments_by_row(table: Table, spec: TableSpec) -> dict[str, Moments]:
    """By metric, one cell a row."""

    def read(column: str, *, whole: bool = False) -> Floats:
        values = numbers(table, column, spec.decimal, whole=whole)
        if spec.empty != "zero":
            table.require(np.isnan(values), column, "is not a number; give --empty zero if it means 0")
        if whole:
            table.require((values < 0) | (values % 1 > 0), column, "is not a number of subjects")
        return np.nan_to_num(values)

    assert spec.trials
    trials = read(spec.trials, whole=True)
    if not trials.any():
        raise Invalid(f"column {spec.trials!r} adds up to no subjects")
    cells = {}
    for one in spec.metrics:
        metric = one.metric
        if metric.kind.has_parts or metric.cap or metric.kind.keeps_logs or one.covariate:
            raise Invalid(
                "a ratio, cap, log-normal model or covariate needs a row for each subject, not --trials"
            )
        if metric.kind.once:
            conversions = read(one.source, whole=True)
            table.require(conversions > trials, one.source, f"is more than the row's {spec.trials!r}")
            cells[metric.key] = Moments.of_rates(trials, conversions)
            continue
        if not one.sd:
            raise Invalid(
                f"a total does not show the spread; give --metric {metric.key}:{metric.type},sd=COLUMN"
            )
        total, sd = read(one.source), read(one.sd)
        table.require(sd < 0, one.sd, "is not a standard deviation")
        table.require((trials == 0) & (total != 0), one.source, "is the total of no subjects")
        cells[metric.key] = Moments(Sample(trials, total, sd**2 * np.maximum(trials - 1, 0)), trials)
    return cells
