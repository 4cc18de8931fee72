"""Whether the values are normal and vary alike, and whether the leading test cares."""

import numpy as np
import scipy

from allocator.model.fitted import Assumption, Shape
from allocator.model.fixed_horizon import Lead, TestedMetric
from allocator.offline.findings.samples import COCHRAN, Samples
from allocator.offline.modelling.subjects import Subjects
from allocator.results.json_numbers import number
from allocator.stats.arrays import Floats, quietly

MOST_FOR_SHAPIRO = 5000  # past this, scipy does not vouch for its p-value
ENOUGH = 30  # subjects: the textbook size from which a mean of unskewed values is near normal
FAILS_BELOW = 0.01  # stricter than alpha, since there are several checks
UNEQUAL_SIZES = 1.5  # the textbook ratio of sizes from which unequal variances upset a pooled test
MOST_QUANTILES = 49


def check(samples: Samples, result: TestedMetric) -> tuple[list[Assumption], list[Shape]]:
    """Of a metric with one value a subject. A rate's tests assume neither."""
    values, index = samples.values, samples.study.experiment.variant_keys.index
    if samples.rates or not values:
        return [], []
    paired = samples.study.pairs is not None
    shapes = (
        [] if paired else [_shape(one.key, own) for one, own in zip(result.variants, values, strict=True)]
    )
    found = []
    for one in result.comparisons:
        if not one.lead:
            continue
        a, b, names = index(one.baseline), index(one.variant), (result.key, one.variant, one.baseline)
        if paired:
            first, second = samples.paired(a, b)
            shapes.append(shape := _shape(f"{one.variant} - {one.baseline}", second - first))
            enough = shape.subjects >= COCHRAN * (shape.skewness or 0) ** 2
            found.append(Assumption(*names, "normality", *_normality(one.lead, [shape], enough)))
            continue
        normality = _normality(one.lead, [shapes[a], shapes[b]], samples.near_normal([a, b]))
        found.append(Assumption(*names, "normality", *normality))
        found.append(Assumption(*names, "equal_variance", *_equal_variance(one.lead, values[a], values[b])))
    return found, shapes


def _normality(lead: Lead, shapes: list[Shape], enough_for_skew: bool) -> tuple[float | None, bool, str]:
    tested = [one.shapiro_p_value for one in shapes if one.shapiro_p_value is not None]
    p_value = min(min(tested) * len(tested), 1) if tested else None
    if lead.test == "permutation":
        return p_value, False, "the permutation test does not assume it"
    if enough_for_skew and min(one.subjects for one in shapes) >= ENOUGH:
        return p_value, False, "with this many subjects the means are near normal, whatever the values are"
    if not enough_for_skew if p_value is None else p_value < FAILS_BELOW:
        return p_value, True, "the values are not normal, and too few for a t-test: see the permutation test"
    return p_value, False, "the t-test needs it with so few subjects, and nothing speaks against it"


@quietly
def _equal_variance(lead: Lead, a: Floats, b: Floats) -> tuple[float | None, bool, str]:
    """By Brown and Forsythe's test, which needs no normality."""
    p_value = number(float(scipy.stats.levene(a, b).pvalue)) if min(len(a), len(b)) > 2 else None
    if lead.test != "permutation":
        return p_value, False, "Welch's t-test does not assume it"
    if max(len(a), len(b)) < UNEQUAL_SIZES * min(len(a), len(b)):
        return p_value, False, "the variants are of like size, so the permutation test holds without it"
    if p_value is not None and p_value < FAILS_BELOW:
        return (
            p_value,
            True,
            "sizes and spreads both differ, so the test may take spread for a change in mean",
        )
    return p_value, False, "the permutation test needs it at unequal sizes, and nothing speaks against it"


def _shape(name: str, values: Floats) -> Shape:
    n = len(values)
    if n < 3 or np.ptp(values) <= 1e-12 * np.abs(values).max():
        return Shape(name, n, None, None, [])
    standard = (values - values.mean()) / values.std()
    p_value = number(scipy.stats.shapiro(standard).pvalue) if n <= MOST_FOR_SHAPIRO else None
    points = min(n, MOST_QUANTILES)
    shares = (np.arange(points) + 0.5) / points
    normal, own = scipy.special.ndtri(shares), np.quantile(standard, shares, method="hazen")
    quantiles = list(zip(normal.round(3).tolist(), own.round(3).tolist(), strict=True))
    return Shape(name, n, float(np.mean(standard**3)), p_value, quantiles)


@quietly
def too_skewed(subjects: Subjects, columns: dict[str, Floats]) -> list[str]:
    """A warning for the outcomes whose means are not yet near normal, as the models take them to be."""
    skewed, fewest = [], np.bincount(subjects.unit_variant).min()
    for name, values in columns.items():
        means = np.array([values[own].mean() for own in subjects.members])
        deviations = subjects.by_unit(values - means[subjects.variant])
        if fewest < COCHRAN * np.mean(deviations**3) ** 2 / np.mean(deviations**2) ** 3:
            skewed.append(name)
    warning = (
        f"Too skewed for so few {subjects.unit}: {', '.join(skewed)}. Take p-values and intervals as rough."
    )
    return [warning] * bool(skewed)
