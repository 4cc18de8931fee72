"""An experiment over time. Each list has one entry a point; a number that is undefined is None."""

from msgspec import Struct

from allocator.model.fields import Document, Key, Name
from allocator.model.status import Interval


class Focus(Document, frozen=True):
    """A metric and a pair of variants. By default: the primary metric, and the control against the next."""

    metric: Key | None = None
    baseline: Name | None = None
    variant: Name | None = None


class VariantHistory(Struct):
    key: str
    weight: list[float]  # on average, for the subjects enrolled since the point before
    subjects: list[int]
    mean: list[float | None]


class ComparisonHistory(Struct):
    variant: str
    baseline: str
    difference: list[float | None]
    lift: list[float | None]
    difference_interval: list[Interval | None]
    lift_interval: list[Interval | None]


class History(Struct):
    """A point covers the subjects enrolled by its `time`, with all their events up to now."""

    experiment: str
    metric: str
    epoch: list[int]
    opened: list[float]  # when the first epoch after the point before opened, in Unix seconds
    time: list[float]
    subjects: list[int]
    variants: list[VariantHistory]
    comparison: ComparisonHistory
