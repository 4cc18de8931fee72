"""Where the table is in a source, and how to get at each of its columns, in each format."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from duckdb import DuckDBPyConnection

from allocator.model.errors import Invalid
from allocator.offline.files.table import folded, listed

SEPARATORS = ",;\t|"
TOP_LINES = 1000  # in which the header is looked for, and the start of another table
DIGIT = re.compile(r"\d")
SPACES = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


class Layout(NamedTuple):
    """Relations, cells and conditions are SQL, in which "#" is the row's number."""

    relation: str
    parameters: dict[str, Any]
    header: list[str]
    cells: list[str]  # one for each name in the header
    strict: str | None  # the relation's rows below the header, or an error if any is out of shape
    header_row: int = 0
    last_row: int | None = None  # where another table follows
    skipped: str = "false"
    misshapen: str = "false"
    separator: str | None = None

    def matches(self, column: str) -> list[int]:
        names = (name or unnamed(at) for at, name in enumerate(self.header))
        return [at for at, name in enumerate(names) if folded(name) == folded(column)]

    def position(self, column: str) -> int:
        if not (found := self.matches(column)):
            names = listed([name for name in self.header if name])
            raise Invalid(f"there is no column {column!r}; the columns are {names}")
        found = [at for at in found if self.header[at].strip() == column] or found
        if len(found) > 1:
            raise Invalid(f"columns {found[0] + 1} and {found[1] + 1} are both called {column!r}")
        return found[0]


def unnamed(position: int) -> str:
    """What to call a column that has no name of its own."""
    return f"column {position + 1}"


def typed(database: DuckDBPyConnection, relation: str, where: dict[str, Any]) -> Layout:
    header = [row[0] for row in database.execute(f"DESCRIBE FROM {relation}", where).fetchall()]
    cells = ['source."' + name.replace('"', '""') + '"::VARCHAR' for name in header]
    return Layout(relation, where, header, cells, strict=relation)


def json(database: DuckDBPyConnection, where: dict[str, Any]) -> Layout:
    """Keys that differ only in letter case are one column."""
    relation = "read_json_objects($path, format = 'auto', compression = $compression)"
    found = database.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {relation} ORDER BY 1", where)
    keys = [key for (key,) in found.fetchall()]
    pointers = {f"k{at}": "/" + key.replace("~", "~0").replace("/", "~1") for at, key in enumerate(keys)}
    alike: dict[str, list[int]] = {}
    for at, key in enumerate(keys):
        alike.setdefault(folded(key), []).append(at)
    cells = ["coalesce(" + ", ".join(f"json ->> $k{at}" for at in one) + ")" for one in alike.values()]
    return Layout(relation, where | pointers, [keys[one[0]] for one in alike.values()], cells, relation)


def text_of(path: Path, encoding: str) -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    text: TextIO = opener(path, "rt", encoding=encoding)
    return text


def fit(row: Iterable[str], columns: list[str]) -> int:
    """How many of the columns this row would name, were it the header."""
    return len(set(map(folded, row)) & set(map(folded, columns)))


def delimited(path: Path, where: dict[str, Any], columns: list[str]) -> Layout:
    """The header is the first row that has the columns asked for, so a title may stand above it.

    That also settles the separator, and DuckDB's sniffer cannot: on a ragged file it takes whole lines
    for cells, or skips rows without a word.
    """
    with text_of(path, "utf-8-sig") as text:
        separator, rows, at = _header(list(islice(text, TOP_LINES)), columns)
    header, end = rows[at], _end(rows, at)
    if not any(header):
        raise Invalid(f"{path.name} has no header")
    # DuckDB does not count wholly empty lines.
    number, last = (sum(map(bool, rows[:before])) for before in (at + 1, end))
    # With spare columns, a row that is too long shows instead of being cut.
    fields = [f"f{at}" for at in range(len(header) + 3)]
    cells, spare = fields[: len(header)], fields[len(header) :]
    named = {f"f{at}": name for at, name in enumerate(header) if name}
    final = [*named][-1]
    # After a quote that is never closed, one cell holds the rows that follow.
    row = rf"\n[^\n{separator}]*([{separator}][^\n{separator}]*){{{len(header) - 1}}}(\n|$)"
    swallowing = (both(f"contains({field}, chr(10))", f"regexp_matches({field}, '{row}')") for field in named)
    too_long = both(f"{spare[0]} IS NOT NULL", f"NOT {_blank(spare)}")
    blank = both("ascii(f0) NOT BETWEEN 33 AND 126", _blank(fields))
    # Files that were joined end to end have the header again.
    names = (f"trim({field}, $spaces || '\"') = ${field}" for field in named)
    again = both(f"contains({final}, ${final})", f"coalesce({' AND '.join(names)}, false)")
    lenient = "header = false, null_padding = true, strict_mode = false, parallel = false"
    strict = _read_csv(cells, separator, "header = true, strict_mode = true")
    return Layout(
        _read_csv(fields, separator, lenient),
        where | named,
        header,
        cells,
        strict=None if at or end else f"(SELECT *{''.join(f', NULL AS {f}' for f in spare)} FROM {strict})",
        header_row=number,
        last_row=last if end else None,
        skipped=f"({blank} OR {again})",
        misshapen=f"({' OR '.join([f'{final} IS NULL', too_long, *swallowing])})",
        separator=separator,
    )


def _header(lines: list[str], columns: list[str]) -> tuple[str, list[list[str]], int]:
    """The separator, the rows, and which of them is the header.

    Among rows that name as many of the columns, it is the one with most words and a row as long below it.
    """
    wanted, best = set(map(folded, columns)), ((-1, 0, 0), ",", [[""]])
    for separator in sorted(SEPARATORS, key=lambda mark: -"".join(lines).count(mark)):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip(SPACES) for cell in row] for row in reader]
        for at, row in enumerate(rows):
            named = len(wanted.intersection(map(folded, row)))
            if wanted and named == len(wanted):
                return separator, rows, at
            below = next((rows[later] for later in range(at + 1, len(rows)) if rows[later]), row)
            words = len({cell for cell in row if re.search(r"[^\W\d_]", cell)}) * (len(below) == len(row))
            best = max(best, ((named, words, -at), separator, rows), key=lambda one: one[0])
    (_, _, above), separator, rows = best
    return separator, rows, -above


def _end(rows: list[list[str]], header: int) -> int | None:
    """The row after a blank one where another table begins, perhaps with a title, or only remarks remain.

    Another header has words where this table has numbers, and none of the values of this table's rows.
    """
    full = [at for at in range(header + 1, len(rows)) if sum(map(bool, rows[at])) > 1]
    gaps = [at for at in range(full[0] + 1, len(rows)) if any(rows[at]) > any(rows[at - 1])] if full else []
    seen = Counter(cell for at in (full if gaps else ()) for cell in enumerate(rows[at]) if cell[1])
    for gap in gaps:
        at = next((one for one in full if one >= gap), gap)
        row, numbered = rows[at], [place for place, cell in enumerate(rows[full[0]]) if DIGIT.search(cell)]
        headings = numbered and not any(DIGIT.search("".join(row[place : place + 1])) for place in numbered)
        familiar = row == rows[header] or any(seen[cell] > (at in full) for cell in enumerate(row))
        if not familiar and (headings or at not in full):
            return gap
    return None


def _read_csv(fields: list[str], separator: str, options: str) -> str:
    """No cell is NULL but those that a short row lacks."""
    types = ", ".join(f"{field}: 'VARCHAR'" for field in fields)
    return (
        f"read_csv($path, delim = '{separator}', quote = '\"', escape = '\"', columns = {{{types}}}, "
        f"compression = $compression, auto_detect = false, nullstr = chr(2), {options})"
    )


def both(rare: str, slow: str) -> str:
    """AND, which would try both on every row."""
    return f"CASE WHEN {rare} THEN {slow} ELSE false END"


def _blank(fields: list[str]) -> str:
    return f"trim(concat({', '.join(fields)}), $spaces) = ''"


def trimmed(cell: str) -> str:
    """NULL if nothing is left. Trimming a list of characters is slow, and few cells need it."""
    plain = f"ascii({cell}) BETWEEN 33 AND 126 AND ascii({cell}[-1]) BETWEEN 33 AND 126"
    return f"CASE WHEN {plain} THEN {cell} ELSE nullif(trim({cell}, $spaces), '') END"
