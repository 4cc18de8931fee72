"""Many two-variant experiments at once, each looked at as it grows. Runs lie along the segment axis."""

import msgspec
import numpy as np

from allocator.counts.moments import Moments, Pair, Sample
from allocator.metrics import kinds
from allocator.model.metric import Metric


def conversions(rate):
    return {}, lambda rng, size, level: ((rng.random(size) < rate * level) * 1.0, None)


def revenue(rng, size, level):
    return (rng.random(size) < 0.05 * level) * rng.lognormal(3, 1.2, size), None


def visits(rng, size, level):
    return rng.poisson(level * rng.gamma(0.3, 3, size)) * 1.0, None


def around_zero(rng, size, level):
    return rng.normal(level - 1, 1, size), None


def order_value(rng, size, level):
    orders = rng.poisson(0.1 * level * rng.gamma(0.5, 2, size)) * 1.0
    return orders * rng.lognormal(3, 1, size) * level, orders


def with_history(rng, size, level):
    """Known for returning subjects only, who also spend more."""
    before, returning = rng.lognormal(0, 1, size), rng.random(size) < 0.6
    return level * (before + returning) * rng.gamma(2, 0.5, size), np.where(returning, before, np.nan)


def converts_again(rng, size, level):
    before = rng.random(size) < 0.1
    return (rng.random(size) < level * np.where(before, 0.5, 0.02)) * 1.0, before * 1.0


WORLDS = {
    "rare": conversions(0.005),
    "common": conversions(0.9),
    "revenue": ({"type": "value"}, revenue),
    "visits": ({"type": "count"}, visits),
    "around zero": ({"type": "value"}, around_zero),
    "ratio": ({"type": "ratio", "numerator": "a", "denominator": "b"}, order_value),
    "cuped": ({"type": "value"}, with_history),
    "cuped rate": ({}, converts_again),
}


def looks(world, shares, subjects, runs, rng, count=20):
    """Yields subjects and contrast. `shares` are the variant's weights in strata, as the base rate falls."""
    fields, draw = WORLDS[world]
    metric = msgspec.convert({"key": "m", **fields}, Metric)
    ends = np.geomspace(30, subjects, count).astype(int)
    stratum = np.arange(count) * len(shares) // count
    epoch = np.searchsorted(ends, np.arange(subjects), side="right").repeat(runs)
    y, x = draw(rng, len(epoch), 1 - 0.1 * stratum[epoch])
    variant = rng.random(len(epoch)) < np.array(shares)[stratum[epoch]]
    known = None if x is None else ~np.isnan(x) * 1.0
    pair = None if x is None else Pair(Sample.each(x, known), y * known, 0 * y)
    each = Moments(Sample.each(y, np.ones_like(y)), (y != 0) * 1.0, None, pair)
    cell = (epoch * runs + np.arange(len(epoch)) % runs) * 2 + variant
    cells = each.pool(cell, count * runs * 2).map(lambda array: array.reshape(count, runs, 2))
    for seen, end in enumerate(ends, 1):
        strata = cells[:seen].pool(stratum[:seen], len(shares))
        yield end, kinds.contrast(metric, strata, np.array([0]), np.array([1]))
