"""From arrays, where NaN is undefined, to a document's plain numbers, where None is."""

from math import isfinite

from allocator.model.status import Interval
from allocator.stats.arrays import Floats


def plain(values: Floats) -> list[float | None]:
    return [value if isfinite(value) else None for value in values.ravel().tolist()]


def intervals(ends: Floats) -> list[Interval | None]:
    return [
        (low, high) if isfinite(low) and isfinite(high) else None
        for low, high in ends.reshape(2, -1).T.tolist()
    ]


def whole(values: Floats) -> list[int]:
    return [round(value) for value in values.ravel().tolist()]
