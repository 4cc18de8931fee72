"""A Bayesian smoother for a level that wanders: the local-level model, by Kalman's filter and smoother.

Each estimate is the level plus noise of a known variance, and from day to day the level takes a normal step.
How large the steps are is not known, so the answer is averaged over sizes, by how well each fits.
"""

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats

# A step's standard deviation, in standard errors of a typical estimate. They are equally likely beforehand,
# and reach from a level that stays put to one that is best read from each day alone.
STEPS = np.geomspace(0.02, 50, 18)


def smooth(time: Floats, estimate: Floats, variance: Floats, steps: Floats = STEPS) -> tuple[Floats, Floats]:
    """The level's posterior mean and variance at each time. NaN where there is no estimate."""
    known = np.isfinite(estimate) & np.isfinite(variance) & (variance > 0)
    mean, spread = np.full((2, len(time)), np.nan)
    if known.any():
        moves = np.diff(time[known])[:, None] * steps**2 * np.median(variance[known])
        mean[known], spread[known] = _smoothed(estimate[known], variance[known], moves)
    return mean, spread


def _smoothed(estimate: Floats, variance: Floats, moves: Floats) -> tuple[Floats, Floats]:
    """`moves` is the variance of each step [between times, size]. The first level has a flat prior."""
    level, doubt = (np.tile(one[:, None], moves.shape[1]) for one in (estimate, variance))
    fit = np.zeros(moves.shape[1])
    for at, move in enumerate(moves, 1):
        ahead, surprise = doubt[at - 1] + move, estimate[at] - level[at - 1]
        total = ahead + variance[at]
        fit -= (np.log(total) + surprise**2 / total) / 2
        level[at], doubt[at] = level[at - 1] + ahead / total * surprise, ahead / total * variance[at]
    for at in reversed(range(len(moves))):
        gain = doubt[at] / (doubt[at] + moves[at])
        level[at] += gain * (level[at + 1] - level[at])
        doubt[at] = gain * moves[at] + gain**2 * doubt[at + 1]
    weights = special.softmax(fit)
    mean = level @ weights
    return mean, (doubt + (level - mean[:, None]) ** 2) @ weights
