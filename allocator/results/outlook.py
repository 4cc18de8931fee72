"""A rough forecast of how much more an experiment needs, if what it has seen so far holds."""

import numpy as np

from allocator.model.metric import Metric
from allocator.model.moments import Floats, divide
from allocator.model.segments import EVERYONE
from allocator.results.evidence import Evidence
from allocator.results.verdict import contenders
from allocator.stats.arrays import Bools, quietly

GROWTH = np.append(0, np.geomspace(0.01, 1e7, 180))[:, None]  # further subjects, over those so far
RECENT_SHARE = 0.3  # of all subjects: the latest, whose pace is taken to continue


def subjects_to_decide(evidence: Evidence) -> int | None:
    """Until a variant is significantly better, or an improvement of `mde` is ruled out for all of them."""
    metric, tried = evidence.experiment.metrics[0], contenders(evidence)
    extra, gain, reach = _project(evidence, metric)
    target = evidence.experiment.analysis.mde * np.abs(evidence.open(metric).contrast.baseline)
    futile = (gain + reach < target)[:, tried].all(axis=1) & tried.any()
    return _first(extra, (gain > reach).any(axis=1) | futile)


def subjects_to_clear(evidence: Evidence, guardrail: Metric, variant: int) -> int | None:
    extra, gain, reach = _project(evidence, guardrail)
    margin = (guardrail.margin or 0) * np.abs(evidence.open(guardrail).contrast.baseline)
    return _first(extra, (gain - reach > -margin)[:, variant - 1])


@quietly
def _project(evidence: Evidence, metric: Metric) -> tuple[Floats, Floats, Floats]:
    """Further subjects at today's weights, the gain to expect, and the half-width of its interval by then."""
    cohort = evidence.open(metric)
    contrast, extra = cohort.contrast, cohort.subjects * GROWTH
    weights = np.array(evidence.standing.weights[EVERYONE])
    weight_a_subject = divide(weights[0] * weights[1:], weights[0] + weights[1:])
    variance = contrast.variance * contrast.weight / (contrast.weight + extra * weight_a_subject)
    # Early differences are mostly noise, so shrink them as the test's own mixture does.
    expected = (evidence.experiment.analysis.mde * contrast.scale) ** 2
    gain = metric.sign * contrast.difference * expected / (expected + contrast.variance)
    return extra[:, 0], gain, cohort.design(cohort.subjects + extra).half_width(variance, contrast.scale)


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
