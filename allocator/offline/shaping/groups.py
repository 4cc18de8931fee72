"""The columns that sort rows into groups: variants, segments and a second factor."""

from typing import NamedTuple

import numpy as np

from allocator.counts.tally import pages
from allocator.model.errors import Invalid
from allocator.model.experiment import MOST_SEGMENT_VALUES, Variant
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.offline.files.loading import SOURCE, words
from allocator.offline.files.table import Labels, Question, Table, folded, listed, merged
from allocator.offline.shaping.table_spec import TableSpec, checked
from allocator.stats.arrays import Floats, Ints

MOST_VARIANTS = MOST_LEVELS = 100
MISSING = {"na", "n/a", "nan", "null", "\\n"}  # as R, pandas and databases write it
CONTROLS = ("control", "ctrl", "kontrolle", "baseline", "original", "holdout", "old", "no", "false", "a", "0")
SUMS = ("total", "totals", "grand total", "sum")


class Variants(NamedTuple):
    codes: Ints  # of each row; -1 where it names none
    variants: list[Variant]
    notes: list[str]


def variants(table: Table, spec: TableSpec, trials: Floats | None = None) -> Variants:
    """The control comes first, and the others by name. `trials` is each row's subjects, if not one."""
    column = spec.variant
    labels, notes = _by_spelling(table, spec, trials)
    if not spec.subject:
        table.require(labels.codes < 0, column, f"names no variant; fill it in, or give --where '{column}!='")
    if column == SOURCE and len(labels.names) < 2:
        raise Invalid("give --variant, or else a file, a sheet or --variant-columns for each variant")
    if not 2 <= len(labels.names) <= MOST_VARIANTS:
        raise Invalid(
            f"column {column!r} must have 2 to {MOST_VARIANTS} variants, "
            f"and has {len(labels.names):,}: {listed(labels.names)}"
        )
    for at, name in enumerate(labels.names):
        if folded(name) in SUMS and not spec.weights and (labels.codes == at).sum() == 1:
            table.require(
                labels.codes == at, column, f"looks like a sum of other rows; give --where '{column}!={name}'"
            )
        try:
            checked({"key": name}, Variant, "variant")
        except Invalid:
            table.require(labels.codes == at, column, "is no variant: too long, or with control characters")
    control = labels.find(spec.control or "control")
    if control is None and column == SOURCE:  # files are called group_control.csv and the like
        said = set(words(spec.control or "control"))
        alike = [at for at, name in enumerate(labels.names) if said <= set(words(name))]
        control = alike[0] if len(alike) == 1 else None
    if control is None and spec.variant_columns and not spec.control:
        control = labels.find(spec.variant_columns[0])
    if control is None and spec.each and not spec.control:  # each experiment may have names of its own
        control = labels.find(_likeliest_control(labels))
        notes.append("No variant is called control, so the baseline is the likeliest by name, or the first.")
    if control is None:
        problem = f"there is no variant {spec.control!r}" if spec.control else "give --control"
        among = "" if column == SOURCE else f" in column {column!r}"
        message = f"{problem}; the variants{among} are {listed(sorted(labels.names))}"
        raise Question(message, control=_likeliest_control(labels))
    order = sorted(range(len(labels.names)), key=lambda at: (at != control, folded(labels.names[at])))
    weights = _weights(labels, spec.weights)
    codes, place = labels.codes, np.append(np.argsort(order), -1)
    for page in pages(len(codes)):
        codes[page] = place[codes[page]]
    return Variants(codes, [Variant(labels.names[at], weights[at]) for at in order], notes)


def _by_spelling(table: Table, spec: TableSpec, trials: Floats | None) -> tuple[Labels, list[str]]:
    """Names that differ only in case, spaces or a final period may be slips, or the very thing tested.

    They are taken for slips where the variants' sizes say so: merging them must even the split.
    """
    spellings, missing = table.spellings(spec.variant), MISSING - spec.named_variants
    apart = merged(spellings, missing, str)
    if spec.spellings == "keep" or len(set(map(folded, apart.names))) == len(apart.names):
        return apart, []
    if spec.weights and set(spec.weights) == set(apart.names):
        return apart, []
    together = merged(spellings, missing, folded)
    alike = [name for name in apart.names if sum(folded(name) == folded(one) for one in apart.names) > 1]

    sizes, wholes = (np.bincount(one.codes + 1, trials)[1:].clip(1) for one in (apart, together))

    def is_several(at: int) -> bool:
        """Whether this name's second spelling is nearer the size of another variant than the two together."""
        own = sorted(sizes[[folded(name) == folded(together.names[at]) for name in apart.names]])
        usual = np.median(np.delete(wholes, at))
        return len(own) > 1 and bool(abs(np.log(own[-2] / usual)) <= abs(np.log(wholes[at] / usual)))

    a_row_each = trials is not None and len(apart.names) == table.rows
    settled = spec.spellings == "merge" or len(spec.weights or ()) == len(wholes)
    if not settled and (a_row_each or len(wholes) == 1 or any(map(is_several, range(len(wholes))))):
        raise Question(
            f"column {spec.variant!r} has names that differ only in letter case, spaces or a period: "
            f"{listed(sorted(alike, key=folded))}. Give --spellings keep if they are different variants, "
            "or --spellings merge if they are not",
            spellings="keep",
        )
    kept = [name for name in together.names if name in alike]
    return together, [f"The spellings {listed(sorted(alike, key=folded))} are read as {listed(kept)}."]


def _likeliest_control(labels: Labels) -> str:
    """By its name, or else the one that comes first in the table."""
    hinted = (name for hint in CONTROLS for name in labels.names if hint in words(name))
    return next(hinted, labels.names[labels.codes[labels.codes >= 0][0]])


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
