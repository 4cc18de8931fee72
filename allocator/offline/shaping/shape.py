"""A table of subjects, a log of events or a table of totals, as a `Study`."""

from dataclasses import replace

import numpy as np

from allocator.counts.counts import Counts, DayCells, Epochs
from allocator.counts.days import DayTally
from allocator.counts.events import Events
from allocator.counts.moments import Moments, Sample
from allocator.counts.tally import SubjectRows, outcomes, tally
from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment, Variant
from allocator.model.fixed_horizon import Source
from allocator.model.metric import Metric
from allocator.model.run_state import RunState
from allocator.model.segments import EVERYONE, segment_metrics
from allocator.offline.files.table import Table
from allocator.offline.files.times import times
from allocator.offline.shaping import groups
from allocator.offline.shaping.enrolment import enrol
from allocator.offline.shaping.measures import Measurer
from allocator.offline.shaping.selection import without_strays
from allocator.offline.shaping.table_spec import NO_WINDOW, TableSpec
from allocator.offline.shaping.totals import totals_by_row
from allocator.offline.study import OnProgress, Study
from allocator.stats.arrays import Floats, Ints

# An experiment must have a metric. This one stands in where only a model was asked for, and is never shown.
NO_METRIC = Metric("none", window=NO_WINDOW)


def shape(table: Table, spec: TableSpec, name: str, progress: OnProgress) -> Study:
    progress("Finding the variants", 0.3)
    table = without_strays(table, spec)
    if spec.trials:
        return _of_totals(table, spec, name)
    variant, variants, merges = groups.variants(table, spec)

    progress("Finding the subjects", 0.35)
    ids = table.ids(spec.subject) if spec.subject else np.arange(table.rows)
    order_only = not any(one.windowed for one in spec.metrics)
    row_times = times(table, spec.time, spec.time_format, order_only=order_only) if spec.time else None
    enrolment = enrol(ids, variant, row_times)
    in_two_variants = enrolment.in_two_variants(variant)

    progress("Adding up the metrics", 0.5)
    measurer = Measurer(table, spec, enrolment, variant)
    measures = measurer.measure()
    metrics = [measures.get(one.metric.key, one).metric for one in spec.metrics]
    experiment = _experiment(spec, variants, metrics or [NO_METRIC])
    kept = ~measurer.dropped if measurer.dropped.any() else slice(None)  # which copies nothing
    rows = enrolment.first[kept]
    if not len(rows):
        raise Invalid("every subject has an empty cell, so --empty drop leaves nobody")

    now = 1.0 if row_times is None else float(row_times.max()) + 1
    enrolled = np.zeros(len(rows)) if row_times is None else row_times[rows]
    epoch = _cohorts(experiment, enrolled, now)
    axis, places = groups.segments(table, spec.segments, rows)
    variables = spec.models.read(table, rows, spec.decimal) if spec.models else None
    covariates = variables.for_cuped if variables else {}
    pasts = {key: measure.past[kept] for key, measure in measures.items() if measure.past is not None}
    totals = {key: measure.totals[kept] for key, measure in measures.items()}
    totals = totals or {NO_METRIC.key: np.full(len(rows), np.nan)}
    events = {
        key: measure.events.of(~measurer.dropped) for key, measure in measures.items() if measure.events
    }
    if not spec.pair and not spec.factor:
        table.release()
    subjects = SubjectRows(epoch, variant[rows], totals, covariates | pasts, places, enrolled, events)
    epochs = _epochs(experiment, int(epoch.max()) + 1, enrolled.min())
    counts = tally(experiment, epochs, subjects, axis, segment_metric=spec.segment_metric)
    # Numbers that only give an order begin at 0.
    if metrics and row_times is not None and row_times.min() > 0:
        counts = replace(counts, days=_days(DayTally(experiment, epochs, subjects, now, {}, {}), measurer))

    repeats = 0 if spec.event else enrolment.with_several_rows()
    tallies = {
        "Subjects with several rows, which are added up": repeats,
        "Rows left out because their subject has no variant": (enrolment.subject < 0).sum(),
        "Subjects left out for an empty cell": measurer.dropped.sum(),
        **{f"Subjects without a covariate for {key}": np.isnan(x).sum() for key, x in covariates.items()},
    }
    notes = [*table.notes, *merges]
    notes += [*(f"{what}: {count:,}." for what, count in tallies.items() if count), *measurer.notes]
    if pasts:
        notes.append(
            f"Each subject's own events before its enrolment are the covariate of {', '.join(pasts)}. "
            "--lookback PT0S turns that off."
        )
    if spec.event and not spec.subject:
        notes.append("Each row counts as a subject. If one may have several rows, give --subject.")
    source = Source(
        "events" if spec.event else "subjects",
        table.rows,
        spec.weights is None,
        in_two_variants,
        list(dict.fromkeys(notes)),
    )
    run_state = _run_state(experiment, name, now)
    run_state.uncounted = {key: measure.uncounted for key, measure in measures.items()}
    pairs = groups.pairs(table, spec.pair, rows, subjects.variant) if spec.pair else None
    study = Study(experiment, counts, run_state, source, subjects, pairs)
    study = replace(
        study, segment_metric=spec.segment_metric, variables=variables, one_of_many=bool(spec.each)
    )
    if not spec.factor:
        return study
    ones = np.ones(len(rows))
    each = {
        key: Moments(Sample.each(outcomes(measure.metric, totals[key]), ones), ones)
        for key, measure in measures.items()
        if not measure.metric.kind.per_event
    }
    return _with_factor(study, table, spec.factor, rows, subjects.variant, each)


def _days(by_day: DayTally, measurer: Measurer) -> dict[str, DayCells]:
    """Where no row is later than its subject's first, outcomes are final and have no time of their own."""
    experiment, (subject, first, row_times) = by_day.experiment, measurer.enrolment
    assert row_times is not None
    later = measurer.enrolment.later()
    if not (row_times[later] > row_times[first[subject[later]]]).any():
        return {one.key: by_day.cells(one, experiment.window(one), None) for one in experiment.metrics}

    def events(part: Metric) -> Events:
        counted = measurer.log.events(part)
        return counted.of(~measurer.dropped) if measurer.dropped.any() else counted

    return {
        one.key: by_day.cells(one, max(map(measurer.window, experiment.parts(one))), events)
        for one in experiment.metrics
    }


def _of_totals(table: Table, spec: TableSpec, name: str) -> Study:
    table, (variant, variants, notes), each = totals_by_row(table, spec)
    experiment = _experiment(spec, variants, [one.metric for one in spec.metrics])
    rows = np.arange(table.rows)
    axis, places = groups.segments(table, spec.segments, rows)
    cells = np.concatenate([place * len(variants) + variant for place in (0 * rows, *places)])

    def pooled(moments: Moments) -> Moments:
        added = moments[np.tile(rows, len(places) + 1)].pool(cells, len(axis) * len(variants))
        return added.map(lambda array: array.reshape(1, len(axis), len(variants)))

    metrics = {key: pooled(moments) for key, moments in each.items()}
    subjects = next(iter(metrics.values())).outcome.n
    counts = Counts.of_tables(_epochs(experiment, 1, 0.0), subjects, metrics, axis)
    wanted = {
        key: counts.by_segment.metrics[key] for key in segment_metrics(experiment, axis, spec.segment_metric)
    }
    counts = replace(counts, by_segment=replace(counts.by_segment, metrics=wanted))
    source = Source("totals", table.rows, spec.weights is None, notes=[*table.notes, *notes])
    if spec.time and not spec.cumulative:
        source.notes.append(f"A variant's rows are added up, whatever their {spec.time}.")
    study = Study(experiment, counts, _run_state(experiment, name, 1.0), source, one_of_many=bool(spec.each))
    return _with_factor(study, table, spec.factor, rows, variant, each) if spec.factor else study


def _experiment(spec: TableSpec, variants: list[Variant], metrics: list[Metric]) -> Experiment:
    return Experiment(variants=variants, metrics=metrics, analysis=spec.analysis, segments=[*spec.segments])


def _cohorts(experiment: Experiment, enrolled: Floats, now: float) -> Ints:
    """Subjects share an epoch if the same windows had closed for them when the table ends."""
    windows = set(map(experiment.window, experiment.metrics))
    still_open = np.zeros(len(enrolled), np.intp)
    for window in windows:
        still_open[enrolled >= now - window] += 1
    return still_open


def _epochs(experiment: Experiment, size: int, opened: float) -> Epochs:
    weights, start = np.tile(experiment.starting_weights(), (size, 1)), np.full(size, opened)
    return Epochs(np.arange(size), np.zeros(size, dtype=np.intp), weights, start, start)


def _run_state(experiment: Experiment, name: str, now: float) -> RunState:
    weights = {EVERYONE: experiment.starting_weights()}
    return RunState(key=name, now=now, weights=weights, state="stopped", stopped_at=now)


def _with_factor(
    study: Study, table: Table, column: str, rows: Ints, variant: Ints, each: dict[str, Moments]
) -> Study:
    level, names = groups.levels(table, column, rows)
    size = len(study.experiment.variants) * len(names)
    cells = {
        key: moments.pool(variant * len(names) + level, size).map(lambda array: array.reshape(-1, len(names)))
        for key, moments in each.items()
    }
    return replace(study, factor=column, by_factor=cells)
