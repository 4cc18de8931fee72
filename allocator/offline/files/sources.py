"""Every format becomes one `Table` of text, so that a cell means the same wherever it came from."""

import csv
import glob
import gzip
import re
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection
from python_calamine import CalamineError, CalamineWorkbook

from allocator.model.errors import Invalid
from allocator.offline.files import layouts
from allocator.offline.files.layouts import Layout
from allocator.offline.files.table import Table, listed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")


@contextmanager
def opened(
    data: Any,
    columns: list[str],
    *,
    sheet: str | None = None,
    encoding: str = "utf-8",
    exact: Collection[str] = (),
) -> Iterator[Table]:
    """`data` is a path or a data frame. The cells of the `exact` columns keep their spaces."""
    with TemporaryDirectory() as scratch:
        settings: dict[str, Any] = {"temp_directory": scratch, "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false").fetchall()
            columns = list(dict.fromkeys(columns))
            try:
                if isinstance(data, str | PathLike):
                    layout = _file(database, Path(data), columns, sheet, encoding, Path(scratch))
                else:
                    layout = _frame(database, data, columns)
                table = _load(database, layout, columns, exact)
            except (duckdb.Error, csv.Error, CalamineError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise Invalid(f"cannot read the table: {_cause(error)}") from None
            yield table


def _cause(error: Exception) -> str:
    text = re.split(r"\n\s*(?:Possible|The search space|LINE \d|Try )", str(error))[0]
    if "not utf-8 encoded" in text:
        return "it is not UTF-8; give --encoding, such as cp1252 (Excel's CSV) or utf-16 (its Unicode text)"
    return " ".join(text.split()).removeprefix("Invalid Input Error: ")[:400]


def _frame(database: DuckDBPyConnection, frame: Any, columns: list[str]) -> Layout:
    # After a groupby, pandas has the variant in its index.
    index = getattr(getattr(frame, "index", None), "names", [])
    if levels := [
        name for name in index if name is not None and name not in getattr(frame, "columns", index)
    ]:
        frame = frame.reset_index(levels)
    try:
        database.register("frame", frame)
    except (TypeError, duckdb.InvalidInputException):
        raise Invalid(f"the data must be a path or a data frame, not {type(frame).__name__}") from None
    return layouts.typed(database, "frame", {}, columns)


def _file(
    database: DuckDBPyConnection,
    path: Path,
    columns: list[str],
    sheet: str | None,
    encoding: str,
    scratch: Path,
) -> Layout:
    path = path.expanduser()
    if not path.is_file():
        raise Invalid(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if not path.stat().st_size:
        raise Invalid(f"{path} is empty")
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        return layouts.typed(database, "read_parquet($path, hive_partitioning = false)", _at(path), columns)
    if kind in WORKBOOKS:
        path = _sheet_as_csv(path, sheet, columns, scratch / "sheet.csv")
    elif encoding != "utf-8":
        path = _as_utf8(path, encoding, scratch / "decoded.txt")
    where = _at(path) | {"compression": "gzip" if path.suffix.lower() == ".gz" else "none"}
    return (layouts.json if kind in JSON else layouts.delimited)(database, where, columns)


def _at(path: Path) -> dict[str, str]:
    return {"path": glob.escape(str(path.absolute()))}


def _as_utf8(path: Path, encoding: str, target: Path) -> Path:
    """DuckDB itself lacks the Windows code pages."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as text, target.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError) as error:
        raise Invalid(f"cannot read the table with --encoding {encoding}: {error}") from None
    return target


def _sheet_as_csv(path: Path, sheet: str | None, columns: list[str], target: Path) -> Path:
    """Unless one is named, the sheet is the only one with the columns asked for."""
    with CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise Invalid(f"there is no sheet {sheet!r}; the sheets are {listed(book.sheet_names)}")
        names = [sheet] if sheet else book.sheet_names
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    fits = {}
    for name, one in sheets.items():
        top = one.to_python(nrows=layouts.ROWS_ABOVE_HEADER)
        fits[name] = max((layouts.fit(map(str, row), columns) for row in top), default=0)
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise Invalid(f"choose a --sheet among {listed(best)}")
    with target.open("w", encoding="utf-8", newline="") as out:
        rows = sheets[best[0]].to_python(skip_empty_area=False)
        csv.writer(out, quoting=csv.QUOTE_ALL).writerows(map(_as_typed, row) for row in rows)
    return target


def _as_typed(cell: object) -> object:
    """A spreadsheet has no integers, and the id 17 must not become 17.0."""
    return int(cell) if isinstance(cell, float) and abs(cell) < 1e15 and cell.is_integer() else cell


def _load(database: DuckDBPyConnection, layout: Layout, columns: list[str], exact: Collection[str]) -> Table:
    fields = {column: f"c{at}" for at, column in enumerate(columns)}
    cells = ", ".join(
        f"{cell if column in exact else layouts.trimmed(f'({cell})')} AS {fields[column]}"
        for column, cell in zip(columns, layout.cells, strict=True)
    )
    database.execute(
        f'CREATE TABLE cells AS SELECT "#" AS line, {layout.misshapen} AS misshapen, {cells} '
        f'FROM (SELECT row_number() OVER () AS "#", * FROM {layout.relation}) AS source WHERE {layout.keep}',
        layout.parameters | {"spaces": layouts.SPACES},
    ).fetchall()
    [(rows, odd)] = database.execute("SELECT count(*), min(line) FILTER (misshapen) FROM cells").fetchall()
    if odd:
        raise Invalid(
            f"row {odd} has more or fewer cells than the header, so they may be in the wrong columns; "
            f"look for a stray {layout.separator!r} or quote, or a line that is not data"
        )
    if not rows:
        raise Invalid("the table has a header but no rows")
    return Table(database, fields, rows, layout.separator)
