"""Tests and intervals for one look at the data, at a size that was fixed beforehand.

`a` is the baseline and `b` the variant. `direction` is 0 for two sides, and else the sign of the only
differences b − a that count. `tail` is the probability left beyond each end of an interval.

Importing `scipy.stats` takes longer than analysing 300,000 rows, so only the tests that need rows touch it.
"""

from typing import Literal, NamedTuple

import numpy as np
import scipy
from scipy import special

from allocator.stats.arrays import Floats, quietly

ALTERNATIVES: dict[int, Literal["two-sided", "greater", "less"]] = {0: "two-sided", 1: "greater", -1: "less"}
ENDS = np.array([-1.0, 1.0])
LARGEST_EXACT_RANK_TEST = 200


class Result(NamedTuple):
    """NaN is undefined."""

    statistic: float
    p_value: float
    df: float | tuple[float, float] | None = None
    method: str | None = None


class Rate(NamedTuple):
    conversions: int
    subjects: int

    @property
    def mean(self) -> float:
        return self.conversions / self.subjects

    def wilson(self, tail: float) -> Floats:
        z, (hits, n) = -special.ndtri(tail), self
        reach = z * np.sqrt(hits * (n - hits) / n + z**2 / 4)
        low, high = (hits + z**2 / 2 + ENDS * reach) / (n + z**2)
        return np.array([low if hits else 0.0, high if hits < n else 1.0])


UNDEFINED = Result(np.nan, np.nan)


@quietly
def t_test(difference: float, variance: float, df: float, direction: int) -> Result:
    """With infinite `df`, a z-test."""
    statistic = float(difference / np.sqrt(variance)) if variance > 0 else np.nan
    p_value = (
        special.stdtr(df, -direction * statistic) if direction else 2 * special.stdtr(df, -abs(statistic))
    )
    return Result(statistic, float(p_value), df)


@quietly
def t_interval(centre: float, variance: float, df: float, tail: float) -> Floats:
    ends: Floats = centre - ENDS * special.stdtrit(df, tail) * np.sqrt(variance)
    return ends


@quietly
def welch_df(variances: Floats, sizes: Floats) -> float:
    """Satterthwaite's, from the variances of the two means."""
    return float(1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum())


@quietly
def lift_interval(means: Floats, variances: Floats, sizes: Floats, tail: float) -> Floats:
    """The delta method on the log of the ratio of two positive means."""
    means = np.where(means > 0, means, np.nan)
    relative = variances / means**2
    return np.expm1(t_interval(np.log(means[1] / means[0]), relative.sum(), welch_df(relative, sizes), tail))


def z_test(a: Rate, b: Rate, direction: int) -> Result:
    """With the pooled variance, so that its square is the chi-square."""
    both = (a.conversions + b.conversions) / (a.subjects + b.subjects)
    variance = both * (1 - both) * (1 / a.subjects + 1 / b.subjects)
    return t_test(b.mean - a.mean, variance, np.inf, direction)._replace(df=None)


def newcombe(a: Rate, b: Rate, tail: float) -> Floats:
    """An interval for the difference of two rates, from their Wilson intervals."""
    ends: Floats = b.mean - a.mean + ENDS * np.hypot(b.wilson(tail) - b.mean, a.wilson(tail)[::-1] - a.mean)
    return ends


def _table(rates: list[Rate]) -> Floats:
    return np.array([[hits, size - hits] for hits, size in rates], dtype=np.float64)


def _expected(table: Floats) -> Floats:
    expected: Floats = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return expected


def least_expected(rates: list[Rate]) -> float:
    return float(_expected(_table(rates)).min())


def chi_square(rates: list[Rate]) -> Result:
    """Pearson's, without Yates's correction. It has no one-sided form."""
    table = _table(rates)
    return _chi_square(table, _expected(table)) if least_expected(rates) else UNDEFINED


def goodness_of_fit(subjects: Floats, weights: Floats) -> Result:
    served = weights > 0
    if subjects[~served].any():
        return Result(np.inf, 0.0)
    return _chi_square(subjects[served], subjects.sum() * weights[served] / weights.sum())


def _chi_square(observed: Floats, expected: Floats) -> Result:
    """A row a variant, with at most two columns."""
    statistic, df = float(((observed - expected) ** 2 / expected).sum()), len(observed) - 1
    return Result(statistic, float(special.chdtrc(df, statistic)) if df else np.nan, df)


@quietly
def mann_whitney(a: Floats, b: Floats, direction: int) -> Result:
    """The statistic is the variant's U."""
    small = len(a) + len(b) <= LARGEST_EXACT_RANK_TEST
    found = scipy.stats.mannwhitneyu(
        b, a, alternative=ALTERNATIVES[direction], method="auto" if small else "asymptotic"
    )
    return Result(float(found.statistic), float(found.pvalue))


@quietly
def cohens_d(means: Floats, sds: Floats, sizes: Floats) -> float:
    return float((means[1] - means[0]) / np.sqrt((sizes - 1) @ sds**2 / (sizes.sum() - 2)))


def cohens_h(a: float, b: float) -> float:
    return float(2 * (np.arcsin(np.sqrt(b)) - np.arcsin(np.sqrt(a))))


def pearson(x: Floats, y: Floats) -> Result:
    """Of ranks, this is Spearman's."""
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return UNDEFINED
    found = scipy.stats.pearsonr(x - x[0], y - y[0])
    return Result(float(found.statistic), float(found.pvalue), len(x) - 2)
