"""Subjects and their events to cells by day: by the day of enrolment, and by the days since."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil, nan

import numpy as np

from allocator.counts.counts import DayCells, Epochs, Periods, stratify
from allocator.counts.events import Events, cells_of
from allocator.counts.moments import Moments, sum_by
from allocator.counts.tally import SubjectRows, one_cell_each, outcomes
from allocator.counts.trials import in_current_trial
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.run_state import Trials
from allocator.stats.arrays import Bools, Floats, Ints, quietly

DAY = 86_400
MOST_DAYS, MOST_AGES = 366, 91  # the latest days of enrolment, and the first days since
# A subject's first days are set against its later ones at these ages: where the first end, and where the
# later end. They are fixed beforehand, as a test needs. Short ones tell soon, and long ones see a slow fade.
PERIODS = ((1, 3), (2, 7), (7, 28), (28, 91))


@dataclass(frozen=True)
class DayTally:
    """`until` is the time up to which the events are known, or the stop.

    `since` gives the first epoch of each metric that does not cover them all.
    """

    experiment: Experiment
    epochs: Epochs
    subjects: SubjectRows
    until: float
    since: Mapping[str, int]
    trials: Trials

    def cells(self, metric: Metric, window: float, events: Callable[[Metric], Events] | None) -> DayCells:
        """`events` gives a metric's events with their ages. Without it there are no days since enrolment."""
        covered = self._current & (self.epochs.number >= self.since.get(metric.key, 0))[self.subjects.row]
        parts = self.experiment.parts(metric)
        days, last, by_enrolment = self._by_enrolment(metric, [*map(self._whole, parts)], covered)
        by_age: dict[int, Moments] = {}
        periods: list[Periods] = []
        if events and covered.any():
            by_age, periods = self._by_age(metric, window, [*map(events, parts)], covered)
        return DayCells(self.until, days, last + window, by_enrolment, [*by_age], [*by_age.values()], periods)

    @cached_property
    def _enrolled(self) -> Floats:
        assert self.subjects.enrolled is not None
        return self.subjects.enrolled

    @cached_property
    def _current(self) -> Bools:
        """Whether each subject came in its variant's latest trial."""
        current = in_current_trial(self.experiment.variant_keys, self.epochs.number, self.trials)
        return current[self.subjects.row, self.subjects.variant]

    @cached_property
    def _cell(self) -> Ints:
        """Each subject's stratum and variant, as one number."""
        stratum = stratify(self.epochs).labels[self.subjects.row]
        return stratum * len(self.experiment.variants) + self.subjects.variant

    def _whole(self, part: Metric) -> Events:
        """All of each subject's events, as one where only their total matters."""
        if part.kind.per_event:
            return self.subjects.events[part.key]
        active = np.flatnonzero(~np.isnan(totals := self.subjects.totals[part.key]))
        return Events(active, totals[active])

    def _by_enrolment(
        self, metric: Metric, events: list[Events], covered: Bools
    ) -> tuple[Ints, Floats, list[Moments]]:
        date = (self._enrolled // DAY).astype(np.intp)
        days = np.unique(date[covered])[-MOST_DAYS:]
        if not len(days):
            return days, np.zeros(0), []
        # Those who are left out get a day after the last.
        day = np.where(covered & (date >= days[0]), days.searchsorted(date), len(days))
        members = [
            one.subject for one in Events(np.arange(len(day)), self._enrolled).split(day, len(days) + 1)
        ]
        place = np.empty(len(day), np.intp)  # among the subjects of its day
        for own in members:
            place[own] = np.arange(len(own))
        split = [
            Events(place[one.subject], one.value).split(day[one.subject], len(days) + 1) for one in events
        ]
        cells = [self._pooled(metric, parts, own) for own, *parts in zip(members[:-1], *split, strict=False)]
        return days, np.array([self._enrolled[own].max() for own in members[:-1]]), cells

    def _by_age(
        self, metric: Metric, window: float, events: list[Events], covered: Bools
    ) -> tuple[dict[int, Moments], list[Periods]]:
        """A day has only the subjects who have lived through all of it, or through their window."""
        first = int(min(part.opens_after for part in self.experiment.parts(metric)) // DAY)
        ages = ceil(min(window / DAY - first, MOST_AGES))
        followed = self.until - self._enrolled
        lived = np.where(followed >= window, ages, followed // DAY - first) * covered

        def age_of(one: Events) -> Ints:
            """An event at either end of the window is on its first or last day. `ages` is any later day."""
            assert one.age is not None
            day: Floats = np.minimum(one.age, window - 1e-6) // DAY - first
            return day.clip(0, ages).astype(np.intp)

        by_day = [one.split(age_of(one), ages + 1) for one in events]

        def between(start: int, end: int, chosen: Bools) -> list[Events]:
            return [Events.joined(days[start:end]).of(chosen) for days in by_day]

        by_age = {}
        for age in range(min(ages, int(lived.max()))):
            chosen = lived > age
            by_age[first + age] = self._pooled(metric, between(age, age + 1, chosen), chosen)
        periods = []
        # Whoever converts early cannot convert later, so a conversion's later days always look poorer.
        repeats = not any(part.kind.once for part in self.experiment.parts(metric))
        planned = [(turn, min(end, ages)) for turn, end in PERIODS if turn < ages and repeats]
        for turn, end in planned:
            if (chosen := lived >= end).any():
                early, late = between(0, turn, chosen), between(turn, end, chosen)
                before, after = (self._pooled(metric, one, chosen) for one in (early, late))
                alike = _correlation(metric, early[0], late[0], int(chosen.sum()))
                periods.append(Periods(first + turn, first + end, before, after, alike, len(planned)))
        return by_age, periods

    def _pooled(self, metric: Metric, events: list[Events], chosen: Bools | Ints) -> Moments:
        """[stratum, variant], from each part's `events`, which number their subjects among the `chosen`."""
        width, cell, variant = (
            len(self.experiment.variants),
            self._cell[chosen],
            self.subjects.variant[chosen],
        )
        size = (int(cell.max()) // width + 1) * width
        subjects = np.bincount(cell, minlength=size).astype(np.float64)
        if metric.kind.per_event:
            pooled = cells_of(metric, events[0], cell, variant, subjects)
        else:
            totals = [one.totals(len(cell)) for one in events]
            active = np.flatnonzero(~np.isnan(totals).all(axis=0))
            # One more row for each cell stands for all its subjects without an event.
            labels, none = np.append(cell[active], np.arange(size)), np.full(size, np.nan)
            n = np.append(np.ones(len(active)), subjects - sum_by(np.ones(len(active)), cell[active], size))
            parts = zip(self.experiment.parts(metric), totals, strict=True)
            rows = SubjectRows(
                labels, labels, {part.key: np.append(one[active], none) for part, one in parts}
            )
            pooled = one_cell_each(self.experiment, metric, rows, n).pool(labels, size)
        filled = subjects.reshape(-1, width).any(axis=1)
        return pooled.map(lambda array: array.reshape(-1, width)[filled])


@quietly
def _correlation(metric: Metric, early: Events, late: Events, subjects: int) -> float:
    """Of a subject's outcomes in two periods, where an outcome is one number."""
    if metric.kind.per_event or metric.kind.has_parts or subjects < 2:
        return nan
    first, second = (outcomes(metric, one.totals(subjects)) for one in (early, late))
    return float(np.corrcoef(first, second)[0, 1])
