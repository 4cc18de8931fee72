"""When one subject is so much larger than the rest that it may sway a result by itself."""

import numpy as np

from allocator.stats.arrays import Bools, Floats, Ints

# A subject stands out at this many times the root mean square of the others with an event. A judgement:
# whatever their distribution, at most one in 25 of the others is so large (Markov's inequality).
OUTSIZED = 5
# With this share of its variant's sum of squares, a subject moves the mean by half a standard error.
# A judgement: that can tip a test which is near its boundary.
SWAYING_SHARE = 0.25
# So many of the largest are left out of what is usual, or they would hide each other. A judgement: more
# than a few such subjects are a heavy tail, which calls for a `cap`.
MOST_MASKED = 3


def swaying(sizes: Floats, variant: Ints) -> Bools:
    """Which subjects stand out and would sway their variant. A size is 0 without an event."""
    found, active = np.zeros(len(sizes), dtype=bool), int(np.count_nonzero(sizes))
    if not (masked := min(MOST_MASKED, active // 2)):
        return found
    largest, squares = np.argpartition(sizes, -masked)[-masked:], sizes**2
    own = squares[largest]
    squares[largest] = 0
    stands_out = own > OUTSIZED**2 * squares.sum() / (active - masked)
    squares[largest] = own * ~stands_out
    rest = np.bincount(variant, squares)[variant[largest]]
    found[largest] = stands_out & (own > SWAYING_SHARE * (rest + own))
    return found
