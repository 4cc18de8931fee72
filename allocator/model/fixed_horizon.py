"""The analysis of a file: a status, plus the tests that hold at a fixed horizon."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, json

from allocator.model.days import Days
from allocator.model.fitted import Models
from allocator.model.metric import ClusteredRate, Kind
from allocator.model.status import Comparison, GuardrailCheck, Interval, MetricResult, Status, VariantResult

Correction = Literal["holm", "bonferroni", "benjamini_hochberg", "none"]


class TestOutcome(Struct, omit_defaults=True):
    """Of one test. `p_value` is uncorrected, and None where the data leave the test undefined."""

    statistic: float | None
    p_value: float | None
    df: float | tuple[float, float] | None = None
    method: str | None = None


class Intervals(Struct):
    difference_interval: Interval | None
    lift_interval: Interval | None


class Classical(Struct, omit_defaults=True):
    """Only the tests that fit the metric are there."""

    z: TestOutcome | None = None
    chi_square: TestOutcome | None = None
    fisher: TestOutcome | None = None
    welch_t: TestOutcome | None = None
    paired_t: TestOutcome | None = None
    mann_whitney: TestOutcome | None = None
    permutation: TestOutcome | None = None


class Lead(Intervals):
    """The test in `classical` that fits the data best. `corrected` has its p-value under each correction."""

    test: str
    why: str
    p_value: float | None
    corrected: dict[Correction, float | None] = {}
    significant: bool = False


class EffectSize(Struct):
    cohens_d: float | None
    cohens_h: float | None


class TestedComparison(Comparison, omit_defaults=True):
    guardrail: GuardrailCheck | None  # without a default, so that null is written as in a status
    lead: Lead | None = None
    classical: Classical | None = None
    bootstrap: Intervals | None = None
    effect_size: EffectSize | None = None


class TestedVariant(VariantResult, omit_defaults=True):
    interval: Interval | None = None
    bootstrap_interval: Interval | None = None


class TwoWay(Struct):
    factor_name: str
    variant: TestOutcome
    factor: TestOutcome
    interaction: TestOutcome


class Omnibus(Struct, omit_defaults=True):
    """Tests of whether any variants differ."""

    chi_square: TestOutcome | None = None
    anova: TestOutcome | None = None
    two_way_anova: TwoWay | None = None
    permutation: TestOutcome | None = None


class TestedMetric(MetricResult, omit_defaults=True):
    variants: list[TestedVariant]  # type: ignore[assignment]
    comparisons: list[TestedComparison]  # type: ignore[assignment]
    omnibus: Omnibus | None = None
    is_rate: bool = False  # though its type is a mean: a conversion, where clusters were randomised

    @property
    def kind(self) -> Kind:
        return ClusteredRate() if self.is_rate else super().kind


class Correlation(Struct):
    metrics: tuple[str, str]
    pearson: TestOutcome
    spearman: TestOutcome


class Source(Struct):
    """What was read, and what was assumed in reading it."""

    shape: Literal["subjects", "events", "totals"]
    rows: int
    weights_assumed: bool
    in_two_variants: int = 0
    notes: list[str] = []


class Method(Struct, frozen=True):
    correction: Correction = "holm"
    resamples: Annotated[int, Meta(ge=99, le=100_000)] = 9999
    seed: Annotated[int, Meta(ge=0)] = 0
    replacement: bool = False
    compare_all: bool = False


class ToDict:
    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        document: dict[str, Any] = json.decode(json.encode(self))
        return document


class Findings(Status, ToDict, kw_only=True):
    metrics: list[TestedMetric]  # type: ignore[assignment]
    source: Source
    method: Method
    alpha: float
    sides: int
    split_chi_square: TestOutcome | None
    correlations: list[Correlation]
    days: list[Days]  # where the table has times
    models: Models | None = None
