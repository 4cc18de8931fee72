"""From the statistics, where NaN is undefined, to a document's plain numbers, where None is."""

from math import isfinite
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from allocator.model.fixed_horizon import TestOutcome
from allocator.model.status import Interval
from allocator.stats.arrays import Floats, quietly
from allocator.stats.fixed import Result

S = TypeVar("S", bound=Struct)


def plain(values: Floats) -> list[float | None]:
    return [value if isfinite(value) else None for value in values.ravel().tolist()]


def intervals(ends: Floats) -> list[Interval | None]:
    return [
        (low, high) if isfinite(low) and isfinite(high) else None
        for low, high in ends.reshape(2, -1).T.tolist()
    ]


def whole(values: Floats) -> list[int]:
    return [round(value) for value in values.ravel().tolist()]


def extended(base: Struct, subclass: type[S], **more: Any) -> S:
    """The same fields and `more`, as a struct that has room for them."""
    return subclass(**asdict(base) | more)


def number(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def interval(ends: Floats) -> Interval | None:
    return intervals(ends)[0]


@quietly
def percentiles(draws: Floats, tail: float) -> Interval | None:
    return interval(np.quantile(draws, [tail, 1 - tail]))


def outcome(result: Result) -> TestOutcome:
    df = number(result.df) if isinstance(result.df, float) else result.df
    return TestOutcome(number(result.statistic), number(result.p_value), df, result.method)
