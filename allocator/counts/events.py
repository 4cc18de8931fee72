"""Single events to cells, for the metrics that are of the events' values: a mean or a quantile."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from allocator.counts.moments import Curve, Moments, Pair, Sample
from allocator.model.metric import Metric
from allocator.stats.arrays import Bools, Floats, Ints, concatenated
from allocator.stats.outsized import swaying

# A curve has knots at each variant's quantiles at these distances from the metric's, in log odds. They are
# closest where the quantile of a part of the subjects, and the ends of an interval, are likeliest to fall.
OFFSETS = np.outer([-1, 1], [0.05, 0.15, 0.35, 0.7, 1.3, 2.2, 3.5]).ravel()
MOST_SPREAD_KNOTS = 40  # of those, for all variants together
SHARE_TOLERANCE = 1e-12  # 19 events of 20 are 95% of them, however that is rounded


class Events(NamedTuple):
    """Columns with one entry for each event that counted."""

    subject: Ints  # its position among the subjects
    value: Floats
    age: Floats | None = None  # seconds since the subject was enrolled

    def only(self, chosen: Bools | Ints) -> "Events":
        return Events(
            self.subject[chosen], self.value[chosen], None if self.age is None else self.age[chosen]
        )

    @staticmethod
    def joined(parts: list["Events"]) -> "Events":
        return Events(
            np.concatenate([one.subject for one in parts]), np.concatenate([one.value for one in parts])
        )

    def of(self, subjects: Bools) -> "Events":
        """The events of the chosen subjects, which are numbered among themselves."""
        kept = self.only(subjects[self.subject])
        return kept._replace(subject=(subjects.cumsum() - 1)[kept.subject])

    def totals(self, subjects: int) -> Floats:
        """Of each subject's values, and NaN without an event."""
        had = np.zeros(subjects, dtype=bool)
        had[self.subject] = True
        return np.where(had, np.bincount(self.subject, self.value, subjects), np.nan)

    def split(self, labels: Ints, size: int) -> list["Events"]:
        """The events with each label in range(size)."""
        order = np.argsort(labels.astype(np.min_scalar_type(size)), kind="stable")  # a radix sort
        ends = np.bincount(labels, minlength=size).cumsum()
        return [self.only(part) for part in np.split(order, ends[:-1])]


def cells_of(metric: Metric, events: Events, cell: Ints, variant: Ints, subjects: Floats) -> Moments:
    """`cell` and `variant` are each subject's. `subjects` is how many each cell has, with events or not."""
    each = np.bincount(events.subject, minlength=len(cell))
    active, size = np.flatnonzero(each), len(subjects)
    converted = np.bincount(cell[active], minlength=size).astype(np.float64)
    # One more entry for each cell stands for all its subjects without an event.
    labels, n = (
        np.append(cell[active], np.arange(size)),
        np.append(np.ones(len(active)), subjects - converted),
    )

    def by_subject(totals: Floats | Ints) -> Sample:
        return Sample(n, np.append(totals[active], np.zeros(size)), np.zeros(len(n)))

    numbers = by_subject(each)
    if metric.kind.has_denominator:
        sums = by_subject(np.bincount(events.subject, _capped(metric, events.value), len(cell)))
        pair = Pair(numbers, sums.total, sums.spread).pool(labels, size)
        return Moments(sums.pool(labels, size), converted, pair=pair)
    assert metric.quantile
    curve = _curve(events, metric.quantile, cell, variant, each, size)
    return Moments(numbers.pool(labels, size), converted, curve=curve)


def with_tamed(metric: Metric, events: Events, cell: Ints, variant: Ints, subjects: Floats) -> Moments:
    """The same, and beside it the cells without the events of any subject that would sway its variant."""
    cells = cells_of(metric, events, cell, variant, subjects)
    sways = swaying(np.bincount(events.subject, minlength=len(cell)).astype(np.float64), variant)
    if metric.kind.has_denominator:  # a quantile does not depend on how large the largest values are
        sizes = np.bincount(events.subject, np.abs(_capped(metric, events.value)), len(cell))
        sways |= swaying(sizes.astype(np.float64), variant)
    if not sways.any():
        return cells
    return replace(
        cells, tamed=cells_of(metric, events.only(~sways[events.subject]), cell, variant, subjects)
    )


def joined(groups: list[Moments]) -> Moments:
    """The cells of several groups, one after another. Each group keeps the knots of its own curve."""
    whole: Moments = concatenated([replace(one, curve=None) for one in groups], axis=0)
    if not (curves := [one.curve for one in groups if one.curve]):
        return whole
    most = np.arange(max(len(one.knots) for one in curves))
    knots = np.hstack([one.knots.take(most, axis=0, mode="clip") for one in curves])
    sums = np.concatenate([one.sums.take(most, axis=1, mode="clip") for one in curves], axis=2)
    return replace(whole, curve=Curve(curves[0].level, knots, sums))


def _capped(metric: Metric, values: Floats) -> Floats:
    return values.clip(-metric.cap, metric.cap) if metric.cap else values


def _knots(values: Floats, variant: Ints, level: float) -> Floats:
    """A curve is drawn straight between its knots, so a step needs two: a value, and the float below it.

    There is a step at each variant's own quantile, which makes that exact, and at each knot with ties.
    """
    shares = np.append(special.expit(special.logit(level) + OFFSETS), [0, 1])
    exact, spread, tied = [0.0] * (not len(values)), [], []
    for at in np.flatnonzero(np.bincount(variant)):
        own = np.sort(values[variant == at])
        ranks = np.ceil((np.append(level, shares) - SHARE_TOLERANCE) * len(own)).astype(np.intp)
        found = own[np.maximum(ranks - 1, 0)]
        exact.append(found[0])
        spread += found[1:].tolist()
        tied += found[own.searchsorted(found, "right") - own.searchsorted(found) > 1].tolist()
    kept = np.unique(spread)
    kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), MOST_SPREAD_KNOTS)).round().astype(np.intp)]
    steps = np.concatenate([exact, kept[:1], np.intersect1d(kept, tied)])
    return np.unique(np.concatenate([kept, steps, np.nextafter(steps, -np.inf)]))


def _curve(events: Events, level: float, cell: Ints, variant: Ints, each: Ints, size: int) -> Curve:
    """`each` is each subject's number of events."""
    knots = _knots(events.value, variant[events.subject], level)
    width = len(knots)
    subject, knot = np.divmod(np.sort(events.subject * width + knots.searchsorted(events.value)), width)
    # A subject's events now rise, and its j-th takes the square of their number from (j − 1)² to j².
    earlier = np.arange(len(subject)) - (each.cumsum() - each)[subject]
    place = knot * size + cell[subject]
    added = [np.bincount(place, weights, width * size) for weights in (None, 2 * earlier + 1, each[subject])]
    return Curve(level, knots[:, None], np.array(added, np.float64).reshape(3, width, size).cumsum(axis=1))
