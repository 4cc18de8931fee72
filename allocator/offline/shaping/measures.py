"""A metric's figures, from a column of its own, from a log of events, or from a table of totals."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from allocator.counts.moments import Moments, Sample
from allocator.counts.rules import REFUND_TOLERANCE
from allocator.model.errors import Invalid
from allocator.model.fields import seconds
from allocator.model.metric import Metric
from allocator.offline.files.numbers import numbers
from allocator.offline.files.table import Labels, Table, listed
from allocator.offline.shaping.enrolment import Enrolments
from allocator.offline.shaping.event_ids import EventIds, event_ids, repeats
from allocator.offline.shaping.refunds import take_back
from allocator.offline.shaping.table_spec import TableSpec, WantedMetric
from allocator.stats.arrays import Bools, Floats

UNCLEAR = "may mean zero or unknown; give --empty zero, or --empty drop to leave such subjects out"


class Measure(NamedTuple):
    metric: Metric
    totals: Floats  # NaN without an event
    uncounted: dict[str, int]


class Measurer:
    """Adds up each subject's net total of a metric."""

    def __init__(self, table: Table, spec: TableSpec, enrolment: Enrolments) -> None:
        self.table, self.spec, self.enrolment = table, spec, enrolment
        self.notes: list[str] = []
        self.dropped: Bools = np.zeros(len(enrolment.first), dtype=bool)

    def measure(self, wanted: WantedMetric) -> Measure:
        read = self._from_log if self.spec.event else self._from_column
        metric, amounts, happened = read(wanted)
        missed = self.enrolment.missed(seconds(metric.window) if wanted.windowed else None)
        refunds = np.zeros(self.table.rows, dtype=bool)
        if self.spec.event and metric.kind.adds_values:
            refunds = happened & (amounts < 0) & ~missed["not_enrolled"]
        if self.spec.id and not metric.kind.once:
            counts = refunds | ~np.any(list(missed.values()), axis=0)
            happened = happened & ~repeats(self.enrolment, self._ids.own, happened, counts)
            refunds &= happened

        # Neither end of the window applies to a refund: it counts if its order did.
        uncounted, happened = {}, happened & ~refunds
        for reason, rows in missed.items():
            if count := int((happened & rows).sum()):
                uncounted[reason] = count
                happened = happened & ~rows
        subject, size = self.enrolment.subject[happened], len(self.dropped)
        totals = np.bincount(subject, amounts[happened], size).astype(np.float64)
        # 0.1 + 0.2 − 0.3 in a subject's rows is nothing, not a purchase of 5e-17.
        taken_back = np.bincount(subject, np.abs(amounts[happened]), size) / 2  # if its rows cancel out
        totals[np.abs(totals) < REFUND_TOLERANCE * taken_back] = 0
        if refunds.any():
            totals, in_vain = take_back(totals, self.enrolment, self._ids, amounts, happened, refunds)
            uncounted |= {"nothing_to_refund": in_vain} if in_vain else {}
        totals[np.bincount(subject, minlength=size) == 0] = np.nan
        return Measure(metric, totals, uncounted)

    def _from_column(self, wanted: WantedMetric) -> tuple[Metric, Floats, Bools]:
        metric, column = wanted.metric, wanted.source
        amounts = numbers(self.table, column, self.spec.decimal)
        empty = np.isnan(amounts)
        if empty.all():
            raise Invalid(f"column {column!r} has no values")
        other = ~empty & (amounts != 0) & (amounts != 1)
        if not wanted.typed and other.any():
            if metric.prior and metric.prior.alpha:
                self.table.require(other, column, "is not yes or no, as a prior of `alpha` and `beta` needs")
            metric = replace(metric, type="value")
            self.notes.append(f"{column} has numbers other than 0 and 1, so it is read as a value.")
        if metric.kind.once:
            self.table.require(other, column, f"is not yes or no; for amounts, give --metric {column}:value")
        elif not metric.kind.adds_values:
            self.table.require((amounts < 0) | (amounts % 1 > 0), column, "is not a count")
        # A yes-or-no column without any zero marks only those who converted, and leaves the rest blank.
        if not metric.kind.once or (amounts == 0).any():
            self._handle_empty(empty, column)
        elif empty.any():
            self.notes.append(f"{column} has no zeros, so its {empty.sum():,} empty cells count as no.")
        return metric, amounts, ~empty & (amounts != 0)

    def _from_log(self, wanted: WantedMetric) -> tuple[Metric, Floats, Bools]:
        code = self._events.find(wanted.source)
        if code is None:
            raise Invalid(
                f"column {self.spec.event!r} never says {wanted.source!r}; "
                f"its events are {listed(self._events.names)}"
            )
        happened = self._events.codes == code
        if self.spec.refund_of:
            cause = "names an order, but the row's value is not negative, as a refund's must be"
            misplaced = happened & (self._ids.order >= 0) & ~(self._values < 0)
            self.table.require(misplaced, self.spec.refund_of, cause)
        if wanted.metric.kind.adds_values:
            assert self.spec.value
            self._handle_empty(happened & np.isnan(self._values), self.spec.value)
            return wanted.metric, np.nan_to_num(self._values), happened
        if self.spec.value:
            happened &= ~(self._values < 0)  # a refund changes value metrics only
        return wanted.metric, np.ones(self.table.rows), happened

    @cached_property
    def _events(self) -> Labels:
        assert self.spec.event
        events = self.table.labels(self.spec.event)
        if unnamed := int((events.codes < 0).sum()):
            self.notes.append(f"Rows that name no event, and so only enrol: {unnamed:,}.")
        return events

    @cached_property
    def _ids(self) -> EventIds:
        return event_ids(self.table, self.spec.id, self.spec.refund_of)

    @cached_property
    def _values(self) -> Floats:
        assert self.spec.value
        return numbers(self.table, self.spec.value, self.spec.decimal)

    def _handle_empty(self, empty: Bools, column: str) -> None:
        empty = empty & (self.enrolment.subject >= 0)
        if self.spec.empty is None:
            self.table.require(empty, column, UNCLEAR)
        elif self.spec.empty == "drop":
            self.dropped[self.enrolment.subject[empty]] = True
        elif empty.any():
            self.notes.append(f"Empty cells of {column} that count as 0: {empty.sum():,}.")


def moments_by_row(table: Table, spec: TableSpec) -> dict[str, Moments]:
    """For a table whose every row sums up many subjects: by metric, one cell a row."""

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
