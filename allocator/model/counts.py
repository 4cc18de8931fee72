"""`Counts`, the one value between where data comes from (Redis, a file, the simulator) and the statistics."""

from dataclasses import dataclass, field

from allocator.model.moments import Floats, Ints, Moments
from allocator.model.segments import EVERYONE, SegmentValue


@dataclass(frozen=True, slots=True)
class Epochs:
    """One row for each stretch with constant weights, in order of `number`. Times are Unix seconds.

    Under `policy.by` an epoch has a row for each value of that attribute, each with weights of its own;
    `group` is the value's index on the segment axis. Otherwise it has one row, with group 0. An epoch
    that enrolled nobody may have no row, but there is always at least one row.
    """

    number: Ints
    group: Ints
    weights: Floats  # [row, variant]
    opened: Floats
    last_enrolment: Floats  # `opened`, while the row has nobody


@dataclass(frozen=True, slots=True)
class Counts:
    """Arrays are indexed [row of `epochs`, segment, variant].

    Segment 0 is everyone. The others are margins: a subject is in segment 0, and again in one segment
    for each declared attribute. A metric that was appended has no subjects in the epochs before it.
    """

    epochs: Epochs
    subjects: Floats
    metrics: dict[str, Moments]
    segments: list[SegmentValue] = field(default_factory=lambda: [EVERYONE])
