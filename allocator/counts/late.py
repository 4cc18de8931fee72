"""Variants that joined an experiment after it began.

An appended, a rewritten and a re-enabled variant all look alike in `Counts`: they have no weight and no
subjects in the earlier rows (see counts/trials.py).
"""

import numpy as np

from allocator.counts.counts import Counts
from allocator.stats.arrays import Bools


def present(counts: Counts) -> Bools:
    """[row, variant]: whether the variant had joined by that row's epoch. Empty rows settle nothing."""
    numbers, filled = counts.epochs.number[:, None], counts.subjects.any(axis=1, keepdims=True)
    served = ((counts.epochs.weights > 0) | (counts.subjects > 0)) & filled
    if served[0].all() or not filled.any():
        return np.ones_like(served)
    joined = np.where(served, numbers, np.inf).min(axis=0)
    found: Bools = (numbers >= joined) | (joined == joined.min())
    return found
