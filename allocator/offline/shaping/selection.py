"""Which rows are analysed: those that pass --where and are data, and the groups of --each."""

import operator
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from allocator.model.errors import Invalid
from allocator.offline.files.numbers import numbers
from allocator.offline.files.table import Table, listed, merged
from allocator.offline.files.times import times
from allocator.offline.shaping.dimensions import crossed
from allocator.offline.shaping.table_spec import TableSpec
from allocator.stats.arrays import Bools, Floats, Ints

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
QUOTED = r""""[^"]*"|'[^']*'"""
TEST = re.compile(
    rf"\s*(?P<open>\(?)\s*(?P<column>{QUOTED}|[^=!<>]+?)\s*(?P<sign>[<>!=]=|<>|[=<>])\s*(?P<value>{QUOTED}|.*?)"
    r"\s*(?P<close>\)?)(?:\s+(?P<joiner>and|or)\s+(?=[^=<>]+[=<>])|\s*$)",
    re.IGNORECASE,
)
LAST_ROWS = 20  # among which remarks and sums are looked for
MOST_SUMMARIES = 6  # rows at the end of a variant's subjects: their sum, their mean and the like
MOST_GROUPS = 10_000
SPREADSHEET_ROWS = 2**20


class Test(NamedTuple):
    column: str
    sign: str
    value: str


class Filter(NamedTuple):
    """One --where: a row passes if it passes every test of any alternative."""

    text: str
    alternatives: list[list[Test]]

    @classmethod
    def parse(cls, text: str) -> "Filter":
        alternatives: list[list[Test]] = [[]]
        at, bracketed, more = 0, False, True
        while more and (found := TEST.match(text, at)):
            bracketed |= bool(found["open"])
            value = found["value"] + ("" if bracketed else found["close"])
            bracketed &= not found["close"]
            column, value = (
                one[1:-1] if re.fullmatch(QUOTED, one) else one for one in (found["column"], value)
            )
            alternatives[-1].append(Test(column, found["sign"], value))
            at, more = found.end(), bool(found["joiner"])
            if (found["joiner"] or "").lower() == "or":
                alternatives.append([])
                if bracketed:
                    raise Invalid(f"--where {text!r}: brackets cannot hold an `or`; repeat --where instead")
        if more or bracketed:
            raise Invalid(
                f"--where takes tests like country=FR or age>=18, joined by `and` and `or`, not {text!r}"
            )
        return cls(text, alternatives)

    @property
    def columns(self) -> list[str]:
        return [test.column for tests in self.alternatives for test in tests]

    def apply(self, table: Table, spec: TableSpec) -> Table:
        passes = [
            np.all([_passes(table, spec, test) for test in tests], axis=0) for tests in self.alternatives
        ]
        return table.only(np.any(passes, axis=0), f"by --where {self.text!r}")


def _passes(table: Table, spec: TableSpec, test: Test) -> Bools:
    column, sign, value = test
    if sign in ORDERS:
        try:
            limit, is_time = float(value), False
        except ValueError:
            limit, is_time = _time(value), True
        if not is_time:
            return np.asarray(ORDERS[sign](numbers(table, column, spec.decimal), limit))
        passes: Bools = table.array(table.filled(column)).copy()
        dated = table.only(passes, f"for an empty {column}")
        passes[passes] = ORDERS[sign](times(dated, column, spec.time_format), limit)
        return passes
    text = f"coalesce({table.text(column)}, '')"
    # A spreadsheet's 40.0 is 40.
    equal: Bools = table.array(f"lower({text}) IN (lower($1), $1 || '.0', $1 || '.00', $1 || ',00')", value)
    # A test that changes nothing is likely to be misspelt. One for empty cells is not.
    if value and not equal.any():
        found = table.query(f"SELECT DISTINCT {text} FROM cells ORDER BY 1 LIMIT 21")
        raise Invalid(
            f"--where: no row has {value!r} in column {column!r}, "
            f"which has {listed([one for (one,) in found])}"
        )
    return equal if sign in ("=", "==") else ~equal


def _time(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(f"--where compares with a number, or a time like 2026-03-01, not {text!r}") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def without_strays(table: Table, spec: TableSpec) -> Table:
    """Spreadsheets leave rows that are no data: formulas filled down too far, a remark, a sum at the end."""
    variant, others = table.text(spec.variant), [one for one in spec.wanted.columns if one != spec.variant]
    filled = " + ".join(f"({table.filled(one)})::SMALLINT" for one in others or [spec.variant])
    if table.array(f"{variant} IS NULL OR {filled} = 0").any():
        stray = _strays(table, spec, table.array(filled))
        table = table.only(~stray, "as they have no variant, or nothing else")
    return table if spec.trials or spec.event or table.rows > SPREADSHEET_ROWS else _without_sums(table, spec)


def _strays(table: Table, spec: TableSpec, filled: Ints) -> Bools:
    """`filled` is how many cells each row has, besides its variant."""
    unnamed = table.array(f"{table.text(spec.variant)} IS NULL")
    stray: Bools = unnamed & (filled == 0)
    # At the end, a lone cell is a remark or a sum, unless it is the name of a variant.
    last = unnamed & (filled == 1) & (not spec.trials)
    if not filled[-1]:
        alike = table.first_alike(spec.variant) + 1
        last |= (filled == 0) & (np.bincount(alike)[alike] == 1)
    stray[-LAST_ROWS:] |= np.logical_and.accumulate((stray | last)[::-1][:LAST_ROWS])[::-1]
    return stray


def _without_sums(table: Table, spec: TableSpec) -> Table:
    """Among subjects: a first or last row that sums all the others, or all those of its variant."""
    if spec.keep_subtotals or not spec.measured:
        return table
    column = spec.measured[0].source
    try:
        values = np.nan_to_num(numbers(table, column, spec.decimal))
    except Invalid:  # which is raised in its turn
        return table
    if values.max() <= 1:
        return table
    variant = table.labels(spec.variant).codes + 1
    sums = np.zeros(table.rows, dtype=bool)
    for end in (0, -1):
        apart = variant[end] == 0 or (variant == variant[end]).sum() == 1 < len(np.unique(variant)) - 1
        shares = (2, 3) if apart else ()  # with the variants' own sums, it is a third of the column
        sums[end] = any(
            values[end] and np.isclose(share * values[end], values.sum(), rtol=1e-9) for share in shares
        )
    with_values = np.flatnonzero(np.bincount(variant, values * ~sums) > 0)
    for step in (1, -1):
        members = (np.flatnonzero((variant == at) & ~sums)[::step] for at in with_values)
        ends = list(takewhile(len, (rows[_summary_start(values[rows]) :] for rows in members)))
        # In a small table a subject may well have half of its variant's total.
        if ends and len(ends) == len(with_values) and np.bincount(variant, values != 0).max() > 4:
            sums[np.concatenate(ends)] = True
            break
    return table.only(~sums, "as sums of other rows")


def _summary_start(values: Floats) -> int:
    """Where the last few rows begin, if one of them is the sum of all before. Otherwise the end."""
    for start in range(len(values) - 1, max(len(values) - MOST_SUMMARIES, 1) - 1, -1):
        total = values[:start].sum()
        of_several = start == len(values) - 1 or np.count_nonzero(values[:start]) > MOST_SUMMARIES
        if total > 0 and of_several and np.isclose(values[start:], total, rtol=1e-6).any():
            return start
    return len(values)


def each(table: Table, columns: list[str]) -> Iterator[tuple[dict[str, str], Table]]:
    """The rows that share their values in these columns, in order of appearance."""
    labels = [merged(table.spellings(column), (), str) for column in columns]  # as ids, aB is not Ab
    group = np.zeros(table.rows, np.intp)
    for column, (codes, _) in zip(columns, labels, strict=True):
        table.require(
            codes < 0, column, f"names no group for --each; --where '{column}!=' leaves such rows out"
        )
        group = crossed(group, codes)
    if group.max() >= MOST_GROUPS:
        raise Invalid(f"--each makes {group.max() + 1:,} groups, and the limit is {MOST_GROUPS:,}")
    members = sorted(
        np.split(group.argsort(kind="stable"), np.bincount(group).cumsum()[:-1]), key=lambda rows: rows[0]
    )
    for rows, part in zip(members, table.parts(members), strict=True):
        yield (
            {column: names[codes[rows[0]]] for column, (codes, names) in zip(columns, labels, strict=True)},
            part,
        )
