"""The rules for a final decision."""

import numpy as np

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.standing import Standing, Verdict
from allocator.results.evidence import Cohort, Evidence
from allocator.results.health import sample_ratio
from allocator.stats.arrays import Bools
from allocator.stats.best import rank


def verdict(experiment: Experiment, counts: Counts, standing: Standing) -> Verdict | None:
    """A `ship` or `keep_control` that the data support now. None under an alarm or a harmed guardrail."""
    evidence = Evidence(experiment, counts, standing)
    reached = supported(evidence)
    if reached is None or sample_ratio(counts).alarm or harms(evidence):
        return None
    return reached


def supported(evidence: Evidence) -> Verdict | None:
    """The verdict of the matured cohorts, before any alarm is heard."""
    experiment, now = evidence.experiment, evidence.standing.now
    primary = evidence.matured(experiment.metrics[0])
    if not primary.subjects:
        return None
    if (winner := leader(primary)) is not None:
        return (
            None if open_margins(evidence, winner) else Verdict("ship", experiment.variants[winner].key, now)
        )
    futile = primary.rules_out(primary.metric.sign * experiment.analysis.mde)
    tried = contenders(evidence)
    if tried.any() and futile[tried].all():
        return Verdict("keep_control", experiment.variants[0].key, now)
    return None


def leader(cohort: Cohort) -> int | None:
    """The likeliest best of the variants that beat the control."""
    winners = cohort.variant[cohort.better]
    if len(winners) > 1:
        return int(winners[rank(cohort.posterior[winners], cohort.metric.sign).probability_best.argmax()])
    return int(winners[0]) if len(winners) else None


def contenders(evidence: Evidence) -> Bools:
    """The variants after the control, less any that has a weight of 0 and has never been served."""
    served = evidence.counts.subjects[:, 0].sum(axis=0) + np.array(evidence.experiment.starting_weights())
    tried: Bools = served[1:] > 0
    return tried


def harms(evidence: Evidence) -> list[tuple[Metric, int]]:
    """Each guardrail and variant with significant harm, windows closed or not."""
    cohorts = [evidence.open(metric) for metric in evidence.experiment.metrics if metric.guardrail]
    return [(cohort.metric, int(variant)) for cohort in cohorts for variant in cohort.variant[cohort.worse]]


def margin_met(evidence: Evidence, metric: Metric) -> Bools | None:
    """On matured cohorts, because harm such as a refund comes late."""
    return evidence.matured(metric).rules_out(-metric.sign * metric.margin) if metric.margin else None


def open_margins(evidence: Evidence, variant: int) -> list[Metric]:
    checks = ((metric, margin_met(evidence, metric)) for metric in evidence.experiment.metrics)
    return [metric for metric, met in checks if met is not None and not met[variant - 1]]
