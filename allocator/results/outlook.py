"""A rough forecast of how much more an experiment needs, if what it has seen so far holds."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
from msgspec import structs

from allocator.metrics.means import FEW_EVENTS
from allocator.model.metric import Metric
from allocator.model.moments import Floats, divide
from allocator.model.segments import EVERYONE
from allocator.results.evidence import Evidence
from allocator.results.verdict import contenders, futile, supported, within_margin
from allocator.stats.arrays import Bools, quietly
from allocator.stats.sequential import Contrast

GROWTH = np.append(0, np.geomspace(0.01, 1e7, 180))[:, None]  # further subjects, over those so far
RECENT_SHARE = 0.3  # of all subjects: the latest, whose pace is taken to continue


def subjects_to_decide(evidence: Evidence) -> int | None:
    """Until a variant is significantly better, or an improvement of `mde` is ruled out for all of them."""
    experiment, primary = evidence.experiment, evidence.open(evidence.experiment.metrics[0])
    if primary.strata.conversions.sum() < FEW_EVENTS:
        return None
    if any(futile(experiment, cohort.contrast, cohort.reading) for cohort in evidence.looks(matured=False)):
        return 0
    extra, contrast = _project(evidence, primary.metric)
    reading = primary.design(primary.subjects + extra[:, None]).read(contrast)
    better = reading.significant & (primary.metric.sign * contrast.difference > 0) & contenders(experiment)
    return _first(extra, better.any(axis=1) | futile(experiment, contrast, reading))


def subjects_to_clear(evidence: Evidence, guardrail: Metric, variant: int) -> int | None:
    extra, contrast = _project(evidence, guardrail)
    return _first(extra, within_margin(evidence.open(guardrail), contrast)[:, variant - 1])


@quietly
def _project(evidence: Evidence, metric: Metric) -> tuple[Floats, Contrast]:
    """Each number of further subjects at today's weights, with the contrast that is expected by then."""
    cohort = evidence.open(metric)
    seen, extra = cohort.contrast, cohort.subjects * GROWTH
    weights = np.array(evidence.standing.weights[EVERYONE])
    weight_a_subject = divide(weights[0] * weights[1:], weights[0] + weights[1:])
    present = seen.weight / (seen.weight + extra * weight_a_subject)
    # An early difference is partly noise, so expect later subjects to show it shrunk: as the mixture
    # has it or, where it is far larger than the mixture expects, by no more than its noise explains.
    tuned = np.maximum(
        (evidence.experiment.analysis.mde * seen.scale) ** 2, seen.difference**2 - seen.variance
    )
    difference = seen.difference * (present + (1 - present) * tuned / (tuned + seen.variance))
    later = replace(seen, variant=seen.baseline + difference, variance=seen.variance * present, errors=None)
    return extra[:, 0], later


def _first(extra: Floats, enough: Bools) -> int | None:
    """To two digits, which is all that such a forecast is good for."""
    return int(np.ceil(float(f"{extra[enough.argmax()]:.2g}"))) if enough.any() else None


def seconds_to_decide(evidence: Evidence, subjects: int, metrics: list[Metric]) -> float | None:
    """The time to enrol that many more, and for their windows on these metrics to close."""
    epochs, now = evidence.counts.epochs, evidence.standing.now
    window = max(map(evidence.experiment.window, metrics))
    by_row = evidence.counts.subjects.sum(axis=1)
    if not subjects:
        return _until_matured(evidence, metrics)
    first = epochs.number[np.searchsorted(by_row.cumsum(), (1 - RECENT_SHARE) * by_row.sum())]
    recent = epochs.number >= first
    elapsed = now - float(epochs.opened[recent].min())
    if evidence.standing.state != "running" or not 0 < elapsed < np.inf:
        return None
    return subjects * elapsed / float(by_row[recent].sum()) + window


def _until_matured(evidence: Evidence, metrics: list[Metric]) -> float:
    """Until enough of the subjects who are here already have matured. The latest ones may not be needed."""
    experiment, counts, standing = evidence.experiment, evidence.counts, evidence.standing
    enrolled = counts.epochs.last_enrolment[counts.subjects.any(axis=1)]
    closes = np.add.outer(enrolled, [experiment.window(metric) for metric in metrics])
    times: list[float] = np.unique(closes[closes >= standing.now]).tolist() or [standing.now]

    def decided(time: float) -> bool:
        then = structs.replace(standing, now=time + 1e-3)
        return supported(Evidence(experiment, counts, then)) is not None

    return times[bisect_left(times, True, hi=len(times) - 1, key=decided)] - standing.now
