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
    """For each row. The same id has the same number in both, and no id is -1."""

    own: Ints
    order: Ints


def event_ids(table: Table, own: str | None, order: str | None) -> EventIds:
    numbered = np.full((2, table.rows), -1, dtype=np.intp)
    selects = []
    for at, column in enumerate(filter(None, (own, order))):
        field = table.fields[column]
        rounded = table.array(f"coalesce(regexp_full_match({field}, ?), false)", ROUNDED_ID)
        table.require(rounded, column, "is what remains of an id that was rounded; export ids as text")
        digits = rf"regexp_replace(regexp_extract({field}, $whole, 1), '\D', '', 'g')"
        selects.append(
            f"SELECT {at} AS side, rowid AS line, coalesce(nullif({digits}, ''), {field}) AS id "
            f"FROM cells WHERE NOT regexp_full_match({field}, $none)"
        )
    if selects:
        found = table.database.execute(
            f"SELECT side, line, min(2 * line + side) OVER (PARTITION BY id) AS number "
            f"FROM ({' UNION ALL '.join(selects)})",
            {"none": NO_ID, "whole": WHOLE_NUMBER},
        ).fetchnumpy()
        numbered[found["side"], found["line"]] = found["number"]
    return EventIds(*numbered)
