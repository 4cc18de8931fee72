"""Rows that add up other rows, known by their numbers, whatever they are called."""

import re

import numpy as np

from allocator.counts.moments import sum_by
from allocator.model.errors import Invalid
from allocator.offline.files.table import Question, Table, folded, listed
from allocator.offline.shaping.dimensions import Dimension, dimensions
from allocator.offline.shaping.table_spec import TableSpec
from allocator.stats.arrays import Bools, Floats, Ints

# A total of unique visitors is less than the sum of its rows, so there the name is all that shows it.
NAMED_TOTAL = re.compile(
    r"\b((grand |sub-?)?totals?|totale|totaal|gesamt|summe|sum|итого|合計)\b|^(all|overall)$"
)
MOST_SUMS = 60  # that a higher sum adds up, unless it is of everything
KEEP = "or give --keep-subtotals if its subjects are in no other row"


def without_subtotals(table: Table, spec: TableSpec, figures: Floats) -> tuple[Table, Bools]:
    """The table and which rows it kept. `figures` has each row's subjects, and then its metrics' totals."""
    kept = np.ones(table.rows, dtype=bool)
    if spec.keep_subtotals:
        return table, kept
    variant, names = table.labels(spec.variant)
    by_variant = variant + 1  # a row of sums may name none
    found = dimensions(table, spec, variant)
    meant = [folded(name) in spec.named_variants for name in ("", *names)]
    numbered = np.array([False, *(bool(re.search(r"\d", name)) for name in names)])[by_variant]
    variants = Dimension(spec.variant, by_variant, numbered | np.array(meant)[by_variant], None, False)
    # A sum has a word, or nothing, for a label: a date among dates is never one, nor is the control.
    alone = np.bincount(by_variant)[by_variant] == 1
    labelled = np.any([~one.numbered for one in found], axis=0) if found else True
    possible = (by_variant == 0) | np.where(alone, ~variants.numbered, labelled)
    while True:
        rows = np.flatnonzero(kept)
        levels = (
            _level(one, rows, 0 * rows if one is variants else by_variant[rows], figures)
            for one in (variants, *found)
        )
        sums = next((one for one in levels if one.any()), None)
        if sums is None:
            sums = _in_runs(figures[rows], by_variant[rows])
            if not (sums.any() and possible[rows[sums]].all()):
                break
        kept[rows[sums]] = False

    for one in found:
        _refuse_near_total(table, one, np.flatnonzero(kept), by_variant, figures[:, 0])
    labels: list[str] = []
    for one in (*found, variants) if not kept.all() else ():
        codes, texts = table.labels(one.column)
        labels += [texts[at] for at in np.setdiff1d(codes[~kept], codes[kept]) if at >= 0]
    called = f" ({listed([*dict.fromkeys(labels)])})" * bool(labels)
    return table.only(kept, f"as sums of other rows{called}"), kept


def _equal(one: Floats, other: Floats) -> Bools:
    """In every figure. Whole numbers must be exactly, and others but for rounding."""
    slack = np.where((one % 1 > 0) | (other % 1 > 0), 1e-3 * np.abs(one), 0)
    return np.asarray((np.abs(one - other) <= slack).all(axis=-1))


def _by_level(codes: Ints, group: Ints, figures: Floats) -> Floats:
    """[level, group, figure]"""
    levels, groups = int(codes.max()) + 1, int(group.max()) + 1
    return sum_by(figures, codes * groups + group, levels * groups).reshape(levels, groups, -1)


def _level(dimension: Dimension, rows: Ints, group: Ints, figures: Floats) -> Bools:
    """The rows of the one value, such as "Total", that is the sum of two or more others in every group."""
    codes = dimension.codes[rows]
    words = np.unique(codes[~dimension.numbered[rows]])
    if not len(words) or len(np.unique(codes)) < 3:
        return np.zeros(len(rows), dtype=bool)
    sums = _by_level(codes, group, figures[rows])
    own, others = sums[words], sums.sum(axis=0) - sums[words]
    absent = ~own.any(axis=-1)
    several = (sums[..., 0] > 0).sum(axis=0) > 2
    is_sum = np.asarray((_equal(own, others) | absent).all(axis=1) & (~absent & several).any(axis=1))
    # One variant's segment may match by chance, so a value that others lack must be no variant's own.
    is_sum &= ~np.logical_and(absent, sums.any(axis=(0, 2)))[:, 1:].any(axis=1)
    return np.isin(codes, words[is_sum][-1:])


def _in_runs(figures: Floats, variant: Ints) -> Bools:
    """Rows that each sum the rows above them, or below, as in a pivot table: in all, or in every variant."""
    groups = [np.flatnonzero(variant == at) for at in np.unique(variant[variant > 0])]
    for runs in ([np.arange(len(variant))], groups):
        for step in (1, -1):
            closing = [_closing(figures[rows[::step]])[::step] for rows in runs]
            if closing and all(one.any() for one in closing):
                sums = np.zeros(len(variant), dtype=bool)
                sums[np.concatenate(runs)] = np.concatenate(closing)
                return sums
    return np.zeros(len(variant), dtype=bool)


def _closing(figures: Floats) -> Bools:
    """Rows that are the sum of those since the last such row. Every row must be in a sum, or none is one."""
    sums, so_far = np.zeros(len(figures), dtype=bool), np.zeros(figures.shape[1])
    # The last row is the sum of the rows just above it, or of all and so a whole share of the column.
    size, above = figures[-1, 0], figures[-2::-1, 0].cumsum()
    if len(figures) < 3 or not size or (size not in above and above[-1] % size):
        return sums
    starts = [0]
    for at, row in enumerate(figures):
        bases = [so_far]
        if at == starts[-1]:  # after a sum, there may be the sum of several such
            recent = [0, *starts[-MOST_SUMS:-1]]
            bases = [figures[first:at][~sums[first:at]].sum(axis=0) for first in recent]
        if row[0] and _equal(row, np.array(bases)).any():
            sums[at], so_far = True, 0 * so_far
            starts.append(at + 1)
        else:
            so_far = so_far + row
    of_several = (sums[2:] & ~sums[1:-1] & ~sums[:-2]).any()
    return sums & (sums[-1] and of_several)


def _refuse_near_total(table: Table, dimension: Dimension, rows: Ints, variant: Ints, trials: Floats) -> None:
    """A word whose rows seem to sum up the others, though not exactly in every figure."""
    codes, numbered = dimension.codes[rows], dimension.numbered[rows]
    sizes = _by_level(codes, variant[rows], trials[rows, None])[..., 0]
    of_numbered = sizes[np.unique(codes[numbered])]
    for code in np.unique(codes[~numbered])[:MOST_SUMS]:
        own, others = sizes[code], sizes.sum(axis=0) - sizes[code]
        row = int(rows[(codes == code).argmax()])
        spelt, names = table.spellings(dimension.column)
        name, largest = names[spelt[row]], own.sum() == sizes.sum(axis=1).max()
        doubtful = [
            largest and others.any() and NAMED_TOTAL.search(folded(name)),
            (own == others).all() and (own % 10).any() and len(sizes) > 2,  # round numbers may be by design
            len(of_numbered) > 1 and 0.8 <= own.sum() / (of_numbered.sum() or 1) <= 1.05,  # a sum of dates
            len(of_numbered) > 1 and (abs(own - of_numbered.mean(axis=0)) <= 0.5).all(),  # their average
        ]
        if any(doubtful):
            where = f"{dimension.column}!={name}"
            raise Question(
                f"{table.cell(row, dimension.column)} looks like a total or an average, but is not exactly "
                f"the sum of the other rows; leave it out with --where {where!r}, {KEEP}",
                where=where,
            )


def refuse_repeats(table: Table, spec: TableSpec, variant: Ints, figures: Floats) -> None:
    """Refuse the same subjects under each value of a column, such as once for each metric."""
    for one in () if spec.keep_subtotals else dimensions(table, spec, variant):
        sums = _by_level(one.codes, variant, figures)
        repeated = len(sums) == 2 or table.rows > sums[..., 0].size  # a part and its total, or breakdowns
        alike = repeated and _equal(sums, sums[:1]).all() and not one.numbered.all() and not spec.event
        # Round numbers may be equal by design.
        as_many = (
            (sums[..., 0] == sums[0, :, 0]).all()
            and len(set(sums[0, :, 0])) > 1
            and (sums[0, :, 0] % 10).any()
        )
        if not one.dated and (alike or as_many):
            raise Invalid(
                f"each value of column {one.column!r} has as many subjects as the others, so they may be the "
                f"same subjects; choose one with --where, take --each {one.column!r}, {KEEP}"
            )
