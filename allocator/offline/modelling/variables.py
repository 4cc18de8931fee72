"""The columns that models take, with one entry a subject."""

import re
from typing import NamedTuple, Self

import numpy as np

from allocator.model.errors import Invalid
from allocator.model.fields import require_distinct
from allocator.offline.files.numbers import WORDS, numbers
from allocator.offline.files.table import Labels, Table, folded, listed
from allocator.stats.arrays import Floats, Ints

MOST_LEVELS = 50
CATEGORY = ":category"  # after a column of numbers that are only names, such as those of shops
NUMBER_LIKE = re.compile(r"[-+−$€£]?\s*[.,]?\d[\d.,\s]*[%$€£]?")
UNKNOWN = set(WORDS["NaN"]) - {"none"}  # "none" is a likely name for a plan or a channel

Variable = Floats | Labels  # NaN, or a code of -1, where the cell is empty


class Variables(NamedTuple):
    by_name: dict[str, Variable]
    for_cuped: dict[str, Floats]  # by metric, where its covariates are one column of numbers
    outcomes: list[Labels]
    cluster: Ints | None  # numbered from 0
    has_later_rows: bool  # than those that enrolled the subjects, which are all that was read


class Outcome(NamedTuple):
    """A column of categories."""

    column: str
    ordered: bool
    order: list[str]  # from the lowest; empty where the cells are numbers

    @classmethod
    def parse(cls, text: str) -> Self:
        column, _, order = text.rpartition(":")
        if column and "<" in order:
            levels = [level.strip() for level in order.split("<")]
            require_distinct("level", map(folded, levels))
            return cls(column, True, levels)
        if column and order == "ordered":
            return cls(column, True, [])
        return cls(text.removesuffix(CATEGORY), False, [])


def read_variable(table: Table, name: str, rows: Ints, decimal: str | None) -> Variable:
    if name.endswith(CATEGORY):
        return _categories(table, name.removesuffix(CATEGORY), rows)
    try:
        return numbers(table, name, decimal)[rows]
    except Invalid as unreadable:
        try:
            found = _categories(table, name, rows)
        except Invalid:
            raise unreadable from None
        # A slip in a column of numbers must not turn each of them into a category.
        numeric = np.array([bool(NUMBER_LIKE.fullmatch(one)) for one in found.names], dtype=bool)
        if 2 * numeric[found.codes[found.codes >= 0]].sum() > (found.codes >= 0).sum():
            raise Invalid(f"{unreadable}; if these are categories, write {name}{CATEGORY}") from None
        return found


def _categories(table: Table, column: str, rows: Ints) -> Labels:
    """The commonest first, and only those that these rows have."""
    codes, names = table.labels(column, empty=UNKNOWN)
    codes = codes[rows]
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    order = np.argsort(-sizes, kind="stable")
    kept = [names[at] for at in order if sizes[at]]
    return Labels(np.append(np.argsort(order), -1)[codes], kept)


def read_outcome(table: Table, wanted: Outcome, rows: Ints, decimal: str | None) -> Labels:
    column = wanted.column
    if wanted.ordered and not wanted.order:
        try:
            values = numbers(table, column, decimal)[rows]
        except Invalid as error:
            raise Invalid(f"{error}; for words, give their order: --outcome '{column}:low<high'") from None
        levels = np.unique(values[~np.isnan(values)])
        codes = np.where(np.isnan(values), -1, np.searchsorted(levels, values))
        found = Labels(codes, [f"{level:.12g}" for level in levels[: MOST_LEVELS + 1]])
    else:
        found = _categories(table, column, rows)
    if wanted.order:
        places = {folded(level): at for at, level in enumerate(wanted.order)}
        if strangers := [name for name in found.names if folded(name) not in places]:
            raise Invalid(f"column {column!r} also has {listed(strangers)}, which --outcome does not order")
        place = np.array([places[folded(name)] for name in found.names], dtype=np.intp)
        names = [found.names[at] for at in place.argsort()]
        found = Labels(np.append(place.argsort().argsort(), -1)[found.codes], names)
    # Without an order, an empty cell is an answer like any other.
    size = len(found.names) + (not wanted.ordered and bool((found.codes < 0).any()))
    if not 2 <= size <= MOST_LEVELS:
        has = "more" if size > MOST_LEVELS else size
        raise Invalid(f"the outcome {column!r} must have 2 to {MOST_LEVELS} levels, and has {has}")
    return found
