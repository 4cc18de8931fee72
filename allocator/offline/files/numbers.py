"""A column of numbers, or of yes and no. One spelling must fit the whole column."""

import numpy as np

from allocator.model.fields import LARGEST_VALUE
from allocator.offline.files.table import Table
from allocator.stats.arrays import Floats

WORDS = {
    "1": ("true", "t", "yes", "y"),
    "0": ("false", "f", "no", "n"),
    "NaN": ("na", "n/a", "nan", "null", "none"),
}


def numbers(table: Table, column: str, decimal: str | None = None, *, whole: bool = False) -> Floats:
    """NaN where the cell is empty. `decimal` is the decimal mark, if the user gave it.

    Among `whole` numbers, a mark is for thousands.
    """
    field = table.fields[column]
    plain = f"CASE WHEN NOT contains({field}, '_') THEN try_cast({field} AS DOUBLE) END"
    values = _read(table, field, plain)
    # Where semicolons separate cells, 1.234 is as likely to be a thousand.
    if table.separator and (whole or decimal == "," or table.separator == ";" or np.isinf(values).any()):
        readings = [_read(table, field, _spelled(field, mark)) for mark in decimal or ".,"]
        if whole and not decimal:
            # Between commas, 3.125 is more likely a percentage in the wrong column than thousands.
            possible = readings[:1] if table.separator == "," else readings
            readings = [
                one for one in possible if not (np.modf(one)[0] != 0)[np.isfinite(one)].any()
            ] or possible
        values = min(readings, key=lambda one: np.isinf(one).sum())
        if not np.isinf(readings).any():
            differ = np.abs(readings[0] - readings[-1]) > 0
            table.require(
                differ, column, "may have a decimal mark or a thousands mark; give --decimal . or ,"
            )
    table.require(np.isinf(values), column, "is not a number, or is not written like the rest of the column")
    table.require(np.abs(values) > LARGEST_VALUE, column, f"is beyond ±{LARGEST_VALUE:g}")
    return values


def _read(table: Table, field: str, number: str) -> Floats:
    """Infinite where the cell cannot be read."""
    words = " ".join(
        f"WHEN lower({field}) IN {spellings} THEN '{value}'" for value, spellings in WORDS.items()
    )
    otherwise = f"CASE WHEN {field} IS NULL THEN 'NaN' {words} ELSE 'Infinity' END::DOUBLE"
    values: Floats = table.array(f"coalesce({number}, {otherwise})")
    return values


def _spelled(field: str, mark: str) -> str:
    grouping = ("," if mark == "." else ".") + " \u00a0\u202f’"
    whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+"
    pattern = rf"[-+−]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
    cleaned = f"translate({field}, '{mark}−{grouping}', '.-')"
    return f"CASE WHEN regexp_full_match({field}, '{pattern}') THEN try_cast({cleaned} AS DOUBLE) END"
