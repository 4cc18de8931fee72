"""The effect by day of enrolment and by days since enrolment, and the tests of whether it is fading.

Both tests are of the lift, since a difference shrinks with the base rate, and both hold however often they
are looked at.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple
from scipy import special

from allocator.counts.counts import DayCells, Periods
from allocator.counts.moments import Moments
from allocator.metrics import kinds
from allocator.model.days import Day, Days, Estimate
from allocator.model.history import Chosen
from allocator.model.metric import Metric
from allocator.model.status import Axis, Fading
from allocator.results.corrections import pairs_with_control
from allocator.results.evidence import Evidence
from allocator.results.json_numbers import intervals, plain, whole
from allocator.stats.arrays import Bools, Floats, Ints, quietly
from allocator.stats.sequential import Contrast, Design
from allocator.stats.smoothing import smooth

WEEK = 7  # the test of a trend is tuned to a lift that changes by `mde` in this many days
# Subjects with an event that each variant needs for a day or a period to be tested. The logarithm of fewer
# is biased, and a bandit that starves a variant would make that bias a trend.
FEWEST_EVENTS = 10


class Series(NamedTuple):
    """Arrays are [day, pair]."""

    difference: Floats
    variance: Floats
    log_lift: Floats
    log_variance: Floats
    subjects: Floats
    testable: Bools


@quietly
def _series(metric: Metric, days: list[Moments], baseline: Ints, variant: Ints) -> Series:
    columns = np.zeros((6, len(days), len(variant)))
    for at, cells in enumerate(days):
        one = kinds.contrast(metric, cells, baseline, variant)
        n, events = cells.outcome.n.sum(axis=0), cells.conversions.sum(axis=0)
        logs = np.log1p(one.lift), one.variance / (one.baseline * one.variant)
        fewest = np.minimum(events[baseline], events[variant])
        columns[:, at] = one.difference, one.variance, *logs, n[baseline] + n[variant], fewest
    difference, variance, log_lift, log_variance, subjects, fewest = columns
    testable = (fewest >= FEWEST_EVENTS) & np.isfinite(log_lift + log_variance) & (log_variance > 0)
    return Series(difference, variance, log_lift, log_variance, subjects, testable)


def days(evidence: Evidence, chosen: Chosen) -> Days:
    metric, keys, alpha = chosen.metric, evidence.experiment.variant_keys, evidence.experiment.analysis.alpha
    names = evidence.run_state.key, metric.key, keys[chosen.variant], keys[chosen.baseline]
    if metric.key not in evidence.counts.days:
        return Days(*names, as_of=None, by_enrolment=[], since_enrolment=[], fading=None)
    cells, pair = evidence.counts.days[metric.key], (np.array([chosen.baseline]), np.array([chosen.variant]))
    dates = [(date(1970, 1, 1) + timedelta(day)).isoformat() for day in cells.dates.tolist()]
    enrolled, aged = _series(metric, cells.by_enrolment, *pair), _series(metric, cells.by_age, *pair)
    # The days since enrolment share their subjects, and smoothing cannot average out the noise they share.
    shared = float(np.nan_to_num(cells.periods[0].correlation, nan=1)) if cells.periods else 0
    ages = np.array(cells.ages, np.intp)
    return Days(
        *names,
        as_of=cells.until,
        by_enrolment=_days(
            enrolled, cells.dates - cells.dates[:1].sum(), [*dates], _closed(evidence, metric), alpha, 0
        ),
        since_enrolment=_days(aged, ages, [None] * len(ages), ages >= 0, alpha, shared),
        fading=next(_fading(evidence, metric, *pair), None),
    )


@quietly
def _days(
    series: Series, day: Ints, dates: list[str | None], closed: Bools, alpha: float, shared: float
) -> list[Day]:
    reach = np.array([[1], [-1]]) * special.ndtri(alpha / 2)

    def estimates(
        difference: Floats, variance: Floats, log_lift: Floats, log_variance: Floats
    ) -> list[Estimate]:
        def ends(centre: Floats, of: Floats) -> Floats:
            return np.where(of > 0, centre + reach * np.sqrt(of), np.nan)

        both = intervals(ends(difference, variance)), intervals(np.expm1(ends(log_lift, log_variance)))
        return list(map(Estimate, plain(difference), plain(np.expm1(log_lift)), *both))

    def smoothed(estimate: Floats, variance: Floats) -> tuple[Floats, Floats]:
        mean, spread = smooth(day.astype(np.float64), estimate, variance)
        return mean, np.maximum(spread, shared * variance)

    own = [column[:, 0] for column in series[:4]]
    even = estimates(*smoothed(*own[:2]), *smoothed(*own[2:]))
    rows = zip(
        estimates(*own), day.tolist(), dates, whole(series.subjects), closed.tolist(), even, strict=True
    )
    return [Day(*astuple(one), *rest) for one, *rest in rows]


def _closed(evidence: Evidence, metric: Metric) -> Bools:
    cells = evidence.counts.days[metric.key]
    return (cells.closes < cells.until) & (cells.closes + evidence.grace(metric) < evidence.run_state.now)


def fading(evidence: Evidence) -> list[Fading]:
    """The variants that are still served, and whose effect on the primary metric is fading."""
    served = np.flatnonzero([not one.retired for one in evidence.experiment.variants[1:]]) + 1
    if evidence.primary.key not in evidence.counts.days or not len(served):
        return []
    return list(_fading(evidence, evidence.primary, 0 * served, served))


class Change(NamedTuple):
    """Of one pair's log lift, from early to late. The `p_value` is not yet corrected."""

    p_value: float
    early: float
    early_variance: float
    late: float
    days: tuple[int, int] | None  # since enrolment: where the early ones end, and the late ones


def _fading(evidence: Evidence, metric: Metric, baseline: Ints, variant: Ints) -> Iterator[Fading]:
    """An effect fades if it was there at first, and falls toward none by more than chance explains."""
    experiment, cells = evidence.experiment, evidence.counts.days[metric.key]
    design = Design(experiment.analysis.alpha, experiment.analysis.target_lift)
    # Recent subjects have had less time, so an effect that comes late would seem to fade among them.
    closed = np.flatnonzero(_closed(evidence, metric))
    by_day = _series(metric, [cells.by_enrolment[at] for at in closed], baseline, variant)
    by_age = [(one, _series(metric, [one.early, one.late], baseline, variant)) for one in cells.periods]
    tests = pairs_with_control(len(experiment.variants)) * _tests(cells)
    for at, key in enumerate(experiment.variant_keys[one] for one in variant):
        changes = [_trend(design, cells.dates[closed], by_day, at)]
        changes += [_ageing(design, periods, series, at) for periods, series in by_age]
        faded = [
            one
            for one in changes
            if one
            and one.p_value * tests < design.alpha
            and one.early * (one.late - one.early) < 0
            and one.early**2 > special.ndtri(design.alpha / 2) ** 2 * one.early_variance
        ]
        if faded:
            one = min(faded, key=lambda one: one.p_value)
            lifts = np.expm1([one.early, one.late]).tolist()
            by: Axis = "since_enrolment" if one.days else "by_enrolment"
            yield Fading(metric.key, key, by, one.p_value * tests, lifts[0], lifts[1], one.days)


def _tests(cells: DayCells) -> int:
    return 1 + (cells.periods[0].among if cells.periods else 0)


def _p_value(design: Design, change: float, variance: float, scale: float) -> float:
    none, spread = np.zeros(1), np.array([variance])
    return float(design.p_value(Contrast(none, none + change, none, spread, spread, none + scale))[0])


def _trend(design: Design, dates: Ints, series: Series, pair: int) -> Change | None:
    """The weighted slope over the days. Each new day adds independently to its score, as a test needs."""
    used = series.testable[:, pair]
    if used.sum() < 2:
        return None
    day, lift, variance = (
        dates[used].astype(np.float64),
        series.log_lift[used, pair],
        series.log_variance[used, pair],
    )
    day -= np.average(day, weights=1 / variance)
    information = float(day**2 @ (1 / variance))
    slope = float(day @ (lift / variance)) / information
    level, doubt = smooth(day, lift, variance)
    if slope * (level[-1] - level[0]) <= 0:
        return None
    return Change(_p_value(design, slope, 1 / information, 1 / WEEK), level[0], doubt[0], level[-1], None)


def _ageing(design: Design, periods: Periods, series: Series, pair: int) -> Change | None:
    """The same subjects in two periods. Taking an unknown correlation as none overstates the variance."""
    if not series.testable[:, pair].all():
        return None
    (early, late), variances = series.log_lift[:, pair].tolist(), series.log_variance[:, pair]
    variance = variances.sum() - 2 * np.nan_to_num(periods.correlation) * np.sqrt(variances.prod())
    p_value = _p_value(design, late - early, variance, 1)
    return Change(p_value, early, variances[0], late, (periods.turn, periods.end))
