"""The subjects as every model sees them: in variants, and perhaps in clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from allocator.counts.moments import Moments, Pair, Sample, divide, sum_by
from allocator.metrics.balance import Balance, balance
from allocator.model.fitted import Estimate
from allocator.model.fixed_horizon import Method
from allocator.results.corrections import corrected
from allocator.results.json_numbers import interval, number, plain
from allocator.stats import fixed
from allocator.stats.arrays import Bools, Floats, Ints, quietly


class Mean(NamedTuple):
    """An estimate from one variant alone."""

    value: float
    variance: float
    df: float


@dataclass(frozen=True)
class Subjects:
    keys: list[str]  # of the variants
    variant: Ints
    cluster: Ints | None  # numbered from 0; each is wholly in one variant
    alpha: float
    method: Method

    def only(self, kept: Bools) -> Self:
        cluster = None if self.cluster is None else np.unique(self.cluster[kept], return_inverse=True)[1]
        return replace(self, variant=self.variant[kept], cluster=cluster)

    @cached_property
    def members(self) -> list[Ints]:
        return [np.flatnonzero(self.variant == at) for at in range(len(self.keys))]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Each baseline and variant to compare."""
        every = combinations(range(len(self.keys)), 2)
        return [(a, b) for a, b in every if a == 0 or self.method.compare_all]

    @property
    def unit(self) -> str:
        return "subjects" if self.cluster is None else "clusters"

    @cached_property
    def unit_variant(self) -> Ints:
        """The variant of each unit that was randomised: each cluster, or else each subject."""
        if self.cluster is None:
            return self.variant
        return self.variant[np.unique(self.cluster, return_index=True)[1]]

    def by_unit(self, values: Floats) -> Floats:
        """Added up within each cluster."""
        return values if self.cluster is None else sum_by(values, self.cluster, len(self.unit_variant))

    def units_with(self, chosen: Bools) -> Floats:
        """In each variant, how many units have such a subject."""
        has = (self.by_unit(chosen.astype(np.float64)) > 0).astype(np.float64)
        return sum_by(has, self.unit_variant, len(self.keys))

    @cached_property
    def effective_units(self) -> Floats:
        """Of each variant, by Kish's formula: a few large clusters among small ones count as few."""
        sizes = self.by_unit(np.ones(len(self.variant)))
        total, squares = (sum_by(one, self.unit_variant, len(self.keys)) for one in (sizes, sizes**2))
        return divide(total**2, squares)

    def least_squares(self, y: Floats, x: Floats, rows: Ints | slice = slice(None)) -> Any:
        """With robust errors. `y` and `x` hold only these `rows`."""
        from statsmodels.regression.linear_model import OLS  # slow to import, and CUPED does without

        if self.cluster is None:
            return OLS(y, x).fit(cov_type="HC2")
        groups = np.unique(self.cluster[rows], return_inverse=True)[1]
        return OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": groups})

    def mean_and_covariance(self, values: Floats, at: int) -> tuple[Floats, Floats]:
        """One variant's means of values [subject, column], and the covariance of those means."""
        own = values[self.members[at]]
        mean = own.mean(axis=0)
        deviations = own - mean
        if self.cluster is not None:
            _, cluster = np.unique(self.cluster[self.members[at]], return_inverse=True)
            deviations = sum_by(deviations, cluster, cluster.max() + 1)
        units = len(deviations)
        return mean, deviations.T @ deviations * units / (units - 1) / len(own) ** 2

    def mean(self, values: Floats, at: int) -> Mean:
        mean, covariance = self.mean_and_covariance(values[:, None], at)
        return Mean(mean.item(), covariance.item(), self.effective_units[at] - 1)

    @quietly
    def difference(self, a: Mean, b: Mean) -> Estimate:
        df = fixed.welch_df(np.array([a.variance, b.variance]), np.array([a.df, b.df]) + 1)
        return self.estimate(b.value - a.value, a.variance + b.variance, df)

    @quietly
    def estimate(self, value: float, variance: float, df: float, null: float = 0) -> Estimate:
        error = np.sqrt(variance) if variance > 0 else np.nan
        ends = fixed.t_interval(value, error**2, df, self.alpha / 2)
        p_value = 2 * float(special.stdtr(df, -abs(value - null) / error))
        return Estimate(float(value), number(error), interval(ends), number(p_value))

    def corrected(self, p_values: Sequence[float | None]) -> list[float | None]:
        return plain(corrected(np.array(p_values, dtype=np.float64), self.method.correction))

    def balance(self, values: Floats, among: int) -> Balance:
        """Of a column with NaN where it is empty. A cluster counts once, with its subjects' mean."""
        known = self.by_unit((~np.isnan(values)).astype(np.float64))
        x = Sample.each(divide(self.by_unit(np.nan_to_num(values)), known), (known > 0).astype(np.float64))
        ones, zeros = np.ones(len(known)), np.zeros(len(known))
        each = Moments(Sample.each(zeros, ones), zeros, pair=Pair(x, zeros, zeros))
        return balance(each.pool(self.unit_variant, len(self.keys))[None], among)

    def left_out(self, empty: Bools, what: str) -> tuple[list[str], list[str]]:
        """A note on the subjects that have an empty cell, and a warning if the variant decides who does."""
        if not empty.any():
            return [], []
        counts = ", ".join(
            f"{key} {empty[own].sum():,}" for key, own in zip(self.keys, self.members, strict=True)
        )
        warning = (
            f"The variants differ in who has {what}, so those who remain are no longer comparable, "
            "and randomisation proves nothing about them."
        )
        uneven = self.balance(empty.astype(np.float64), 1).moved
        return [f"Subjects left out for lack of {what}: {counts}."], [warning] * uneven
