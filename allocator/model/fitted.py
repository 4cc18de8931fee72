"""What the models of `analyze` found. Their tests are two-sided, and hold at a fixed horizon."""

from typing import Literal

from msgspec import Struct

from allocator.model.status import Interval


class Estimate(Struct):
    value: float
    standard_error: float | None
    interval: Interval | None
    p_value: float | None


class ModelTest(Struct):
    test: str
    statistic: float | None
    df: list[float]
    p_value: float | None


class CovariateBalance(Struct):
    """Of a column of categories, the figures are those of its least balanced `level`."""

    name: str
    level: str | None
    means: list[float | None]  # by variant
    empty: list[int]  # by variant
    standardised_gap: float | None  # the largest from the control, in standard deviations
    p_value: float
    left_out: Literal["moved", "outcome", "redundant"] | None


class AdjustedComparison(Struct):
    variant: str
    baseline: str
    difference: Estimate
    unadjusted: Estimate
    lift: float | None
    corrected_p_value: float | None = None


class Regression(Struct):
    metric: str
    is_rate: bool
    covariates: list[str]
    errors: Literal["HC2", "clustered"]
    comparisons: list[AdjustedComparison]
    notes: list[str]
    warnings: list[str]


class JointComparison(Struct):
    variant: str
    baseline: str
    test: ModelTest
    corrected_p_value: float | None = None


class Joint(Struct):
    metrics: list[str]
    lead: ModelTest
    manova: list[ModelTest]  # none with clusters, which it cannot respect
    comparisons: list[JointComparison]
    notes: list[str]
    warnings: list[str]


class CategoryComparison(Struct):
    variant: str
    baseline: str
    test: ModelTest
    differences: list[Estimate]  # of each level's share
    superiority: Estimate | None  # the chance of a higher level than the baseline's, with ties as half
    odds_ratio: Estimate | None  # its `standard_error` is that of the logarithm
    corrected_p_value: float | None = None


class Categories(Struct):
    name: str
    ordered: bool
    levels: list[str]
    counts: list[list[int]]  # [variant][level]
    test: ModelTest
    comparisons: list[CategoryComparison]
    notes: list[str]
    warnings: list[str]


class Arrow(Struct):
    source: str
    target: str
    level: str | None  # of the source: a variant, or a category
    kind: Literal["effect", "loading", "covariance"]
    basis: Literal["randomised", "assumed"]
    estimate: Estimate


class Mediation(Struct):
    mediator: str
    effect: Estimate
    share: float | None  # of the whole effect; None unless that is clearly not zero
    share_interval: Interval | None


class PathEffect(Struct):
    """Of one variant, against the control, on one node of the graph."""

    variant: str
    outcome: str
    total: Estimate
    direct: Estimate | None  # None where the graph has no such arrow
    indirect: Estimate | None
    measured: Estimate | None  # the plain difference in means, which rests on no graph
    through: list[Mediation]


class Independence(Struct):
    between: tuple[str, str]
    given: list[str]
    test: ModelTest
    corrected_p_value: float | None = None
    contradicted: bool = False


class GraphFit(Struct):
    """Against a model that has every arrow."""

    chi_square: float
    scaled: ModelTest  # Satorra and Bentler's, which needs no normality
    rmsea: float


class FittedGraph(Struct):
    subjects: int
    nodes: list[str]  # each after its causes
    latent: list[str]
    arrows: list[Arrow]
    effects: list[PathEffect]
    independences: list[Independence]
    fit: GraphFit | None  # None where the graph rules nothing out
    notes: list[str]
    warnings: list[str]


class Shape(Struct):
    """Of one variant's values, or of the differences within pairs."""

    name: str
    subjects: int
    skewness: float | None
    shapiro_p_value: float | None  # None past 5,000 subjects
    quantiles: list[tuple[float, float]]  # a normal one, and the values' own in standard deviations


class Assumption(Struct):
    metric: str
    variant: str
    baseline: str
    of: Literal["normality", "equal_variance"]
    p_value: float | None
    matters: bool  # it fails, and the leading test depends on it
    why: str


class Models(Struct, omit_defaults=True):
    cluster: str | None = None
    covariates: list[CovariateBalance] = []
    regressions: list[Regression] = []
    joint: Joint | None = None
    outcomes: list[Categories] = []
    graph: FittedGraph | None = None
    assumptions: list[Assumption] = []
    shapes: dict[str, list[Shape]] = {}  # by metric
    notes: list[str] = []
