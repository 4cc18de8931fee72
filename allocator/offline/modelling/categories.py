"""Outcomes that are one of several categories, such as a plan, or have an order, such as a rating."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.stats.proportion import confint_proportions_2indep

from allocator.model.errors import Invalid
from allocator.model.fitted import Categories, CategoryComparison, Estimate, ModelTest
from allocator.offline.files.table import Labels
from allocator.offline.modelling.covariates import EMPTY, levels_of
from allocator.offline.modelling.joint import equal_means
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.modelling.variables import Outcome
from allocator.results.json_numbers import interval, number
from allocator.stats.arrays import Floats, Ints

LEAST_EXPECTED = 5  # in each cell, for the chi-square distribution to hold: Cochran's rule


def categories(subjects: Subjects, wanted: Outcome, labels: Labels) -> Categories:
    codes, levels = labels
    notes: list[str] = []
    warnings: list[str] = []
    if wanted.ordered:
        notes, warnings = subjects.left_out(codes < 0, wanted.column)
        subjects, codes = subjects.only(codes >= 0), codes[codes >= 0]
        if subjects.effective_units.min() < 2:
            raise Invalid(f"a variant has too few {subjects.unit} with a value of {wanted.column!r}")
    elif (codes < 0).any():
        codes, levels = np.where(codes < 0, len(levels), codes), [*levels, EMPTY]
    counts = np.array([np.bincount(codes[own], minlength=len(levels)) for own in subjects.members])
    shares = [
        [subjects.mean(chosen, at) for at in range(len(counts))]
        for chosen in ((codes == level).astype(np.float64) for level in range(len(levels)))
    ]
    comparisons = []
    for a, b in subjects.pairs:
        differences = [subjects.difference(one[a], one[b]) for one in shares]
        if subjects.cluster is None:
            for level, one in enumerate(differences):
                _by_newcombe(one, counts[[a, b]], level, subjects.alpha)
        superiority = odds_ratio = None
        if wanted.ordered:
            superiority, test = _superiority(subjects, codes, counts, a, b)
            odds_ratio = _odds_ratio(subjects, counts[[a, b]]) if subjects.cluster is None else None
        if not superiority or test.p_value is None:
            test = _same_shares(subjects, Labels(codes, levels), counts, (a, b))
        keys = subjects.keys[b], subjects.keys[a]
        comparisons.append(CategoryComparison(*keys, test, differences, superiority, odds_ratio))
    for each, p_value in zip(
        comparisons, subjects.corrected([x.test.p_value for x in comparisons]), strict=True
    ):
        each.corrected_p_value = p_value
    overall = _same_shares(subjects, Labels(codes, levels), counts, range(len(counts)))
    return Categories(
        wanted.column, wanted.ordered, levels, counts.tolist(), overall, comparisons, notes, warnings
    )


def _by_newcombe(difference: Estimate, counts: Ints, level: int, alpha: float) -> None:
    """Student's interval is too narrow for a rare level. This one has no p-value to go with it."""
    (a, b), (of_a, of_b) = counts[:, level], counts.sum(axis=1)
    ends = confint_proportions_2indep(b, of_b, a, of_a, method="newcomb", alpha=alpha)
    difference.interval, difference.p_value = interval(np.array(ends)), None


def _same_shares(subjects: Subjects, labels: Labels, counts: Ints, among: Sequence[int]) -> ModelTest:
    if subjects.cluster is not None:
        codes, levels = levels_of(subjects, labels)
        if len(levels) < 2:
            return ModelTest("Johansen's test", None, [], None)
        chosen = (codes[:, None] == np.arange(1, len(levels))).astype(np.float64)
        return equal_means(
            subjects, [subjects.mean_and_covariance(chosen, at) for at in range(len(counts))], among
        )
    table = counts[list(among)]
    table = table[:, table.any(axis=0)]
    found = stats.chi2_contingency(table, correction=False)
    if found.expected_freq.min() >= LEAST_EXPECTED or not found.dof:
        return ModelTest("Chi-square", float(found.statistic), [int(found.dof)], float(found.pvalue))
    drawn = stats.MonteCarloMethod(
        subjects.method.resamples, batch=100, rng=np.random.default_rng(subjects.method.seed)
    )
    p_value = stats.chi2_contingency(table, correction=False, method=drawn).pvalue
    return ModelTest("Chi-square, by permutation", float(found.statistic), [], float(p_value))


def _superiority(subjects: Subjects, codes: Ints, counts: Ints, a: int, b: int) -> tuple[Estimate, ModelTest]:
    """Brunner and Munzel's test: each subject is scored by the share of the other variant that it beats."""
    beaten = (counts.cumsum(axis=1) - counts / 2) / counts.sum(axis=1, keepdims=True)
    of_a, of_b = subjects.mean(beaten[b][codes], a), subjects.mean(beaten[a][codes], b)
    variance = of_a.variance + of_b.variance
    if variance < 1e-24:  # one level only, or no overlap
        return subjects.estimate(of_b.value, 0, 1), ModelTest("Brunner-Munzel", None, [], None)
    df = variance**2 / (of_a.variance**2 / of_a.df + of_b.variance**2 / of_b.df)
    found = subjects.estimate(of_b.value, variance, df, null=0.5)
    found.interval = found.interval and (max(found.interval[0], 0), min(found.interval[1], 1))
    return found, ModelTest(
        "Brunner-Munzel", number((found.value - 0.5) / variance**0.5), [float(df)], found.p_value
    )


class _Counted(OrderedModel):  # type: ignore[misc]
    """Fitted to a table's cells, each with its share of the subjects, so that no row is visited."""

    shares: Floats

    def loglike(self, params: Floats) -> Any:
        return self.shares @ self.loglikeobs(params)


def _odds_ratio(subjects: Subjects, counts: Ints) -> Estimate | None:
    """Of a higher level, by the proportional-odds model. It is infinite unless the variants overlap."""
    variant, level = counts.nonzero()
    of_a, of_b = level[variant == 0], level[variant == 1]
    if of_a.max() <= of_b.min() or of_b.max() <= of_a.min():
        return None
    model = _Counted(level, variant[:, None].astype(np.float64), distr="logit")
    model.shares = counts[variant, level] / counts.sum()
    fit = model.fit(method="bfgs", gtol=1e-8, maxiter=2000, disp=False, warn_convergence=False)
    log = subjects.estimate(fit.params[0], fit.cov_params()[0, 0] / counts.sum(), np.inf)
    ends = log.interval and interval(np.exp(log.interval))
    return Estimate(float(np.exp(log.value)), log.standard_error, ends, log.p_value)
