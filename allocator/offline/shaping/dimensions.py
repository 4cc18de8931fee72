"""The columns of a table of totals that tell a variant's rows apart, such as the day or the device."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from allocator.model.errors import Invalid
from allocator.offline.files.table import Table
from allocator.offline.files.times import times
from allocator.offline.shaping.table_spec import TableSpec
from allocator.stats.arrays import Bools, Floats, Ints

# A column of numbers is one more figure, unless this share of its rows has a value that another variant has.
SHARED = 0.8


class Dimension(NamedTuple):
    column: str
    codes: Ints  # of each row, from 0 in order of appearance; an empty cell is a value too
    numbered: Bools  # whether the cell is one of a series, as dates and "Week 3" are
    order: Floats | None  # if every cell is a time or a number
    dated: bool


def dimensions(table: Table, spec: TableSpec, variant: Ints) -> list[Dimension]:
    """Those with the fewest values come first."""
    if np.bincount(variant + 1).max() == 1:
        return []
    found = []
    for column in table.fields:
        if column == spec.variant or column in spec.figures:
            continue
        text = table.text(column)
        codes = np.unique(table.first_alike(column), return_inverse=True)[1]
        numbered = table.array(f"coalesce(regexp_matches({text}, '\\d'), false)")
        figure = table.array(
            rf"coalesce(regexp_full_match({text}, '[^\pL\d]*[\d\pZ.,]+[^\pL\d]*'), true)"
        ).all()
        order = None
        if numbered.all():
            with suppress(Invalid):
                order = times(
                    table, column, spec.time_format if column == spec.time else None, order_only=True
                )
        if order is None and numbered.any():
            numbered = numbered & _like_most(table, text, numbered)
        dated = column == spec.time or (order is not None and order.min() > 0)
        variants_with = np.bincount(codes[np.unique(crossed(codes, variant + 1), return_index=True)[1]])
        shared = (variants_with[codes] > 1).mean() >= SHARED
        if codes.any() and (shared or not figure or column == spec.time):
            found.append(Dimension(column, codes, numbered, order, dated))
    return sorted(found, key=lambda one: one.codes.max())


def _like_most(table: Table, text: str, among: Bools) -> Bools:
    """Whether a cell has as many numbers as most, and starts as they do. "Week 1" among dates does not."""
    shape = table.array(
        rf"coalesce(2 * len(regexp_extract_all({text}, '\d+')) + regexp_matches({text}, '^\d')::INT, 0)"
    )
    return np.asarray(shape == np.bincount(shape[among]).argmax())


def crossed(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each pair of codes that occurs."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
