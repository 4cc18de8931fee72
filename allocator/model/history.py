"""An experiment over time. Each list has one entry a point; a number that is undefined is None."""

from typing import NamedTuple

from msgspec import Struct

from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment
from allocator.model.fields import Key, Name
from allocator.model.metric import Metric
from allocator.model.status import Interval


class Focus(Struct, frozen=True, forbid_unknown_fields=True):
    """A metric and a pair of variants. By default: the primary metric, and the control against the next."""

    metric: Key | None = None
    baseline: Name | None = None
    variant: Name | None = None


class Chosen(NamedTuple):
    metric: Metric
    baseline: int
    variant: int


def choose(experiment: Experiment, focus: Focus) -> Chosen:
    def index(field: str, keys: list[str], default: int) -> int:
        key = getattr(focus, field)
        if key is not None and key not in keys:
            raise Invalid(f"`{field}` must be one of the experiment's, and {key!r} is not")
        return default if key is None else keys.index(key)

    keys = experiment.variant_keys
    baseline = index("baseline", keys, 0)
    variant = index("variant", keys, 0 if baseline else 1)
    if baseline == variant:
        raise Invalid("`baseline` and `variant` must be two different variants")
    metric = index("metric", [metric.key for metric in experiment.metrics], 0)
    return Chosen(experiment.metrics[metric], baseline, variant)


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
