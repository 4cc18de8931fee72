"""Names for the entries of the segment axis."""

from typing import NamedTuple


class SegmentValue(NamedTuple):
    attribute: str
    value: str | None  # None is "other": missing, undeclared or past the limit


EVERYONE = SegmentValue("", None)
