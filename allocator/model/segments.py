"""Names for the entries of the segment axis, and how much is told of each at once."""

from typing import NamedTuple

from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment

LONGEST_SEGMENT_VALUE = 64
MOST_SEGMENT_RESULTS = 20_000  # segments × metrics × variants, which is about 8 MB of JSON


class SegmentValue(NamedTuple):
    attribute: str
    value: str | None  # None is "other": missing, undeclared or past the limit


EVERYONE = SegmentValue("", None)


def may_have_row(value: str) -> bool:
    """Whether a value that nobody declared can become a segment of its own."""
    return 0 < len(value) <= LONGEST_SEGMENT_VALUE and value.isprintable()


def segment_metrics(experiment: Experiment, axis: list[SegmentValue], wanted: str | None) -> tuple[str, ...]:
    """The metrics that are given by segment: all, if they fit, and else `wanted` or the primary one."""
    keys = tuple(metric.key for metric in experiment.metrics)
    if wanted is not None and wanted not in keys:
        raise Invalid(
            f"the `metric` to give by segment must be one of the experiment's, and {wanted!r} is not"
        )
    results = (len(axis) - 1) * len(keys) * len(experiment.variants)
    if results > MOST_SEGMENT_RESULTS:
        return (wanted or keys[0],)
    return keys if results else ()
