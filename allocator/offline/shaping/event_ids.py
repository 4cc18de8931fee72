"""The ids in a log of events: each row's own, and the order that a refund names."""

from typing import NamedTuple

import numpy as np

from allocator.offline.files.table import Table
from allocator.stats.arrays import Ints

NO_ID = r"(?i)null|nan|na|n/a|none|undefined|\\N"
ROUNDED_ID = r"(?i)\d([.,]\d+)?e\+\d+"
# One column may spell 1001 as 1001.0, because its gaps made it floats, or as a spreadsheet's 1,001.
WHOLE_NUMBER = r"^(\d+|\d{1,3}(?:[,.'\pZ]\d{3})+)(?:[.,]00?)?$"


class EventIds(NamedTuple):
    """For each row. The same id has the same hash in both, and no id is -1."""

    own: Ints
    order: Ints


def event_ids(table: Table, own: str | None, order: str | None) -> EventIds:
    numbered = np.full((2, table.rows), -1, dtype=np.intp)
    for at, column in enumerate(filter(None, (own, order))):
        field = table.fields[column]
        rounded = f"CASE WHEN contains({field}, '+') THEN regexp_full_match({field}, ?) ELSE false END"
        cause = "is what remains of an id that was rounded; export ids as text"
        table.require(table.array(rounded, ROUNDED_ID), column, cause)
        digits = rf"regexp_replace(regexp_extract({field}, $2, 1), '\D', '', 'g')"
        spelt = f"if(regexp_full_match({field}, '[0-9]+'), {field}, coalesce(nullif({digits}, ''), {field}))"
        # DuckDB's own hash is the same for many long ids that differ in two places.
        number = f"CASE WHEN NOT regexp_full_match({field}, $1) THEN md5_number_lower({spelt}) >> 2 END"
        numbered[at] = table.array(f"coalesce(({number})::BIGINT, -1)", NO_ID, WHOLE_NUMBER)
    return EventIds(*numbered)
