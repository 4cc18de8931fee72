"""A study's findings: its status and, where they are valid, the fixed-horizon tests."""

from itertools import combinations, islice
from typing import TYPE_CHECKING, get_args

import numpy as np
import scipy

from allocator.counts.tally import outcomes
from allocator.model.days import Days
from allocator.model.fixed_horizon import Correction, Correlation, Findings, Lead, Method, TestedMetric
from allocator.model.history import Chosen
from allocator.offline.findings.metrics import untested, with_tests
from allocator.offline.study import OnProgress, Study, silent
from allocator.present.status import status
from allocator.results.corrections import corrected
from allocator.results.days import days
from allocator.results.evidence import Evidence
from allocator.results.json_numbers import extended, outcome, plain
from allocator.stats import fixed
from allocator.stats.resampling import Resampler

MOST_BY_DAY = 100  # comparisons, which is enough for every variant on the primary metric


class Analyzed(Findings, dict=True, kw_only=True):
    """The findings, which keep the `study` that they came from. It is no part of the document."""

    if TYPE_CHECKING:
        study: Study


def conclude(study: Study, method: Method, progress: OnProgress = silent) -> Analyzed:
    """Fixed-horizon tests pool all subjects, so there are none where weights varied.

    Nor are there any before the end, or where the results themselves decided when to stop.
    """
    experiment, counts = study.experiment, study.counts
    filled = np.flatnonzero(counts.subjects.sum(axis=1))
    ended = study.run_state.state == "stopped" and not experiment.auto_stop
    steady = ended and study.had_one_split

    split = None
    if steady:
        subjects = counts.subjects.sum(axis=0)
        split = outcome(fixed.goodness_of_fit(subjects, counts.epochs.weights[filled[0]]))
    # A finished file gets one look, so the chi-square may raise the alarm. An export keeps its server's.
    is_file = experiment.key is None
    split_p, rows = split.p_value if split and is_file else None, study.subjects if is_file else None
    sequential = status(
        experiment, counts, study.run_state, compare_all=method.compare_all, split_p=split_p, rows=rows
    )

    resampler, metrics = Resampler(method.resamples, method.seed, method.replacement), []
    for at, result in enumerate(sequential.metrics):
        progress(f"Testing {result.key}", 0.65 + 0.3 * at / len(sequential.metrics))
        metrics.append(with_tests(study, result, resampler) if steady else untested(result))
    correct(metrics, method.correction, experiment.analysis.alpha)

    progress("Correlating the metrics", 0.95)
    analyzed = extended(
        sequential,
        Analyzed,
        metrics=metrics,
        source=study.source,
        method=method,
        alpha=experiment.analysis.alpha,
        sides=experiment.analysis.sides,
        split_chi_square=split,
        correlations=_correlations(study) if steady else [],
        days=_days(study),
    )
    analyzed.study = study
    return analyzed


def _days(study: Study) -> list[Days]:
    """Each variant against the control, metric by metric."""
    experiment, evidence = study.experiment, Evidence(study.experiment, study.counts, study.run_state)
    metrics = [one for one in experiment.metrics if one.key in study.counts.days]
    pairs = (Chosen(metric, 0, at) for metric in metrics for at in range(1, len(experiment.variants)))
    return [days(evidence, chosen) for chosen in islice(pairs, MOST_BY_DAY)]


def correct(metrics: list[TestedMetric], chosen: Correction, alpha: float) -> list[Lead]:
    """The family is the leading test of every comparison of every metric."""
    leads = [one.lead for metric in metrics for one in metric.comparisons if one.lead]
    p_values = np.array([lead.p_value for lead in leads], dtype=np.float64)
    for correction in get_args(Correction) if leads else ():
        for lead, p_value in zip(leads, plain(corrected(p_values, correction)), strict=True):
            lead.corrected[correction] = p_value
            if correction == chosen:
                lead.significant = p_value is not None and p_value < alpha
    return leads


def _correlations(study: Study) -> list[Correlation]:
    """Over all subjects, whatever their variant."""
    subjects = study.subjects
    if subjects is None or len(subjects.totals) < 2:
        return []
    values = {
        key: outcomes(study.experiment.metric(key), totals)
        for key, totals in subjects.totals.items()
        if study.counts.metrics[key].outcome.n.sum() == len(totals)
        and study.experiment.metric(key).kind.per_subject
    }
    ranks = {key: scipy.stats.rankdata(each) for key, each in values.items()}
    return [
        Correlation(
            (x, y), outcome(fixed.pearson(values[x], values[y])), outcome(fixed.pearson(ranks[x], ranks[y]))
        )
        for x, y in combinations(values, 2)
    ]
