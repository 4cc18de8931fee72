"""Whether the variants differ in any of several outcomes."""

from collections.abc import Sequence

import numpy as np
from scipy import special
from statsmodels.multivariate.manova import MANOVA

from allocator.model.errors import Invalid
from allocator.model.fitted import Joint, JointComparison, ModelTest
from allocator.offline.modelling.assumptions import too_skewed
from allocator.offline.modelling.regression import REDUNDANT
from allocator.offline.modelling.subjects import Subjects
from allocator.results.json_numbers import number
from allocator.stats.arrays import Floats

JOHANSEN = "Johansen's test"


def joint(subjects: Subjects, outcomes: dict[str, Floats], skipped: list[str]) -> Joint:
    if len(outcomes) < 2:
        raise Invalid("--joint needs two or more metrics that are conversions, counts or values")
    y = np.column_stack([(one - one.mean()) / (one.std() or 1) for one in outcomes.values()])
    moments = [subjects.mean_and_covariance(y, at) for at in range(len(subjects.keys))]
    for key, (_, covariance) in zip(subjects.keys, moments, strict=True):
        for size, name in enumerate(outcomes, 1):
            if _singular(covariance[:size, :size]):
                raise Invalid(
                    f"--joint cannot use {name!r}: in {key!r} it is constant, or follows from the metrics "
                    f"before it, or there are too few {subjects.unit}"
                )
    comparisons = [
        JointComparison(subjects.keys[b], subjects.keys[a], equal_means(subjects, moments, (a, b)))
        for a, b in subjects.pairs
    ]
    for one, p_value in zip(
        comparisons, subjects.corrected([one.test.p_value for one in comparisons]), strict=True
    ):
        one.corrected_p_value = p_value
    return Joint(
        list(outcomes),
        equal_means(subjects, moments, range(len(moments))),
        _manova(subjects, y) if subjects.cluster is None else [],
        comparisons,
        [f"Left out, as they have no one value a subject: {', '.join(skipped)}."] * bool(skipped),
        too_skewed(subjects, outcomes),
    )


def _manova(subjects: Subjects, y: Floats) -> list[ModelTest]:
    variants = np.eye(len(subjects.keys))
    against_control = variants[1:] - variants[0]
    found = MANOVA(y, variants[subjects.variant]).mv_test([("variant", against_control)])["variant"]["stat"]
    return [
        ModelTest(name, number(value), [float(df), float(residual_df)], number(p_value))
        for name in ("Pillai's trace", "Wilks' lambda")
        for value, df, residual_df, p_value in [found.loc[name, ["Value", "Num DF", "Den DF", "Pr > F"]]]
    ]


def _singular(covariance: Floats) -> bool:
    sizes = np.linalg.eigvalsh(covariance)
    return bool(sizes[0] <= max(REDUNDANT * sizes[-1], 1e-24))


def equal_means(subjects: Subjects, moments: list[tuple[Floats, Floats]], among: Sequence[int]) -> ModelTest:
    """Johansen's test, which is Welch's ANOVA for several outcomes. `moments` are by variant.

    MANOVA takes the variants to vary alike, and errs both ways at an unequal split where they do not.
    """
    if any(_singular(moments[at][1]) for at in among):
        return ModelTest(JOHANSEN, None, [], None)
    means = np.array([moments[at][0] for at in among])
    weights = np.linalg.inv(np.array([moments[at][1] for at in among]))
    shares = np.linalg.solve(weights.sum(axis=0), weights)
    gaps = means - np.einsum("vij,vj->i", shares, means)
    wald = np.einsum("vi,vij,vj->", gaps, weights, gaps)
    rest = np.eye(means.shape[1]) - shares
    traces = np.einsum("vij,vji->v", rest, rest) + np.einsum("vii->v", rest) ** 2
    doubt = (traces / (subjects.effective_units[list(among)] - 1)).sum() / 2
    df = means.shape[1] * (len(means) - 1)
    f, residual_df = wald / (df + 2 * doubt - 6 * doubt / (df + 2)), df * (df + 2) / (3 * doubt)
    return ModelTest(JOHANSEN, float(f), [df, float(residual_df)], number(special.fdtrc(df, residual_df, f)))
