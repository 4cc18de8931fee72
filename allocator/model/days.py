"""One variant's effect on one metric, day by day. A number that is undefined is None."""

from msgspec import Struct

from allocator.model.status import Fading, Interval


class Estimate(Struct):
    """Its intervals hold for one day and one look. They are no test."""

    difference: float | None
    lift: float | None
    difference_interval: Interval | None
    lift_interval: Interval | None


class Day(Estimate):
    day: int  # since the first day of enrolment, or since each subject's own enrolment; the first is 0
    date: str | None  # of enrolment, in UTC
    subjects: int  # in the two variants
    closed: bool  # False while some of these subjects' events may still come
    smoothed: Estimate


class Days(Struct):
    experiment: str
    metric: str
    variant: str
    baseline: str
    as_of: float | None  # events up to this time are in it, in Unix seconds; None before the first recount
    by_enrolment: list[Day]
    since_enrolment: list[Day]
    fading: Fading | None
