"""A small simulator of conversions, which runs the real policies epoch by epoch."""

import numpy as np

from allocator.counts.counts import Counts, Epochs
from allocator.counts.moments import Moments
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.policies.weights import next_weights
from tests.support.builders import DAY


def play(definition, rates, subjects, rng, drift=lambda share: 1.0):
    """Yields the counts and the conversions lost at each epoch's close. `rates` is [group, variant]."""
    rates = np.atleast_2d(rates)
    groups, variants = rates.shape
    by = definition.policy.by
    segments = [EVERYONE, *(SegmentValue(by, str(at)) for at in range(groups) if by)]
    weights, table, enrolled, converted, so_far = {EVERYONE: definition.starting_weights()}, [], [], [], 0
    while so_far < subjects:
        size = min(max(100, so_far // 10), 10_000, subjects - so_far)
        served = np.array([weights.get(segment, weights[EVERYONE]) for segment in segments[-groups:]])
        shares = served / served.sum(axis=1, keepdims=True)
        n = rng.multinomial(rng.multinomial(size, np.full(groups, 1 / groups)), shares)
        x = rng.binomial(n, rates * drift(so_far / subjects))
        times = so_far * DAY / 10_000, (so_far + size) * DAY / 10_000
        for at, row in enumerate(served):
            group = at + 1 if by else 0
            table.append((len(table) // len(served), group, row, *times))
            for cells, found in ((enrolled, n), (converted, x)):
                cells.append(np.zeros((len(segments), variants)))
                cells[-1][[0, group]] = found[at] if by else found.sum(axis=0)
        so_far += size
        everyone = np.array(enrolled)
        metrics = {"m": Moments.of_rates(everyone, np.array(converted))}
        counts = Counts.of_tables(
            Epochs(*map(np.array, zip(*table, strict=True))), everyone, metrics, segments
        )
        yield counts, float((n * (rates.max(axis=1, keepdims=True) - rates)).sum())
        weights = next_weights(definition, counts, times[1])


def regret(definition, rates, subjects, rng):
    return sum(lost for _, lost in play(definition, rates, subjects, rng))
