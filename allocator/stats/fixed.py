"""Tests and intervals for one look at the data, at a size that was fixed beforehand.

`a` is the baseline and `b` the variant. `direction` is 0 for two sides, and else the sign of the only
differences b − a that count. `tail` is the probability left beyond each end of an interval.

The tests of rates and of totals use only `scipy.special`, because importing `scipy.stats` would add 0.4 s
to the 0.6 s that 300,000 rows take. Its Fisher test also overflows, and halves the p-value, at ten billion
subjects a variant. Tests hold ours equal to scipy's.
"""

from typing import Literal, NamedTuple

import numpy as np
import scipy
from scipy import special

from allocator.stats.arrays import Floats, Ints, quietly, rounding_error

ALTERNATIVES: dict[int, Literal["two-sided", "greater", "less"]] = {0: "two-sided", 1: "greater", -1: "less"}
ENDS = np.array([-1.0, 1.0])
# Subjects. A judgement of cost: scipy would take the exact test however large the other variant is.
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


@quietly
def fisher(a: Rate, b: Rate, direction: int) -> Result:
    """Two sides count every table that is no likelier than the one seen. The statistic is the odds ratio."""
    counts, chances = _hypergeometric(a, b)
    if direction:
        extreme = direction * (counts - b.conversions) >= 0
    else:
        extreme = chances <= chances[counts == b.conversions].sum() * (1 + 1e-9)
    odds = np.array([a.conversions, b.conversions]) / [one.subjects - one.conversions for one in (a, b)]
    return Result(float(odds[1] / odds[0]), float(chances[extreme].sum() / chances.sum()))


def exact_permutation(a: Rate, b: Rate, direction: int) -> Result:
    """Two sides count every difference that is at least as large as the one seen."""
    counts, chances = _hypergeometric(a, b)
    n, seen = a.subjects + b.subjects, b.conversions
    if direction:
        extreme = direction * (counts - seen) >= 0
    else:
        centre = (a.conversions + seen) * b.subjects  # times n, to stay in whole numbers
        gap = abs(seen * n - centre)
        extreme = (counts <= (centre - gap) // n) | (counts >= -(-(centre + gap) // n))
    return Result(b.mean - a.mean, float(chances[extreme].sum() / chances.sum()), method="exact")


def _hypergeometric(a: Rate, b: Rate) -> tuple[Ints, Floats]:
    """The conversions that the variant might have had, given the margins, and their relative chances."""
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


def one_way_anova(n: Floats, mean: Floats, spread: Floats) -> Result:
    """From each variant's size, mean and sum of squares, so that totals will do. Assumes equal variances."""
    return two_way_anova(n[:, None], mean[:, None], spread[:, None])[0]


def two_way_anova(n: Floats, mean: Floats, spread: Floats) -> tuple[Result, Result, Result]:
    """The rows' effect, the columns' and their interaction, by type II sums of squares.

    Each main effect is what it adds to the other, so cells may be unequal or empty.
    """
    filled = n > 0
    row, column = np.nonzero(filled)
    root = np.sqrt(n[filled])
    centred = (mean[filled] - np.average(mean, weights=n)) * root
    rows, columns = np.eye(n.shape[0])[row], np.eye(n.shape[1])[column]

    def fit(design: Floats) -> tuple[float, int]:
        weighted = design * root[:, None]
        effects, _, rank, _ = np.linalg.lstsq(weighted, centred, rcond=1e-10)
        return float(((centred - weighted @ effects) ** 2).sum()), int(rank)

    within, within_df = float(spread.sum()), float(n.sum() - len(row))
    varies = within > (n * rounding_error(mean, n) ** 2).sum()

    def test(without: tuple[float, int], full: tuple[float, int]) -> Result:
        df = full[1] - without[1]
        if not (df and within_df and varies):
            return UNDEFINED
        statistic = max(without[0] - full[0], 0) / df / (within / within_df)
        return Result(statistic, float(special.fdtrc(df, within_df, statistic)), (df, within_df))

    both = fit(np.hstack([rows, columns]))
    return test(fit(columns), both), test(fit(rows), both), test(both, (0.0, len(row)))
