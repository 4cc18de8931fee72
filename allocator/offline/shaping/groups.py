"""The columns that sort rows into groups: variants, segments and a second factor."""

from typing import NamedTuple

import numpy as np

from allocator.model.errors import Invalid
from allocator.model.experiment import MOST_SEGMENT_VALUES, Variant
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.offline.files.table import Labels, Table, folded, listed
from allocator.offline.shaping.table_spec import TableSpec, checked
from allocator.stats.arrays import Ints

MOST_VARIANTS = MOST_LEVELS = 100
MISSING = {"na", "n/a", "nan", "null", "\\n"}  # as R, pandas and databases write it
SUMS = ("total", "totals", "grand total", "sum")


class Variants(NamedTuple):
    codes: Ints  # of each row; -1 where it names none
    variants: list[Variant]


def variants(table: Table, spec: TableSpec) -> Variants:
    """The control comes first, and the others by name."""
    column = spec.variant
    meant = {folded(name) for name in (spec.control or "", *(spec.weights or ()))}
    labels = table.labels(column, empty=MISSING - meant)
    if not spec.subject:
        table.require(labels.codes < 0, column, "names no variant")
    if not 2 <= len(labels.names) <= MOST_VARIANTS:
        raise Invalid(
            f"column {column!r} must have 2 to {MOST_VARIANTS} variants, "
            f"and has {len(labels.names):,}: {listed(labels.names)}"
        )
    for at, name in enumerate(labels.names):
        if folded(name) in SUMS and not spec.weights and (labels.codes == at).sum() == 1:
            table.require(labels.codes == at, column, "looks like a sum of other rows; remove that row")
        if folded(name) == folded(column) and spec.event and (labels.codes == at).sum() == 1:
            table.require(labels.codes == at, column, "repeats the header; remove that row")
        try:
            checked({"key": name}, Variant, "variant")
        except Invalid:
            table.require(labels.codes == at, column, "is no variant: too long, or with control characters")
    control = labels.find(spec.control or "control")
    if control is None:
        problem = f"there is no variant {spec.control!r}" if spec.control else "give --control"
        raise Invalid(f"{problem}; the variants in column {column!r} are {listed(sorted(labels.names))}")
    order = sorted(range(len(labels.names)), key=lambda at: (at != control, folded(labels.names[at])))
    weights = _weights(labels, spec.weights)
    codes = np.append(np.argsort(order), -1)[labels.codes]
    return Variants(codes, [Variant(labels.names[at], weights[at]) for at in order])


def _weights(labels: Labels, given: dict[str, float] | None) -> list[float]:
    if given is None:
        return [1.0] * len(labels.names)
    found = {labels.find(name): weight for name, weight in given.items()}
    if None in found or not len(found) == len(given) == len(labels.names):
        raise Invalid(f"--weights must name each variant once: {listed(sorted(labels.names))}")
    if not all(0 < weight <= 1e9 for weight in given.values()):
        raise Invalid("each of the --weights must be above 0 and at most 1e9")
    return [found[at] for at in range(len(labels.names))]


def segments(table: Table, columns: list[str], rows: Ints) -> tuple[list[SegmentValue], list[Ints]]:
    """The segment axis, and where these rows are on it. The rarest values and empty cells are "other"."""
    axis, places = [EVERYONE], []
    for column in columns:
        codes, names = table.labels(column)
        codes = codes[rows]
        sizes = np.bincount(codes[codes >= 0], minlength=len(names))
        kept = np.argsort(-sizes, kind="stable")[:MOST_SEGMENT_VALUES]
        place = np.full(len(names) + 1, len(axis) + len(kept))
        place[kept] = len(axis) + np.arange(len(kept))
        places.append(place[codes])
        axis += [*(SegmentValue(column, names[at]) for at in kept), SegmentValue(column, None)]
    return axis, places


def levels(table: Table, column: str, rows: Ints) -> Labels:
    codes, names = table.labels(column)
    if (empty := codes[rows] < 0).any():
        table.refuse(int(rows[empty].min()), column, "names no level of the factor")
    if not 2 <= len(names) <= MOST_LEVELS:
        raise Invalid(f"the factor {column!r} must have 2 to {MOST_LEVELS} levels, and has {len(names):,}")
    return Labels(codes[rows], names)


def pairs(table: Table, column: str, rows: Ints, variant: Ints) -> Ints:
    found = table.ids(column)[rows]
    _, first = np.unique(found * MOST_VARIANTS + variant, return_index=True)
    if len(first) < len(rows):
        table.refuse(int(np.delete(rows, first).min()), column, "is in the same variant a second time")
    return found
