"""One metric's figures for each variant, and for each pair of variants."""

from typing import Any

import numpy as np
from msgspec.structs import astuple

from allocator.counts.counts import Counts
from allocator.counts.moments import Moments
from allocator.metrics import credible
from allocator.metrics.kinds import estimator
from allocator.model.experiment import Experiment
from allocator.model.history import Chosen
from allocator.model.metric import Metric
from allocator.model.run_state import RunState
from allocator.model.status import (
    Bayesian,
    Comparison,
    Effect,
    GuardrailCheck,
    Matured,
    MetricResult,
    Observed,
    Posterior,
    Sequential,
    VariantResult,
)
from allocator.results.evidence import Cohort, Evidence
from allocator.results.json_numbers import intervals, plain, whole
from allocator.results.proof import margin_met, worse
from allocator.stats.arrays import Floats, Ints, quietly
from allocator.stats.best import rank
from allocator.stats.distributions import Beta, Gamma
from allocator.stats.pairs import Pairs
from allocator.stats.sequential import Contrast, Reading


def metric_result(evidence: Evidence, metric: Metric, all_pairs: Evidence | None) -> MetricResult:
    """`all_pairs` adds the pairs without the control. Those with it keep their own, milder correction."""
    found = comparisons(evidence, metric)
    if metric.guardrail:
        views = evidence.with_and_without_outliers
        met = np.all([margin_met(one, metric) for one in views], axis=0) if metric.margin else None
        for at, harmed in enumerate(np.any([worse(one, metric) for one in views], axis=0).tolist()):
            found[at].guardrail = GuardrailCheck(harmed, None if met is None else bool(met[at]))
    if all_pairs:
        found += comparisons(all_pairs, metric)[len(found) :]
    return MetricResult(
        key=metric.key,
        type=metric.type,
        goal=metric.goal or "increase",
        guardrail=metric.guardrail,
        variants=_variants(evidence.open(metric)),
        comparisons=found,
        uncounted=evidence.run_state.uncounted.get(metric.key, {}),
        grace=evidence.grace(metric),
        quantile=metric.quantile or None,
    )


def comparisons(evidence: Evidence, metric: Metric) -> list[Comparison]:
    cohort = evidence.open(metric)
    keys = evidence.experiment.variant_keys
    tested = effects(keys, cohort.baseline, cohort.variant, cohort.contrast, cohort.reading)
    return [
        Comparison(*astuple(effect), matured, bayesian)  # type: ignore[call-arg]
        for effect, matured, bayesian in zip(
            tested, _matured(evidence.matured(metric)), _bayesian(cohort), strict=True
        )
    ]


def effects(
    keys: list[str], baseline: Ints, variant: Ints, contrast: Contrast, reading: Reading
) -> list[Effect]:
    removed = contrast.variance_removed
    return list(
        map(
            Effect,
            [keys[at] for at in variant.tolist()],
            [keys[at] for at in baseline.tolist()],
            plain(contrast.difference),
            plain(contrast.lift),
            [None] * len(variant) if removed is None else plain(removed),
            map(Sequential, *_columns(reading)),
        )
    )


def _columns(reading: Reading) -> tuple[list[Any], ...]:
    ends = intervals(reading.difference_interval), intervals(reading.lift_interval)
    return reading.p_value.ravel().tolist(), reading.significant.ravel().tolist(), *ends


@quietly
def observed(keys: list[str], metric: Metric, cells: Moments) -> list[Observed]:
    values = cells.outcome
    mean, variance = estimator(metric).observed(cells)
    sd = np.sqrt(np.where(values.n > 1, variance, np.nan))
    return list(
        map(
            Observed,
            keys,
            whole(values.n),
            whole(cells.conversions),
            values.total.tolist(),
            plain(mean),
            plain(sd),
        )
    )


def _matured(cohort: Cohort) -> list[Matured | None]:
    if not cohort.subjects:
        return [None] * len(cohort.variant)
    n = cohort.strata.outcome.n.sum(axis=0)
    subjects = whole(n[cohort.baseline] + n[cohort.variant])
    estimates = plain(cohort.contrast.difference), plain(cohort.contrast.lift)
    return list(map(Matured, *_columns(cohort.reading), subjects, *estimates))


def _known(cohort: Cohort) -> Floats:
    """1 for each variant, or NaN if it is never served, or neither prior nor data scale its posterior."""
    metric, strata = cohort.metric, cohort.strata
    served = strata.outcome.n.sum(axis=0) + cohort.experiment.starting_weights() > 0
    return np.where(served & estimator(metric).has_posterior(strata, metric.prior), 1, np.nan)


@quietly
def _variants(cohort: Cohort) -> list[VariantResult]:
    keys, posterior, known = cohort.experiment.variant_keys, cohort.posterior, _known(cohort)
    alpha = cohort.experiment.analysis.alpha
    shapes = (
        (posterior.alpha, posterior.beta) if isinstance(posterior, Beta | Gamma) else (known * np.nan,) * 2
    )
    summaries = map(
        Posterior,
        [posterior.family] * len(keys),
        plain(shapes[0]),
        plain(shapes[1]),
        plain(posterior.mean * known),
        plain(posterior.sd * known),
        intervals(credible.of_means(cohort.metric, cohort.strata, posterior, alpha) * known),
    )
    best, loss = np.full((2, len(keys)), np.nan)
    if (ranked := known > 0).sum() > 1:
        best[ranked], loss[ranked] = rank(posterior[ranked], cohort.metric.sign)
    seen = observed(keys, cohort.metric, cohort.strata.merged())
    return [
        VariantResult(*astuple(one), *rest)
        for one, *rest in zip(seen, summaries, plain(best), plain(loss), strict=True)
    ]


@quietly
def _bayesian(cohort: Cohort) -> list[Bayesian]:
    sign, mean, known = cohort.metric.sign, cohort.posterior.mean, _known(cohort)
    known = known[cohort.baseline] * known[cohort.variant]
    pairs = Pairs(cohort.posterior, cohort.baseline, cohort.variant)
    per_1000 = 1000 * known * estimator(cohort.metric).units_per_subject(cohort.strata)
    alpha = cohort.experiment.analysis.alpha
    return list(
        map(
            Bayesian,
            plain(pairs.probability_better(sign) * known),
            intervals(credible.of_lifts(cohort.metric, cohort.strata, pairs, alpha) * known),
            plain(sign * (mean[cohort.variant] - mean[cohort.baseline]) * per_1000),
            plain(pairs.risk(sign) * per_1000),
        )
    )


def comparison(experiment: Experiment, counts: Counts, run_state: RunState, chosen: Chosen) -> Comparison:
    """One pair alone, with the figures that it has in a status."""
    pair = np.array([chosen.baseline]), np.array([chosen.variant])
    return comparisons(Evidence(experiment, counts, run_state, pair), chosen.metric)[0]
