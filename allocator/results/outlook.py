"""A rough forecast of how much more an experiment needs, if what it has seen so far holds."""

from dataclasses import replace

import numpy as np

from allocator.metrics.means import FEW_EVENTS
from allocator.model.metric import Metric
from allocator.model.moments import Floats, divide
from allocator.model.segments import EVERYONE
from allocator.results.evidence import Evidence
from allocator.results.verdict import contenders
from allocator.stats.arrays import Bools, quietly
from allocator.stats.sequential import Contrast, Reading

GROWTH = np.append(0, np.geomspace(0.01, 1e7, 180))[:, None]  # further subjects, over those so far
RECENT_SHARE = 0.3  # of all subjects: the latest, whose pace is taken to continue


def subjects_to_decide(evidence: Evidence) -> int | None:
    """Until a variant is significantly better, or an improvement of `mde` is ruled out for all of them."""
    metric, tried = evidence.experiment.metrics[0], contenders(evidence)
    if evidence.open(metric).strata.conversions.sum() < FEW_EVENTS:
        return None
    extra, contrast, reading = _project(evidence, metric)
    futile = reading.rules_out(metric.sign * evidence.experiment.analysis.mde, contrast.baseline)
    better = reading.significant & (metric.sign * contrast.difference > 0)
    decided = better.any(axis=1) | (futile[:, tried].all(axis=1) & tried.any())
    return _first(extra, np.asarray(decided))


def subjects_to_clear(evidence: Evidence, guardrail: Metric, variant: int) -> int | None:
    extra, contrast, reading = _project(evidence, guardrail)
    cleared = reading.rules_out(-guardrail.sign * (guardrail.margin or 0), contrast.baseline)
    return _first(extra, cleared[:, variant - 1])


@quietly
def _project(evidence: Evidence, metric: Metric) -> tuple[Floats, Contrast, Reading]:
    """Each number of further subjects at today's weights, with what the test would say by then."""
    cohort = evidence.open(metric)
    seen, extra = cohort.contrast, cohort.subjects * GROWTH
    weights = np.array(evidence.standing.weights[EVERYONE])
    weight_a_subject = divide(weights[0] * weights[1:], weights[0] + weights[1:])
    present = seen.weight / (seen.weight + extra * weight_a_subject)
    # An early difference is partly noise, so expect later subjects to show it shrunk as the mixture has it.
    tuned = (evidence.experiment.analysis.mde * seen.scale) ** 2
    difference = seen.difference * (present + (1 - present) * tuned / (tuned + seen.variance))
    later = replace(seen, variant=seen.baseline + difference, variance=seen.variance * present)
    return extra[:, 0], later, cohort.design(cohort.subjects + extra).read(later)


def _first(extra: Floats, enough: Bools) -> int | None:
    """To two digits, which is all that such a forecast is good for."""
    return int(np.ceil(float(f"{extra[enough.argmax()]:.2g}"))) if enough.any() else None


def seconds_to_decide(evidence: Evidence, subjects: int, metrics: list[Metric]) -> float | None:
    """The time to enrol that many more, and for their windows on these metrics to close."""
    epochs, now = evidence.counts.epochs, evidence.standing.now
    window = max(map(evidence.experiment.window, metrics))
    by_row = evidence.counts.subjects[:, 0].sum(axis=1)
    if not subjects:
        return max(float(epochs.last_enrolment[by_row > 0].max()) + window - now, 0.0)
    first = epochs.number[np.searchsorted(by_row.cumsum(), (1 - RECENT_SHARE) * by_row.sum())]
    recent = epochs.number >= first
    elapsed = now - float(epochs.opened[recent].min())
    if evidence.standing.state != "running" or not 0 < elapsed < np.inf:
        return None
    return subjects * elapsed / float(by_row[recent].sum()) + window
