"""The analyses of a file that holds many experiments: one for each value of some columns."""

from msgspec import Struct

from allocator.model.fixed_horizon import Correction, Findings, ToDict


class Group(Struct, omit_defaults=True):
    values: dict[str, str]  # by column
    findings: Findings | None = None
    error: str | None = None  # why there are none


class EachFindings(Struct, ToDict):
    """`comparisons` is how many were corrected for, and `significant` how many of those are."""

    source: str
    each: list[str]
    alpha: float
    correction: Correction
    comparisons: int
    significant: int
    notes: list[str]
    groups: list[Group]
