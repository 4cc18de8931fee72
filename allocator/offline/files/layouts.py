"""Where the columns that were asked for are, in each format."""

import csv
from collections.abc import Iterable
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from allocator.model.errors import Invalid
from allocator.offline.files.table import folded, listed

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 50
SPACES = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


class Layout(NamedTuple):
    """All text here but the separator is SQL, in which "#" is the row's number."""

    relation: str
    parameters: dict[str, Any]
    cells: list[str]  # one for each column asked for
    keep: str = "true"
    misshapen: str = "false"
    separator: str | None = None


def fit(row: Iterable[str], columns: list[str]) -> int:
    """How many of the columns this row would name, were it the header."""
    return len(set(map(folded, row)) & set(map(folded, columns)))


def _matches(header: list[str], column: str) -> list[int]:
    if found := [at for at, name in enumerate(header) if folded(name) == folded(column)]:
        return found
    raise Invalid(f"there is no column {column!r}; the columns are {listed([one for one in header if one])}")


def _position(header: list[str], column: str) -> int:
    found = _matches(header, column)
    found = [at for at in found if header[at].strip() == column] or found
    if len(found) > 1:
        raise Invalid(f"columns {found[0] + 1} and {found[1] + 1} are both called {column!r}")
    return found[0]


def typed(database: DuckDBPyConnection, relation: str, where: dict[str, Any], columns: list[str]) -> Layout:
    header = [row[0] for row in database.execute(f"DESCRIBE FROM {relation}", where).fetchall()]
    names = ['"' + header[_position(header, column)].replace('"', '""') + '"' for column in columns]
    return Layout(relation, where, [f"source.{name}::VARCHAR" for name in names])


def json(database: DuckDBPyConnection, where: dict[str, Any], columns: list[str]) -> Layout:
    relation = "read_json_objects($path, format = 'auto', compression = $compression)"
    found = database.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {relation} ORDER BY 1", where)
    keys = [key for (key,) in found.fetchall()]
    matches = [_matches(keys, column) for column in columns]
    pointers = {
        f"k{at}": "/" + keys[at].replace("~", "~0").replace("/", "~1") for one in matches for at in one
    }
    cells = ["coalesce(" + ", ".join(f"json ->> $k{at}" for at in one) + ")" for one in matches]
    return Layout(relation, where | pointers, cells)


def delimited(database: DuckDBPyConnection, where: dict[str, Any], columns: list[str]) -> Layout:
    """The header is the first row that has the columns asked for, so a title may stand above it.

    That also settles the separator, and DuckDB's sniffer cannot: on a ragged file it takes whole lines
    for cells, or skips rows without a word.
    """
    whole_lines = _read_csv(
        ["line", "spare"], "delim = chr(1), quote = chr(3), escape = chr(3), buffer_size = 2097152"
    )
    top = database.execute(f"SELECT line || chr(10) FROM {whole_lines} LIMIT {ROWS_ABOVE_HEADER}", where)
    lines = [line for (line,) in top.fetchall() if line]
    candidates = [
        (separator, number, [cell.strip(SPACES) for cell in row])
        for separator in SEPARATORS
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1)
    ]
    separator, number, header = max(
        candidates,
        key=lambda one: (fit(one[2], columns), -one[1], len(one[2])),
        default=(",", 0, []),
    )
    # With spare columns, a row that is too long shows instead of being cut.
    fields = [f"f{at}" for at in range(len(header) + 3)]
    cells = [fields[_position(header, column)] for column in columns]
    named = max(at for at, name in enumerate(header) if name) + 1
    # After a quote that is never closed, one cell holds the rows that follow.
    row = rf"\n[^\n{separator}]*([{separator}][^\n{separator}]*){{{len(header) - 1}}}(\n|$)"
    swallowing = (
        _both(f"contains({field}, chr(10))", f"regexp_matches({field}, '{row}')") for field in fields[:named]
    )
    spare = fields[len(header) :]
    too_long = _both(f"{spare[0]} IS NOT NULL", f"NOT {_blank(spare)}")
    blank = _both("ascii(f0) NOT BETWEEN 33 AND 126", _blank(fields))
    return Layout(
        _read_csv(fields, f"delim = '{separator}', quote = '\"', escape = '\"'"),
        where,
        cells,
        keep=f'"#" > {number} AND NOT {blank}',
        misshapen=" OR ".join([f"{fields[named - 1]} IS NULL", too_long, *swallowing]),
        separator=separator,
    )


def _read_csv(fields: list[str], dialect: str) -> str:
    """No cell is NULL but those that a short row lacks."""
    types = ", ".join(f"{field}: 'VARCHAR'" for field in fields)
    return (
        f"read_csv($path, {dialect}, columns = {{{types}}}, compression = $compression, "
        "auto_detect = false, header = false, nullstr = chr(2), "
        "null_padding = true, strict_mode = false, parallel = false)"
    )


def _both(rare: str, slow: str) -> str:
    """AND, which would try both on every row."""
    return f"CASE WHEN {rare} THEN {slow} ELSE false END"


def _blank(fields: list[str]) -> str:
    return f"trim(concat({', '.join(fields)}), $spaces) = ''"


def trimmed(cell: str) -> str:
    """NULL if nothing is left. Trimming a list of characters is slow, and few cells need it."""
    plain = f"ascii({cell}) BETWEEN 33 AND 126 AND ascii({cell}[-1]) BETWEEN 33 AND 126"
    return f"CASE WHEN {plain} THEN {cell} ELSE nullif(trim({cell}, $spaces), '') END"
