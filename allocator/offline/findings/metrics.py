"""One metric's part of the findings."""

import numpy as np
from scipy import special

from allocator.metrics import kinds
from allocator.model.fixed_horizon import Omnibus, TestedComparison, TestedMetric, TestedVariant, TwoWay
from allocator.model.status import MetricResult
from allocator.offline.findings.comparisons import tested
from allocator.offline.findings.samples import Samples
from allocator.offline.study import Study
from allocator.results.json_numbers import extended, interval, outcome
from allocator.stats import fixed, skew
from allocator.stats.resampling import Resampler


def untested(result: MetricResult) -> TestedMetric:
    variants = [extended(one, TestedVariant) for one in result.variants]
    comparisons = [extended(one, TestedComparison) for one in result.comparisons]
    return extended(result, TestedMetric, variants=variants, comparisons=comparisons)


def with_tests(study: Study, result: MetricResult, resampler: Resampler) -> TestedMetric:
    metric, index = study.experiment.metric(result.key), study.experiment.variant_keys.index
    samples = Samples(study, metric, result.variants, resampler)
    baseline = np.array([index(one.baseline) for one in result.comparisons])
    variant = np.array([index(one.variant) for one in result.comparisons])
    cells = study.counts.metrics[metric.key].merged()
    errors = kinds.contrast(metric, cells[None], baseline, variant).standard_error
    comparisons = [
        tested(samples, *each)
        for each in zip(result.comparisons, baseline.tolist(), variant.tolist(), errors.tolist(), strict=True)
    ]
    variants = [_variant(samples, at) for at in range(len(result.variants))]
    return extended(
        result, TestedMetric, variants=variants, comparisons=comparisons, omnibus=_omnibus(samples)
    )


def _variant(samples: Samples, at: int) -> TestedVariant:
    tail, draws = samples.study.experiment.analysis.alpha / 2, samples.resampled[at]
    if samples.rates and samples.sizes[at]:
        ends = samples.rates[at].wilson(tail)
    else:
        ends = fixed.t_interval(samples.means[at], samples.variances[at], samples.sizes[at] - 1, tail)
    resampled = np.full(2, np.nan) if draws is None else np.quantile(draws, [tail, 1 - tail])
    if samples.sizes[at] and not samples.near_normal([at]):
        mean, z = samples.skewed.at(at), -special.ndtri(tail)
        ends, resampled = skew.mean_interval(ends, mean, z), skew.mean_interval(resampled, mean, z)
    return extended(
        samples.seen[at], TestedVariant, interval=interval(ends), bootstrap_interval=interval(resampled)
    )


def _omnibus(samples: Samples) -> Omnibus:
    """These take subjects as independent, and a subject's outcome as one number."""
    study, key, found = samples.study, samples.metric.key, Omnibus()
    served = np.flatnonzero(samples.sizes).tolist()
    if not samples.metric.kind.per_subject or study.pairs is not None or len(served) < 2:
        return found
    cells = study.counts.metrics[key].merged().outcome
    found.anova = outcome(fixed.one_way_anova(cells.n, cells.mean, cells.spread))
    permuted = len(served) > 2 and not study.one_of_many
    if samples.rates:
        rates = [samples.rates[at] for at in served]
        found.chi_square = outcome(fixed.chi_square(rates))
        if permuted:
            found.permutation = outcome(samples.resampler.of_rates(rates, 0))
    elif permuted and samples.values:
        found.permutation = outcome(samples.resampler.of_values([samples.values[at] for at in served], 0))
    if study.factor:
        cells = study.by_factor[key].outcome
        found.two_way_anova = TwoWay(
            study.factor, *map(outcome, fixed.two_way_anova(cells.n, cells.mean, cells.spread))
        )
    return found
