"""The columns that an analysis needs, as text in DuckDB."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from duckdb import DuckDBPyConnection

from allocator.model.errors import Invalid
from allocator.stats.arrays import Bools, Ints

MOST_LABELS = 100_000
# What an export writes for a missing id, and what a spreadsheet leaves of a long one.
LOST_ID = r"(?i)null|nan|n/a|undefined|\\N|\d([.,]\d+)?e\+\d+"


def folded(text: str) -> str:
    """Spellings that differ only in letter case, spaces, width or a final period are one name."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def listed(names: list[str]) -> str:
    return ", ".join(repr(name[:64]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


class Labels(NamedTuple):
    codes: Ints  # into `names`; -1 where the cell is empty
    names: list[str]  # the commonest spelling of each

    def find(self, name: str) -> int | None:
        return next((at for at, one in enumerate(self.names) if folded(one) == folded(name)), None)


@dataclass(frozen=True)
class Table:
    """The table `cells` has `line`, the row's number in the source, and trimmed text or NULL in the rest."""

    database: DuckDBPyConnection
    fields: dict[str, str]  # from a column's name, as the user gave it, to its name in `cells`
    rows: int
    separator: str | None  # None where the format itself says what a number is

    def query(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.database.execute(sql, parameters).fetchall()

    def array(self, expression: str, *parameters: Any) -> Any:
        """One entry a row. The expression must not be NULL."""
        return self.database.execute(f"SELECT {expression} AS x FROM cells", parameters).fetchnumpy()["x"]

    def refuse(self, row: int, column: str, cause: str) -> NoReturn:
        [(line, text)] = self.query(f"SELECT line, {self.fields[column]} FROM cells WHERE rowid = ?", row)
        cell = "the empty cell" if text is None else repr(text[:80])
        raise Invalid(f"row {line}, column {column!r}: {cell} {cause}")

    def require(self, faulty: Bools, column: str, cause: str) -> None:
        if count := int(faulty.sum()):
            self.refuse(int(faulty.argmax()), column, cause + (f" ({count:,} such rows)" * (count > 1)))

    def first_alike(self, column: str) -> Ints:
        """For each row, the first row with the same text; -1 where the cell is empty."""
        field = self.fields[column]
        # Most ids occur once, and need no looking up.
        found = self.database.execute(
            f"SELECT cells.rowid AS own, earliest FROM cells JOIN ("
            f"SELECT {field} AS text, if({field} IS NULL, -1, min(rowid)) AS earliest FROM cells "
            f"GROUP BY {field} HAVING count(*) > 1 OR {field} IS NULL) ON {field} IS NOT DISTINCT FROM text"
        ).fetchnumpy()
        first = np.arange(self.rows)
        first[found["own"]] = found["earliest"]
        return first

    def ids(self, column: str) -> Ints:
        """Numbered from 0 as they appear. Ids are text: 007 is not 7, and neither is ab AB."""
        first = self.first_alike(column)
        self.require(first < 0, column, "is no id")
        lost = self.array(f"regexp_full_match({self.fields[column]}, ?)", LOST_ID)
        self.require(lost, column, "is what remains of an id that was lost or rounded; export ids as text")
        numbers: Ints = (first == np.arange(self.rows)).cumsum() - 1
        return numbers[first]

    def spellings(self, column: str) -> Labels:
        """Each text exactly as it stands, with "" for an empty cell."""
        text = f"coalesce({self.fields[column]}, '')"
        texts = f"SELECT DISTINCT {text} FROM cells LIMIT {MOST_LABELS + 1}"
        self.query(f"CREATE OR REPLACE TYPE spelling AS ENUM ({texts})")
        [(names,)] = self.query("SELECT enum_range(NULL::spelling)")
        if len(names) > MOST_LABELS:
            raise Invalid(
                f"column {column!r} has over {MOST_LABELS:,} different values, so it names no groups"
            )
        return Labels(self.array(f"enum_code({text}::spelling)").astype(np.intp), names)

    def labels(self, column: str, empty: Collection[str] = ()) -> Labels:
        """The commonest first. The folded names in `empty` stand for an empty cell."""
        codes, texts = self.spellings(column)
        sizes = np.bincount(codes).tolist()
        known: dict[str, tuple[int, str]] = {}
        merged = np.full(len(texts), -1, dtype=np.intp)
        for at in sorted(range(len(texts)), key=lambda at: (-sizes[at], texts[at])):
            if (text := texts[at]) and folded(text) not in empty:
                merged[at], _ = known.setdefault(
                    folded(text), (len(known), unicodedata.normalize("NFC", text))
                )
        return Labels(merged[codes], [name for _, name in known.values()])
