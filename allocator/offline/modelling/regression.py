"""Lin's regression adjustment: the covariates are centred, and interacted with the variant.

That is one regression within each variant, whose intercept is the variant's mean at everyone's average
covariates. Fitted so, it takes the memory of one variant's columns rather than that of all their products.
"""

from typing import NamedTuple

import numpy as np

from allocator.metrics.cuped import DISTRUSTED_GAP
from allocator.model.errors import Invalid
from allocator.model.fitted import AdjustedComparison, Regression
from allocator.model.metric import Metric
from allocator.offline.files.table import Labels
from allocator.offline.modelling.assumptions import too_skewed
from allocator.offline.modelling.covariates import OTHER, Term, levels_of, terms_of
from allocator.offline.modelling.subjects import Mean, Subjects
from allocator.offline.modelling.variables import Variable
from allocator.stats.arrays import Floats, rounding_error

MOST_TERMS = 100
UNITS_PER_TERM = 10  # the usual rule of thumb, applied to each variant
REDUNDANT = 1e-9  # the share of a term's variance that the earlier ones leave, below which it adds nothing


class Design(NamedTuple):
    x: Floats  # [subject, term], in standard deviations from the mean, after a column of ones
    covariates: list[str]
    between_clusters: int  # how many columns are constant within clusters, so that only those inform them
    notes: list[str]


def design(subjects: Subjects, variables: dict[str, Variable]) -> Design:
    terms: list[Term] = []
    notes = []
    for name, variable in variables.items():
        terms += terms_of(subjects, name, variable)
        if len(terms) > MOST_TERMS:
            raise Invalid(f"the covariates make over {MOST_TERMS} terms; give fewer, or fewer categories")
        if isinstance(variable, Labels):
            codes, levels = levels_of(subjects, variable)
            if levels[-1] == OTHER:
                rare = (codes == len(levels) - 1).sum()
                notes.append(f"Subjects in the rare categories of {name}, which count as one: {rare:,}.")
        elif empty := np.isnan(variable).sum():
            notes.append(f"Subjects without {name}, who are kept and given its mean: {empty:,}.")
    x = np.ones((len(subjects.variant), len(terms) + 1), order="F")
    for at, term in enumerate(terms, 1):
        x[:, at] = (term.values - term.values.mean()) / term.values.std()
    kept = _independent([x[own].T @ x[own] / len(own) for own in subjects.members])
    if len(kept) < x.shape[1]:
        repeated = dict.fromkeys(term.variable for at, term in enumerate(terms, 1) if at not in kept)
        notes.append(f"Left out, as repeats or as constant in a variant: terms of {', '.join(repeated)}.")
        x = x[:, kept]
    between = 0
    if subjects.cluster is not None:
        sizes = subjects.by_unit(np.ones(len(x)))
        between = sum((subjects.by_unit(column) ** 2 / sizes).sum() > 0.999 * len(x) for column in x.T)
    for at, key in enumerate(subjects.keys):
        units = (subjects.unit_variant == at).sum()
        for has, needs, what in (
            (len(subjects.members[at]), len(kept), "subjects"),
            (units, between, "clusters"),
        ):
            if has < UNITS_PER_TERM * needs:
                raise Invalid(
                    f"these covariates need {UNITS_PER_TERM * needs:,} {what} in each variant, "
                    f"and {key!r} has {has:,}; give fewer covariates"
                )
    return Design(x, list(dict.fromkeys(terms[at - 1].variable for at in kept[1:])), int(between), notes)


def _independent(products: list[Floats]) -> list[int]:
    """The columns that add something to those before them in every variant, from each one's X'X / n."""
    kept: list[int] = []
    for at in range(len(products[0])):
        block = np.ix_([*kept, at], [*kept, at])
        if all(np.linalg.eigvalsh(one[block])[0] > REDUNDANT for one in products):
            kept.append(at)
    return kept


def prediction(plan: Design, y: Floats) -> Floats:
    """Of the outcome, from the covariates. It is blind to the variant, so it cannot make up an effect."""
    predicted: Floats = plan.x @ np.linalg.solve(plan.x.T @ plan.x, plan.x.T @ y)
    return predicted


def regression(subjects: Subjects, plan: Design, metric: Metric, y: Floats) -> Regression:
    adjusted = []
    for at, own in enumerate(subjects.members):
        fit = subjects.least_squares(y[own] - y[own].mean(), plan.x[own], own)
        df = subjects.effective_units[at] - (plan.between_clusters or plan.x.shape[1])
        # A perfect fit leaves only rounding, which must not pass for an effect.
        variance = fit.cov_params()[0, 0] + rounding_error(np.abs(y).max(), len(y)) ** 2
        adjusted.append(Mean(y[own].mean() + fit.params[0], variance, max(df, 1)))
    predicted, comparisons, warnings = prediction(plan, y), [], too_skewed(subjects, {metric.key: y})
    for a, b in subjects.pairs:
        difference = subjects.difference(adjusted[a], adjusted[b])
        unadjusted = subjects.difference(subjects.mean(y, a), subjects.mean(y, b))
        ends = subjects.estimate(*adjusted[a]).interval  # a lift from what may be zero means nothing
        lift = float(difference.value / adjusted[a].value) if ends and ends[0] > 0 else None
        comparisons.append(
            AdjustedComparison(subjects.keys[b], subjects.keys[a], difference, unadjusted, lift)
        )
        gap = subjects.difference(subjects.mean(predicted, a), subjects.mean(predicted, b))
        if plan.covariates and abs(gap.value) > DISTRUSTED_GAP * (gap.standard_error or np.inf):
            warnings.append(
                f"The covariates differ between {subjects.keys[b]} and {subjects.keys[a]} more than chance "
                "usually makes them. Unless all were settled beforehand, believe the unadjusted difference."
            )
    clustered = subjects.cluster is not None
    return Regression(
        metric.key,
        metric.kind.is_rate,
        plan.covariates,
        "clustered" if clustered else "HC2",
        comparisons,
        plan.notes,
        warnings,
    )
