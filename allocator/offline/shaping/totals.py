"""A table whose every row sums up many subjects: which rows count, and each one's moments."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from allocator.counts.moments import Moments, Sample
from allocator.model.errors import Invalid
from allocator.offline.files.loading import words
from allocator.offline.files.numbers import numbers
from allocator.offline.files.table import Question, Table, listed
from allocator.offline.shaping import groups
from allocator.offline.shaping.running_totals import latest
from allocator.offline.shaping.subtotals import KEEP, check_repeats, without_subtotals
from allocator.offline.shaping.table_spec import SPREADS, TableSpec, WantedMetric
from allocator.stats.arrays import Bools, Floats

UNCLEAR = "may mean zero or unknown; give --empty zero, or --empty drop to leave such rows out"
MEANS = {"mean", "avg", "average"}
FIRST_STEPS = {
    "view",
    "pageview",
    "visit",
    "visitor",
    "impression",
    "exposure",
    "session",
    "sent",
    "assigned",
}
COARSEST_RATE = 3  # its last digit, in standard errors. Beyond it, rounding alone could give a Ship


class Totals(NamedTuple):
    table: Table  # the rows that count
    variants: groups.Variants
    moments: dict[str, Moments]  # by metric, one cell a row


def totals_by_row(table: Table, spec: TableSpec) -> Totals:
    assert spec.trials
    table, figures, _ = _figures(table, spec)
    if spec.filters and not spec.each:
        _refuse_sums_of_whole(table, spec)
    for column, empty in zip(
        [spec.trials, *(one.column for one in spec.metrics)], np.isnan(figures.T), strict=True
    ):
        if spec.empty is None:
            table.require(
                empty, spec.value or column if spec.event and column != spec.trials else column, UNCLEAR
            )
    kept = np.asarray(~np.isnan(figures).any(axis=1) | (spec.empty == "zero"))
    table, figures = table.only(kept, "for an empty cell"), np.nan_to_num(figures[kept])
    if not figures[:, 0].any():
        raise Invalid(f"column {spec.trials!r} adds up to no subjects")

    variants = groups.variants(table, spec, figures[:, 0])
    counts = figures[:, [True, *(one.metric.kind.once and not spec.event for one in spec.metrics)]]
    kept = latest(table, spec, variants.codes, counts)
    table, figures = table.only(kept, "as a later running total includes them"), figures[kept]
    variants = variants._replace(codes=variants.codes[kept])
    variants.notes.extend(check_repeats(table, spec, variants.codes, figures))
    moments = {
        one.metric.key: _moments(table, spec, one, figures[:, 0], total, variants)
        for one, total in zip(spec.metrics, figures.T[1:], strict=True)
    }
    if spec.event:
        _refuse_funnel(table, spec, figures[:, 0])
        variants.notes.append(
            f"Each subject is taken to have one {spec.event}, so {spec.trials} is added up."
        )
    return Totals(table, variants, moments)


def _figures(table: Table, spec: TableSpec) -> tuple[Table, Floats, Bools]:
    """The rows that are no subtotals, their subjects and metrics' totals, and which rows those were."""
    assert spec.trials
    trials = _counted(table, spec, spec.trials)
    figures = np.column_stack([trials, *(_total(table, spec, one, trials) for one in spec.metrics)])
    # A rounded mean or rate gives no exact sum, and in a table of frequencies only the subjects add up.
    exact = [True, *(not (spec.event or one.summary.keys() & {"mean", "rate"}) for one in spec.metrics)]
    table, kept = without_subtotals(table, spec, np.nan_to_num(figures[:, exact]))
    return table, figures[kept], kept


def _refuse_sums_of_whole(table: Table, spec: TableSpec) -> None:
    """Once --where has taken some of its parts away, a total no longer shows as one."""
    assert spec.trials
    is_sum = np.zeros(table.rows, dtype=bool)
    if table.whole:
        with suppress(Invalid):  # about the rows that --where is there to leave out
            is_sum = ~_figures(table.whole, spec)[2][table.picked]
    if not is_sum.all():
        table.require(is_sum, spec.trials, f"is a sum of other rows; leave it out with --where too, {KEEP}")


def _refuse_funnel(table: Table, spec: TableSpec, trials: Floats) -> None:
    """Its numbers look like any frequencies, so the name of its first step is all that shows it."""
    assert spec.event
    codes, names = table.labels(spec.event)
    largest = names[np.bincount(codes + 1, trials)[1:].argmax()]
    if not spec.keep_subtotals and largest.casefold().replace("_", "").removesuffix("s") in FIRST_STEPS:
        raise Invalid(
            f"{largest!r} looks like a funnel's first step, whose subjects are in the other steps too; give "
            f"each step a column, and that one as --trials, {KEEP}"
        )


def _counted(table: Table, spec: TableSpec, column: str) -> Floats:
    values = numbers(table, column, spec.decimal, whole=True)
    table.require((values < 0) | (values % 1 > 0), column, "is not a number of subjects")
    return values


def _total(table: Table, spec: TableSpec, wanted: WantedMetric, trials: Floats) -> Floats:
    """Each row's conversions, or the sum of its subjects' values. NaN where a cell is empty."""
    metric, column = wanted.metric, wanted.column
    if metric.kind.has_parts or metric.cap or metric.kind.keeps_logs or wanted.covariates:
        raise Invalid(
            "a ratio, cap, log-normal model or covariate needs a row for each subject, not --trials"
        )
    if spec.event:
        outcomes = table.labels(spec.event)
        if (code := outcomes.find(wanted.source)) is None:
            raise Invalid(
                f"column {spec.event!r} never says {wanted.source!r}; it has {listed(outcomes.names)}"
            )
        each = numbers(table, spec.value, spec.decimal) if spec.value and metric.kind.adds_values else 1
        return np.where(outcomes.codes == code, trials * each, 0)
    if "rate" in wanted.summary:
        rates = numbers(table, column, spec.decimal)
        table.require((rates < 0) | (rates > 1), column, "is not a rate: from 0 to 1, or with a percent sign")
        _refuse_coarse(table, column, rates, trials)
        return np.round(rates * trials)
    if metric.kind.once:
        return _counted(table, spec, column)
    if not wanted.summary.keys() & SPREADS:
        raise Invalid(
            f"a total or a mean does not show the spread; give --metric {metric.key}:{metric.type},"
            "sd=COLUMN, or variance=COLUMN"
        )
    values = numbers(table, column, spec.decimal)
    return np.where(trials == 0, 0, values * trials) if "mean" in wanted.summary else values


def _refuse_coarse(table: Table, column: str, rates: Floats, trials: Floats) -> None:
    text = table.text(column)
    digits = rf"coalesce(len(regexp_extract({text}, '[.,](\d+)', 1)) + 2 * contains({text}, '%')::INT, 0)"
    last_digit = 10.0 ** -table.array(digits).max()
    coarse = (rates % 1 > 0) & (trials * last_digit**2 > COARSEST_RATE**2 * rates * (1 - rates))
    table.require(coarse, column, "has too few digits for so many subjects; give more, or the conversions")


def _moments(
    table: Table,
    spec: TableSpec,
    wanted: WantedMetric,
    trials: Floats,
    total: Floats,
    variants: groups.Variants,
) -> Moments:
    column = wanted.column
    if wanted.metric.kind.once:
        if not spec.event:
            table.require(total > trials, column, f"is more than the row's {spec.trials!r}")
        halves = np.bincount(variants.codes, 2 * total - 1)
        if not (wanted.typed or spec.event or halves.any()) and total.max() == 1 < trials.max():
            raise Question(
                f"column {column!r} is yes in half of the rows and no in the others, so it may be the "
                f"outcome of all the row's subjects. If so, give --event {column!r} and its yes as the "
                f"--metric. If it counts conversions, give --metric {column}:conversion"
            )
        return Moments.of_rates(trials, total)
    variance = np.zeros(table.rows)  # the subjects of a row of frequencies are all alike
    for name in wanted.summary.keys() & SPREADS:
        spread = np.where(trials > 1, numbers(table, wanted.summary[name], spec.decimal), 0)
        if spec.empty != "zero":
            table.require(
                np.isnan(spread), wanted.summary[name], "is not a number; give --empty zero if it means 0"
            )
        table.require(spread < 0, wanted.summary[name], f"is not a {SPREADS[name]}")
        variance = np.nan_to_num({"sd": spread**2, "variance": spread, "se": spread**2 * trials}[name])
        table.require((trials == 0) & (total != 0), column, "is the total of no subjects")
    if wanted.summary and not wanted.summary.keys() & {"mean", "total"}:
        # Without negative values, the spread is widest where one subject has the whole total.
        too_small = ((total > 0) & (variance * trials > 1.1 * total**2))[variance > 0]
        if (too_small.any() and too_small.all()) or MEANS.intersection(words(column)):
            raise Invalid(
                f"column {column!r} would be read as each row's total; add ,mean={column} to the metric, "
                f"or ,total={column} if it is the total"
            )
    return Moments(Sample(trials, total, variance * np.maximum(trials - 1, 0)), trials)
