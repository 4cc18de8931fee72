"""From the statistics' results, where NaN is undefined, to a document's."""

from math import isfinite
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from allocator.model.fixed_horizon import TestOutcome
from allocator.model.status import Interval
from allocator.results.json_numbers import intervals
from allocator.stats.arrays import Floats, quietly
from allocator.stats.fixed import Result

S = TypeVar("S", bound=Struct)


def extended(base: Struct, kind: type[S], **more: Any) -> S:
    return kind(**asdict(base) | more)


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
