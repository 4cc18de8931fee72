"""Intervals for one look at means of skewed values, such as revenue.

A sample that has yet to meet its large values has both too low a mean and too small a variance, so an
interval that takes the mean as normal ends too soon. These move an end out to the score interval's where that
is clearly the wider, and leave all others as they were. Two ends lie along the first axis.
"""

from typing import NamedTuple, Self

import numpy as np

from allocator.stats.arrays import Floats, Ints, quietly
from allocator.stats.sequential import SKEW_SLACK, Error

# These were picked by simulation, as about the mildest with which intervals held on log-normal amounts.
STEEPEST, FEW_EVENTS, UNDERSTATED = 8, 30, 1.5


class Mean(NamedTuple):
    value: Floats
    sd: Floats  # of the mean
    steepness: Floats  # how much faster than in proportion the variance grows with the mean

    @classmethod
    @quietly
    def of_totals(cls, value: Floats, sd: Floats, subjects: Floats, events: Floats) -> Self:
        """For log-normal amounts the steepness is their mean square over their squared mean.

        A sample understates that, the more so the fewer subjects had an event. Where all of them have one,
        large values turn up soon, and no allowance is made.
        """
        active = events / subjects
        unevenness = np.maximum(events * _relative(sd, value) ** 2 + active, 1)
        steepness = np.fmin(unevenness**UNDERSTATED * (1 + FEW_EVENTS / events), STEEPEST)
        return cls(value, sd, steepness * (1 - active))

    def at(self, index: Ints | int) -> "Mean":
        return Mean(*(array[index] for array in self))

    @quietly
    def reach(self, z: float) -> Floats:
        """From the mean to the two ends of its score interval, and at least as far as a normal one goes."""
        slope = self.steepness * self.sd * _relative(self.sd, self.value) * np.where(self.value < 0, -1, 1)
        low, high = Error(self.sd**2, slope).reach(np.asarray(z))
        return np.array([np.minimum(low, -z * self.sd), np.maximum(high, z * self.sd)])


def _relative(sd: Floats, value: Floats) -> Floats:
    """Values of one sign never have a mean below its standard error."""
    return np.fmin(sd / np.abs(value), 1)


def mean_interval(ends: Floats, mean: Mean, z: float) -> Floats:
    return _wider(ends, mean.value + mean.reach(z) / SKEW_SLACK)


def difference_interval(ends: Floats, a: Mean, b: Mean, z: float, *, clear: bool) -> Floats:
    """Of b − a. Where a test has found the difference `clear`, zero stays outside."""
    down, up = np.hypot(b.reach(z), a.reach(z)[::-1]) / SKEW_SLACK
    return _wider(ends, b.value - a.value + np.array([-down, up]), clear)


@quietly
def lift_interval(ends: Floats, a: Mean, b: Mean, z: float, *, clear: bool) -> Floats:
    """Of b / a − 1, likewise. It has no upper end where a may well be zero."""
    of_a, of_b = (np.log1p(np.maximum(one.reach(z) / one.value, -1)) for one in (a, b))
    down, up = np.hypot(of_b, of_a[::-1]) / SKEW_SLACK
    wider = _wider(ends, np.expm1(np.log(b.value / a.value) + np.array([-down, up])), clear)
    return np.where(a.steepness + b.steepness > 0, wider, ends)


def _wider(ends: Floats, other: Floats, clear: bool = False) -> Floats:
    low, high = np.fmin(ends[0], other[0]), np.fmax(ends[1], other[1])
    low = np.where(clear & (ends[0] > 0), np.maximum(low, ends[0] / 100), low)
    high = np.where(clear & (ends[1] < 0), np.minimum(high, ends[1] / 100), high)
    return np.where(np.isfinite(ends), np.array([low, high]), ends)
