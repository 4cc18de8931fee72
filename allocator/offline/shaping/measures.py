"""A metric's figures, from a column of its own or from a log of events."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import json
from msgspec.structs import replace

from allocator.counts.events import Events
from allocator.counts.log import EventLog, Source, covariate
from allocator.counts.queries import Queries
from allocator.counts.rules import CLOCK_SKEW
from allocator.model.errors import Invalid
from allocator.model.metric import Metric
from allocator.offline.files.numbers import is_missing, numbers
from allocator.offline.files.table import Labels, Table, listed
from allocator.offline.files.times import has_date
from allocator.offline.shaping.enrolment import Enrolments
from allocator.offline.shaping.event_ids import EventIds, event_ids
from allocator.offline.shaping.table_spec import TableSpec, WantedMetric
from allocator.stats.arrays import Bools, Floats, Ints

NEVER = "^(0000|0001|9999|1900|1970)-|^1899-12-3"  # the dates that databases write for none
FEW_WORDS = 3  # in a column, which may then be a yes and a no that we do not know
UNCLEAR = "may mean zero or unknown; give --empty zero, or --empty drop to leave such subjects out"


class Measure(NamedTuple):
    metric: Metric
    totals: Floats  # NaN without an event
    uncounted: dict[str, int]
    events: Events | None
    past: Floats | None  # each subject's value in the look-back, if anyone has one


class Measurer(Source):
    """Reads each metric's events from the table, and has counts/log.py add them up."""

    def __init__(self, table: Table, spec: TableSpec, enrolment: Enrolments, variant: Ints) -> None:
        self.table, self.spec, self.enrolment, self._variant = table, spec, enrolment, variant
        self.subjects = len(enrolment.first)
        self.occurrences = "1" if spec.event else "value"
        self.notes: list[str] = []
        self.dropped: Bools = np.zeros(self.subjects, dtype=bool)
        self._queries = Queries(table.database)
        self._sent: dict[str, str] = {}  # by metric or step
        self._has_past: set[str] = set()

    def measure(self) -> dict[str, Measure]:
        spec, measures = self.spec, {}
        metrics = [self._read(wanted) for wanted in spec.measured]
        self.log = EventLog(self._queries, self, metrics)
        lookback = spec.analysis.lookback_seconds
        for wanted, metric in zip(spec.measured, metrics, strict=True):
            looks_back = spec.looks_back and not wanted.covariates and metric.key in self._has_past
            looks_back &= metric.kind.takes_covariate
            past = covariate(self._queries, self, metrics, metric, lookback) if looks_back else None
            measures[metric.key] = Measure(metric, *self.log.totals(metric), past)
        return measures

    def sent(self, metric: Metric) -> str:
        if metric.key not in self._sent:  # a funnel's step that is no metric
            self._read(WantedMetric(metric, metric.key, True, False, (), {}))
        return self._sent[metric.key]

    def placed(self, sent: str) -> str:
        return (
            "(SELECT *, nullif(sender, -1) AS subject, sender AS person, row(time, line) AS arrival, "
            "true AS trusted, true AS dated, false AS after_stop, false AS excluded, false AS withheld "
            f"FROM {sent})"
        )

    def senders_alike(self, senders: str) -> str:
        return f"FROM {senders}"

    def passes(self, metric: Metric, sent: str) -> str:
        rule = metric.where
        assert rule
        spelt = self._queries.bind(json.encode(rule).decode())
        texts = {name: _as_property(self.table.text(name), spelt) for name in rule.attributes}
        passing = f"SELECT rowid AS own FROM cells WHERE {self._queries.passes(rule, 'cells', texts)}"
        admitted = self.table.among(self._queries.columns(passing)["own"])
        if not len(admitted):
            name = rule.attributes[0]
            found = self._queries.rows(f"SELECT DISTINCT {texts[name]} FROM cells ORDER BY 1 LIMIT 21")
            values = listed([text for (text,) in found if text])
            raise Invalid(
                f"no row passes the `where` of {metric.key!r}; column {name!r} has {values or 'no values'}"
            )
        return f"(line IN (FROM {self._queries.register(line=admitted)}))"

    def window(self, metric: Metric) -> float:
        windowed = any(one.windowed and one.metric.key == metric.key for one in self.spec.metrics)
        return super().window(metric) if windowed else np.inf

    def _read(self, wanted: WantedMetric) -> Metric:
        """Keep the metric's events for `sent`. Its type may turn out to be another than was wanted."""
        metric, amounts, happened = (self._from_log if self.spec.event else self._from_column)(wanted)
        rows, times = np.flatnonzero(happened), self.enrolment.times
        sender = self.enrolment.subject[rows]
        columns: dict[str, Ints | Floats | Bools] = {"line": rows, "sender": sender, "value": amounts[rows]}
        derived = {
            "is_refund": "coalesce(value < 0, false)" if self.spec.event else "false",
            **dict.fromkeys(("time", "age"), "0.0"),
            **dict.fromkeys(("id", "refund_of"), "NULL::BIGINT"),
            "in_scope": "true",
        }
        if times is not None:
            columns["time"] = time = times[rows]
            columns["age"] = age = time - times[self.enrolment.first[sender]]
            if ((age < -CLOCK_SKEW) & (sender >= 0)).any():
                self._has_past.add(metric.key)
        if self.spec.id:
            columns |= {"own": self._ids.own[rows] + 1, "named": self._ids.order[rows] + 1}
            derived |= {"id": "nullif(own, 0)", "refund_of": "nullif(named, 0)"}
        if metric.scope:
            columns["in_scope"] = self._variant[rows] >= 0
        added = ", ".join(f"{value} AS {name}" for name, value in derived.items() if name not in columns)
        self._sent[metric.key] = f"(SELECT *, {added} FROM {self._queries.register(**columns)})"
        return metric

    def _from_column(self, wanted: WantedMetric) -> tuple[Metric, Floats, Bools]:
        metric, column = wanted.metric, wanted.source
        amounts = self._numbers_or_times(wanted)
        empty = np.isnan(amounts)
        if empty.all():
            raise Invalid(f"column {column!r} has no values")
        if metric.kind.per_event:  # a zero is a value like any other, and an empty cell is none
            if empty.any():
                self.notes.append(f"Empty cells of {column}, which are left out: {empty.sum():,}.")
            return metric, amounts, ~empty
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

    def _numbers_or_times(self, wanted: WantedMetric) -> Floats:
        """A conversion may be marked by its time, and left blank where there was none."""
        table, column = self.table, wanted.source
        try:
            return numbers(table, column, self.spec.decimal)
        except Invalid as error:
            if column in table.typed or not wanted.metric.kind.once:
                raise
            dated, empty = has_date(table, column), table.array(is_missing(table.fields[column]))
            if dated.any() and (dated | empty).all():
                self.notes.append(f"{column} has times, so each counts as a conversion, whenever it was.")
                never = table.array(f"coalesce(regexp_matches({table.fields[column]}, ?), false)", NEVER)
                return np.asarray(dated & ~never, np.float64)
            if len(np.unique(table.first_alike(column))) <= FEW_WORDS:
                raise Invalid(
                    f"{error}; for the rows with one word, give --event {column!r} --metric WORD"
                ) from None
            raise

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
        if wanted.metric.kind.per_event:
            if refunds := int((happened & (self._values < 0)).sum()):
                self.notes.append(
                    f"Negative values of {wanted.source}, which are left out as refunds: {refunds:,}."
                )
            return wanted.metric, self._values, happened
        if wanted.metric.kind.adds_values:
            assert self.spec.value
            self._handle_empty(happened & np.isnan(self._values), self.spec.value)
            return wanted.metric, np.nan_to_num(self._values), happened
        if self.spec.value:
            self._refuse_frequencies()
            happened &= ~(self._values < 0)  # a refund changes value metrics only
        return wanted.metric, np.ones(self.table.rows), happened

    def _refuse_frequencies(self) -> None:
        """One row for each variant and outcome is no log: its --value counts subjects."""
        spec, rows = self.spec, self.table.rows
        if spec.subject or not all(one.metric.kind.once for one in spec.metrics):
            return
        pairs = self._variant * (len(self._events.names) + 1) + self._events.codes
        if len(np.unique(pairs)) == rows:
            raise Invalid(
                f"if column {spec.value!r} is the number of subjects with each outcome, give it as "
                "--trials; if not, leave out --value"
            )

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


def _as_property(cell: str, rule: str) -> str:
    """A table's 40.0 and TRUE are an event's 40 and true, unless the rule's JSON spells them so too."""
    return (
        f"CASE WHEN NOT regexp_full_match({cell}, '(?i)-?\\d+\\.0+|true|false') THEN {cell} "
        f"WHEN contains({rule}, '\"' || {cell} || '\"') THEN {cell} "
        f"ELSE lower(split_part({cell}, '.', 1)) END"
    )
