"""Files, sheets and data frames, each as a `Layout`. Together they become one `Table`."""

import csv
import glob
import gzip
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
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
from allocator.offline.files.loading import SOURCE, Sheet, Wanted, load
from allocator.offline.files.table import Table, listed

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")
UNREADABLE = (duckdb.Error, csv.Error, CalamineError, EOFError, gzip.BadGzipFile, zlib.error, UnicodeError)


def paths_of(data: Any) -> list[Path]:
    """A data frame has none."""
    given = data if isinstance(data, list | tuple) else [data]
    return (
        [Path(one).expanduser() for one in given]
        if all(isinstance(one, str | PathLike) for one in given)
        else []
    )


@contextmanager
def opened(
    data: Any, wanted: Wanted, *, sheet: str | Sequence[str] | None = None, encoding: str = "utf-8"
) -> Iterator[Table]:
    """`data` is a path, a list of them, or a data frame."""
    with found_in(data, wanted, sheet, encoding) as (database, sheets):
        yield read(database, sheets, wanted)


@contextmanager
def found_in(
    data: Any, wanted: Wanted, sheet: str | Sequence[str] | None, encoding: str
) -> Iterator[tuple[DuckDBPyConnection, list[Sheet]]]:
    paths, chosen = paths_of(data), [sheet] if isinstance(sheet, str) else list(sheet or ())
    if len({path.resolve() for path in paths}) < len(paths) or len(set(chosen)) < len(chosen):
        raise Invalid("a file or a sheet is given twice, so its rows would count twice")
    with TemporaryDirectory() as scratch:
        settings: dict[str, Any] = {"temp_directory": scratch, "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false").fetchall()
            sheets = [] if paths else [Sheet("data", "", _frame(database, data))]
            for at, (path, name) in enumerate(zip(paths, _names(paths), strict=True)):
                place = f"{path}, " * (len(paths) > 1)
                with _explained(place):
                    inside = _file(database, path, wanted, chosen, encoding, Path(scratch, str(at)))
                for tab, layout in inside.items():
                    if len(inside) == 1:
                        sheets.append(Sheet(name, place, layout))
                    else:
                        title = f"{name} {tab}" if place else tab
                        sheets.append(Sheet(title, f"{place}sheet {tab!r}, ", layout, tab))
            yield database, sheets


def read(database: DuckDBPyConnection, sheets: list[Sheet], wanted: Wanted) -> Table:
    with _explained(""):
        return load(database, sheets, wanted)


def _names(paths: list[Path]) -> list[str]:
    """What tells the files apart: their names without the ending, or else their folders too."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    folders = [path.resolve().parent.name for path in paths]
    return next((one for one in (stems, folders) if len(set(one)) == len(paths)), [*map(str, paths)])


@contextmanager
def _explained(place: str) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        text = re.split(r"\n\s*(?:Possible|The search space|LINE \d|Try )", str(error))[0]
        if isinstance(error, UnicodeError) or "not utf-8 encoded" in text:
            text = (
                "it is not UTF-8; give --encoding, such as cp1252 (Excel's CSV) or utf-16 (its Unicode text)"
            )
        cause = " ".join(text.split()).removeprefix("Invalid Input Error: ")[:400]
        raise Invalid(f"{place}cannot read the table: {cause}") from None


def _frame(database: DuckDBPyConnection, frame: Any) -> Layout:
    # After a groupby, pandas has the variant in its index.
    index = getattr(getattr(frame, "index", None), "names", [])
    if levels := [
        name for name in index if name is not None and name not in getattr(frame, "columns", index)
    ]:
        frame = frame.reset_index(levels)
    with _explained(""):
        try:
            database.register("frame", frame)
        except (TypeError, duckdb.InvalidInputException):
            raise Invalid(f"the data must be a path or a data frame, not {type(frame).__name__}") from None
        return layouts.typed(database, "frame", {})


def _file(
    database: DuckDBPyConnection, path: Path, wanted: Wanted, sheets: list[str], encoding: str, scratch: Path
) -> dict[str, Layout]:
    """By sheet."""
    if not path.is_file():
        raise Invalid(f"{path} is not a file" if path.exists() else f"there is no file {path}")
    if not path.stat().st_size:
        raise Invalid(f"{path} is empty")
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        where = {"path": _at(path)["path"]}
        return {"": layouts.typed(database, "read_parquet($path, hive_partitioning = false)", where)}
    if kind in WORKBOOKS:
        saved = _sheets_as_csv(path, sheets, wanted, scratch)
        return {name: layouts.delimited(one, _at(one), wanted.in_header) for name, one in saved.items()}
    if encoding != "utf-8":
        path = _as_utf8(path, encoding, scratch)
    if kind in JSON:
        return {"": layouts.json(database, _at(path))}
    return {"": layouts.delimited(path, _at(path), wanted.in_header)}


def _at(path: Path) -> dict[str, str]:
    compression = "gzip" if path.suffix.lower() == ".gz" else "none"
    return {"path": glob.escape(str(path.absolute())), "compression": compression}


def _as_utf8(path: Path, encoding: str, target: Path) -> Path:
    """DuckDB itself lacks the Windows code pages."""
    try:
        with layouts.text_of(path, encoding) as text, target.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError) as error:
        raise Invalid(f"cannot read the table with --encoding {encoding}: {error}") from None
    return target


def _sheets_as_csv(path: Path, names: list[str], wanted: Wanted, scratch: Path) -> dict[str, Path]:
    """Unless some are named, the sheets are those with the columns asked for."""
    with CalamineWorkbook.from_path(path) as book:
        if unknown := [name for name in names if name not in book.sheet_names]:
            raise Invalid(f"there is no sheet {unknown[0]!r}; the sheets are {listed(book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names or book.sheet_names
        }
    fits = {}
    for name, one in sheets.items():
        top = one.to_python(nrows=layouts.TOP_LINES)
        fits[name] = max((layouts.fit(map(str, row), wanted.in_header) for row in top), default=-1)
    best = names or [name for name, fit in fits.items() if fit == max(fits.values())]
    if not names and len(best) > 1 and wanted.columns and SOURCE not in wanted.columns:
        raise Invalid(
            f"choose a --sheet among {listed(best)}, or repeat --sheet to read several as one table"
        )
    saved = {name: scratch.with_suffix(f".{at}") for at, name in enumerate(best)}
    for name, target in saved.items():
        with target.open("w", encoding="utf-8", newline="") as out:
            rows = sheets[name].to_python(skip_empty_area=False)
            csv.writer(out, quoting=csv.QUOTE_ALL).writerows(map(_as_typed, row) for row in rows)
    return saved


def _as_typed(cell: object) -> object:
    """A spreadsheet has no integers, and the id 17 must not become 17.0."""
    return int(cell) if isinstance(cell, float) and abs(cell) < 1e15 and cell.is_integer() else cell
