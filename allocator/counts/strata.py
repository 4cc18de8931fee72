"""Runs of epochs with identical weights. Only within one did all variants meet the same visitors."""

from typing import NamedTuple

import numpy as np

from allocator.counts.counts import Epochs
from allocator.counts.moments import Moments
from allocator.stats.arrays import Floats, Ints


class Strata(NamedTuple):
    labels: Ints  # the stratum of each row of `Epochs`
    group: Ints  # the group of each stratum

    def pool(self, moments: Moments, share: Floats | None = None) -> Moments:
        """From rows to strata along the first axis. `share` weights each row, or leaves it out."""
        if share is not None:
            by_row = share.reshape(-1, *[1] * (moments.conversions.ndim - 1))
            moments = moments.map(lambda array: array * by_row)
        return moments.pool(self.labels, len(self.group))


def stratify(epochs: Epochs) -> Strata:
    order = np.argsort(epochs.group, kind="stable")
    group, weights = epochs.group[order], epochs.weights[order]
    starts = np.ones(len(order), dtype=bool)
    starts[1:] = (group[1:] != group[:-1]) | (weights[1:] != weights[:-1]).any(axis=1)
    labels = np.empty(len(order), dtype=np.intp)
    labels[order] = starts.cumsum() - 1
    return Strata(labels, group[starts])
