"""The rules for a final decision."""

from dataclasses import replace

import numpy as np

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.standing import Standing, Verdict
from allocator.results.evidence import Cohort, Evidence
from allocator.results.health import sample_ratio
from allocator.stats.arrays import Bools, Floats, Ints, quietly
from allocator.stats.best import rank
from allocator.stats.sequential import Contrast, Reading

OUTCLASSED = 0.01  # a winner with less chance than this of being the best one waits for those that are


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
    for primary in evidence.looks(matured=True):
        if ahead := winners(primary):
            for variant, chance in ahead.items():
                if chance >= OUTCLASSED and not open_margins(evidence, variant):
                    return Verdict("ship", experiment.variants[variant].key, now)
            return None
        if futile(experiment, primary.contrast, primary.reading):
            return Verdict("keep_control", experiment.variants[0].key, now)
    return None


def winners(cohort: Cohort) -> dict[int, float]:
    """The contenders that beat the control, with their chances of being the best, highest first."""
    ahead: Ints = cohort.variant[cohort.better & contenders(cohort.experiment)]
    if len(ahead) < 2:
        return dict.fromkeys(ahead.tolist(), 1.0)
    chance = rank(cohort.posterior[ahead], cohort.metric.sign).probability_best
    return {int(ahead[at]): float(chance[at]) for at in np.argsort(-chance, kind="stable")}


def contenders(experiment: Experiment) -> Bools:
    """The variants after the control, less any that a weight of 0 has retired."""
    return np.array([variant.weight > 0 for variant in experiment.variants[1:]])


def futile(experiment: Experiment, contrast: Contrast, reading: Reading) -> Bools:
    """Whether a worthwhile improvement is ruled out for every contender. Pairs lie along the last axis."""
    lift, tried = worthwhile(experiment, contrast.baseline), contenders(experiment)
    ruled_out = reading.rules_out(experiment.metrics[0].sign, lift, contrast.baseline)
    return np.asarray(ruled_out[..., tried].all(axis=-1) & tried.any())


@quietly
def worthwhile(experiment: Experiment, baseline: Floats) -> Floats:
    """The size of the lift that `mde` stands for.

    Above 50% it is relative to those who do not convert: 95% can never rise by a tenth, yet 97% matters.
    """
    room = np.fmin((1 - baseline) / baseline, 1) if experiment.metrics[0].type == "conversion" else 1
    return experiment.analysis.mde * room * np.ones_like(baseline)


def harms(evidence: Evidence) -> list[tuple[Metric, int]]:
    """Each guardrail and variant with significant harm, windows closed or not.

    Retiring the variant ends the matter, as long as another is left to decide on.
    """
    cohorts = [evidence.open(metric) for metric in evidence.experiment.metrics if metric.guardrail]
    tried = contenders(evidence.experiment)
    heard = tried | ~tried.any()
    return [(cohort.metric, int(at)) for cohort in cohorts for at in cohort.variant[cohort.worse & heard]]


def margin_met(evidence: Evidence, metric: Metric) -> Bools | None:
    """On matured cohorts, because harm such as a refund comes late."""
    if not metric.margin:
        return None
    cohort = evidence.matured(metric)
    return within_margin(cohort, cohort.contrast)


def within_margin(cohort: Cohort, contrast: Contrast) -> Bools:
    """By a test tuned to the margin, where the guardrail's own is tuned to gross harm."""
    margin = cohort.metric.margin or 0
    reading = replace(cohort.design(cohort.subjects), mde=margin).read(contrast)
    return reading.rules_out(-cohort.metric.sign, margin, contrast.baseline)


def open_margins(evidence: Evidence, variant: int) -> list[Metric]:
    checks = ((metric, margin_met(evidence, metric)) for metric in evidence.experiment.metrics)
    return [metric for metric, met in checks if met is not None and not met[variant - 1]]
