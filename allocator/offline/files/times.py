"""A column of times, as Unix seconds. A time without a zone is in UTC."""

import duckdb
import numpy as np

from allocator.model.errors import Invalid
from allocator.offline.files.table import Table
from allocator.stats.arrays import Bools, Floats

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
DAY_FIRST, MONTH_FIRST = (
    [mark.join((*order, year)) for mark in "/.-" for year in ("%y", "%Y")]
    for order in (("%d", "%m"), ("%m", "%d"))
)
SPREADSHEET_DAYS = 25_569  # from its day 0 to 1970


def iso_time(text: str) -> str:
    """SQL for the Unix time of a text that starts with its year, and NULL for any other."""
    # Unchecked, the cast would take 01/02/03 for the year 1.
    year_first = f"{text} LIKE '____-%' OR {text} LIKE '____/%'"
    # The cast that knows zones takes three times as long.
    zoned = f"contains({text}, '+') OR {text} LIKE '%:%-%' OR {text}[-1] > '9'"
    time = f"if({zoned}, epoch_us(try_cast({text} AS TIMESTAMPTZ)), epoch_us(try_cast({text} AS TIMESTAMP)))"
    return f"CASE WHEN {year_first} THEN {time} / 1e6 END"


def has_date(table: Table, column: str) -> Bools:
    """Whether each cell starts like a date, in any order of its parts."""
    date = r"^(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\.?[- ]\pL{3,}\.?[- ]\d{2,4}|\pL{3,}\.? \d\d?,? \d{4})"
    return np.asarray(table.array(f"coalesce(regexp_matches({table.text(column)}, ?), false)", date))


def times(table: Table, column: str, spelling: str | None = None, *, order_only: bool = False) -> Floats:
    """`spelling` is a strptime format. With `order_only`, any numbers will do."""
    field = table.fields[column]
    if column in table.typed:
        return np.asarray(table.array(field))

    def read(timestamp: str, *parameters: object) -> Floats:
        values: Floats = table.array(f"coalesce(epoch_us({timestamp}) / 1e6, 'NaN')", *parameters)
        return values

    if spelling:
        try:
            values = read(f"try_strptime({field}, ?)", spelling)
        except duckdb.Error:
            raise Invalid(f"--time-format {spelling!r} is not a strptime format") from None
        table.require(~np.isfinite(values), column, f"is not a time like {spelling}")
        return values

    readings: list[Floats] = [table.array(f"coalesce({iso_time(field)}, 'NaN')")]
    if np.isfinite(readings[0]).all():
        return readings[0]
    numbers = table.array(f"coalesce(try_cast({field} AS DOUBLE), 'NaN')")
    if np.isfinite(numbers).all():
        return _counted(table, column, numbers, order_only)
    readings.append(numbers)
    tidied = f"replace(regexp_replace({field}, '(\\d)T(\\d)', '\\1 \\2'), ',', '')"
    for dates in (DAY_FIRST, MONTH_FIRST, NAMED_MONTHS):
        formats = [date + clock for date in dates for clock in CLOCKS]
        readings.append(read(f"try_strptime({tidied}, {formats})"))
    best, second = sorted(readings, key=lambda one: -np.isfinite(one).sum())[:2]
    cause = "is not a time, or is not written like the rest of the column; --time-format takes any spelling"
    table.require(~np.isfinite(best), column, cause)
    if np.isfinite(second).all():
        cause = "may have the day or the month first; give --time-format, such as '%d/%m/%Y %H:%M'"
        table.require(best != second, column, cause)
    return best


def _counted(table: Table, column: str, numbers: Floats, order_only: bool) -> Floats:
    """Each unit is known by its size, as long as the dates are between about 1973 and 2100."""
    low, high = numbers.min(), numbers.max()
    if low > 27_000 and high < 73_000:
        return np.round((numbers - SPREADSHEET_DAYS) * 86_400, 3)
    for per_second in (1, 1e3, 1e6, 1e9):
        if low / per_second > 1e8 and high / per_second < 4.1e9:
            return numbers / per_second
    if not order_only:
        table.refuse(
            int(numbers.argmin()), column, "is a number of no known unit, so a window cannot be applied"
        )
    # A minute a step, so that no step passes for a skewed clock.
    return np.unique(numbers, return_inverse=True)[1].astype(np.float64) * 60
