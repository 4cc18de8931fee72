"""Rows that add up other rows, known by their numbers, whatever they are called."""

import re

import numpy as np

from allocator.counts.moments import sum_by
from allocator.model.errors import Invalid
from allocator.offline.files.loading import SOURCE, words
from allocator.offline.files.table import Question, Table, folded, listed
from allocator.offline.shaping.dimensions import Dimension, dimensions
from allocator.offline.shaping.table_spec import TableSpec
from allocator.stats.arrays import Bools, Floats, Ints

# A total of unique visitors is less than the sum of its rows: as a rule by a little, which its numbers show.
NEAR = 0.9, 1.05
# Where it is far less, its name is all that shows it.
NAMED_TOTAL = re.compile(
    r"\b((grand |sub-?)?totals?|totale|totaal|(ins)?gesamt|summe|sum|итого|合計)\b"
    r"|^(all|overall|alle|tous|todos|tutti)\b(?! others?\b)"
)
# Round numbers of subjects may be equal by design, but not under a column with such a name.
GOALS = {"metric", "goal", "kpi", "event", "step"}
MOST_BREAKDOWNS = 6
MANY_SUBJECTS = 20  # in a row, which then does not match other rows by chance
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
        _refuse_near_total(table, one, np.flatnonzero(kept), by_variant, figures)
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
    named = np.unique(codes[~dimension.numbered[rows]])
    if not len(named) or len(np.unique(codes)) < 3:
        return np.zeros(len(rows), dtype=bool)
    sums = _by_level(codes, group, figures[rows])
    own, others = sums[named], sums.sum(axis=0) - sums[named]
    absent = ~own.any(axis=-1)
    several = (sums[..., 0] > 0).sum(axis=0) > 2
    is_sum = np.asarray((_equal(own, others) | absent).all(axis=1) & (~absent & several).any(axis=1))
    # One variant's segment may match by chance, so a value that others lack must be no variant's own.
    is_sum &= ~np.logical_and(absent, sums.any(axis=(0, 2)))[:, 1:].any(axis=1)
    return np.isin(codes, named[is_sum][-1:])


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


def _refuse_near_total(
    table: Table, dimension: Dimension, rows: Ints, variant: Ints, figures: Floats
) -> None:
    """A word whose rows seem to sum up the others, though not exactly in every figure."""
    codes, numbered = dimension.codes[rows], dimension.numbered[rows]
    sums = _by_level(codes, variant[rows], figures[rows])
    sizes = sums[..., 0]
    of_numbered = sizes[np.unique(codes[numbered])]
    for code in np.unique(codes[~numbered])[:MOST_SUMS]:
        own, others = sizes[code], sizes.sum(axis=0) - sizes[code]
        row = int(rows[(codes == code).argmax()])
        spelt, names = table.spellings(dimension.column)
        name, largest = names[spelt[row]], own.sum() == sizes.sum(axis=1).max()
        rest = sums.sum(axis=0) - sums[code]
        near = ((NEAR[0] * rest <= sums[code]) & (sums[code] <= NEAR[1] * rest)).all()
        by_numbers = [
            near and len(sizes) > 2 and sums.shape[-1] > 1 and (own != others).any(),
            (own == others).all() and (own % 10).any() and len(sizes) > 2,  # round numbers may be by design
            len(of_numbered) > 1 and 0.8 <= own.sum() / (of_numbered.sum() or 1) <= 1.05,  # a sum of dates
            len(of_numbered) > 1 and (abs(own - of_numbered.mean(axis=0)) <= 0.5).all(),  # their average
        ]
        by_name = largest and others.any() and NAMED_TOTAL.search(folded(name))
        if by_name or (any(by_numbers) and own.max() >= MANY_SUBJECTS):
            where = f"{dimension.column}!={name}"
            raise Question(
                f"{table.cell(row, dimension.column)} looks like a total or an average, but is not exactly "
                f"the sum of the other rows; leave it out with --where {where!r}, {KEEP}",
                where=where,
            )


def check_repeats(table: Table, spec: TableSpec, variant: Ints, figures: Floats) -> list[str]:
    """Refuse a table that has the same subjects in several rows, none of which is a sum. Gives notes."""
    if spec.keep_subtotals or np.bincount(variant).max() == 1:
        return []
    found = dimensions(table, spec, variant)
    _refuse_copies(table, [one for one in found if one.column != SOURCE], variant, figures)
    for one in found:
        sums = _by_level(one.codes, variant, figures)
        repeated = len(sums) == 2 or table.rows > sums[..., 0].size  # a part and its total, or breakdowns
        alike = repeated and _equal(sums, sums[:1]).all() and not one.numbered.all() and not spec.event
        is_goal = GOALS.intersection(words(one.column)) and not (spec.event or one.dated)
        if alike or _as_many(sums[..., 0], by_design=not is_goal):
            raise Question(
                f"each value of column {one.column!r} has as many subjects as the others, so they may be the "
                f"same subjects; choose one with --where, take --each {one.column!r}, {KEEP}",
                each=one.column,
            )
        if one.order is None and not spec.event and _has_breakdowns(sums):
            raise Invalid(
                f"the first values of column {one.column!r} add up to the same as the next, so they may be "
                f"the same subjects, broken down in another way; choose some with --where, {KEEP}"
            )
    if not found:  # as in a table for each goal, one below the other
        rows = [figures[variant == at, 0] for at in np.unique(variant)]
        if len(set(map(len, rows))) == 1 and _as_many(np.column_stack(rows), by_design=True):
            raise Invalid(
                "a variant has as many subjects in each of its rows, so they may be the same subjects; "
                f"keep one row for each variant, {KEEP}"
            )
        return ["No column tells a variant's rows apart. They are taken to have different subjects."]
    return []


def _as_many(sizes: Floats, *, by_design: bool) -> bool:
    """Whether each level of [level, variant] has the same subjects. `by_design` excuses round numbers."""
    chosen = by_design and (len(set(sizes[0])) == 1 or not (sizes[0] % 10).any())
    return bool((sizes == sizes[0]).all() and not chosen)


def _has_breakdowns(sums: Floats) -> bool:
    """Whether the levels fall into runs with equal sums, such as the devices and then the countries."""
    so_far = sums.cumsum(axis=0).reshape(len(sums), -1)
    return not (sums[..., 0] == sums[0, :, 0]).all() and any(
        all(_equal(so_far * runs, so_far[-1] * run).any() for run in range(1, runs))
        for runs in range(2, min(MOST_BREAKDOWNS + 1, len(sums)))
    )


def _refuse_copies(table: Table, found: list[Dimension], variant: Ints, figures: Floats) -> None:
    """The same day twice, as where two exports overlap."""
    if day := next((one for one in found if one.dated), None):
        rows = np.column_stack([variant, *(one.codes for one in found), figures])
        copies = figures[:, 0] >= MANY_SUBJECTS
        copies[np.unique(rows, axis=0, return_index=True)[1]] = False
        if set(variant[copies]) == set(variant):
            table.require(
                copies, day.column, f"is in an earlier row with the same figures; remove it, {KEEP}"
            )
