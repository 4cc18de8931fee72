"""The exact tests of two rates. Given the margins, the variant's conversions are hypergeometric."""

import numpy as np

from allocator.stats.arrays import Floats, Ints, quietly
from allocator.stats.fixed import Rate, Result


@quietly
def fisher(a: Rate, b: Rate, direction: int) -> Result:
    """Two sides count every table that is no likelier than the one seen. The statistic is the odds ratio."""
    counts, chances = _null(a, b)
    if direction:
        extreme = direction * (counts - b.conversions) >= 0
    else:
        extreme = chances <= chances[counts == b.conversions].sum() * (1 + 1e-9)
    odds = np.array([a.conversions, b.conversions]) / [one.subjects - one.conversions for one in (a, b)]
    return Result(float(odds[1] / odds[0]), float(chances[extreme].sum() / chances.sum()))


def permutation(a: Rate, b: Rate, direction: int) -> Result:
    """Two sides count every difference that is at least as large as the one seen."""
    counts, chances = _null(a, b)
    n, seen = a.subjects + b.subjects, b.conversions
    if direction:
        extreme = direction * (counts - seen) >= 0
    else:
        centre = (a.conversions + seen) * b.subjects  # times n, to stay in whole numbers
        gap = abs(seen * n - centre)
        extreme = (counts <= (centre - gap) // n) | (counts >= -(-(centre + gap) // n))
    return Result(b.mean - a.mean, float(chances[extreme].sum() / chances.sum()), method="exact")


def _null(a: Rate, b: Rate) -> tuple[Ints, Floats]:
    """The conversions that the variant might have had, and their chances up to a common factor."""
    n, hits = a.subjects + b.subjects, a.conversions + b.conversions
    mean = hits * b.subjects / n
    # By Bernstein's inequality, what lies further out is too small for a float.
    reach = 39 * np.sqrt(mean * (1 - hits / n) * a.subjects / (n - 1)) + 500
    counts = np.arange(
        max(0, hits - a.subjects, int(mean - reach)), min(hits, b.subjects, int(mean + reach)) + 1
    )
    k = counts[:-1].astype(np.float64)
    steps = np.log((hits - k) * (b.subjects - k) / ((k + 1) * (a.subjects - hits + k + 1)))
    logs = np.append(0, steps.cumsum())
    return counts, np.exp(logs - logs.max())
