"""The correction for multiple comparisons: which tests make up a family, and so share one alpha.

Sequential tests divide alpha equally within their family (Bonferroni). The fixed-horizon tests of a file
are all known at once, so they may use Holm's or Benjamini and Hochberg's correction instead.
"""

from dataclasses import replace

import numpy as np

from allocator.model.experiment import Experiment
from allocator.model.fixed_horizon import Correction
from allocator.model.metric import Metric
from allocator.stats.arrays import Floats, Ints
from allocator.stats.sequential import Design

# The relative effect that a guardrail's test is tuned to. A judgement: guardrails are often rare events, and
# a test tuned to a small `mde` would overlook them trebling.
GROSS_HARM = 0.5


def pairs_with_control(variants: int) -> int:
    return variants - 1


def design(
    experiment: Experiment, metric: Metric, subjects: Floats | float, baseline: Ints, variant: Ints
) -> Design:
    """The test of each `variant` against its `baseline`, after so many subjects.

    The family is all pairs with the control or, if one of these is without the control, all pairs there are.
    It is the same however few of them are asked for. Guardrails make one family together.
    """
    analysis, variants = experiment.analysis, len(experiment.variants)
    with_control = (np.minimum(baseline, variant) == 0).all()
    pairs = pairs_with_control(variants) if with_control else variants * (variants - 1) // 2
    if metric.guardrail:
        # Harm must show early and on the side that nobody hopes for, so no plan and both sides.
        return Design(analysis.alpha, GROSS_HARM, pairs * len(experiment.guardrails))
    direction = metric.sign if analysis.sides == 1 else 0
    progress = subjects / analysis.planned_subjects if analysis.planned_subjects else None
    return Design(analysis.alpha, analysis.target_lift, pairs, direction, progress)


def harm_design(experiment: Experiment, metric: Metric, own: Design) -> Design:
    """The test of whether a variant is worse, from the metric's `own` test. The secondaries are one family.

    Like a guardrail's, it has both sides and no plan.
    """
    if metric.guardrail:
        return own
    metrics = 1 if metric is experiment.metrics[0] else len(secondaries(experiment))
    return replace(own, comparisons=own.comparisons * metrics, direction=0, progress=None)


def segment_design(overall: Design, segments: int) -> Design:
    """The segments that are shown are one family. A plan is for everyone, and so applies to none of them."""
    return replace(overall, comparisons=overall.comparisons * segments, progress=None)


def bonferroni(p_value: float, tests: int) -> float:
    return min(p_value * tests, 1.0)


def one_tail(alpha: float, tests: int, sides: int) -> float:
    """What each of so many tests at a single look may leave in one tail."""
    return alpha / tests / sides


def secondaries(experiment: Experiment) -> list[Metric]:
    """The metrics that are neither primary, nor guardrails, nor for information only.

    More of an event is not taken to be better where another metric wants less of it, as an error rate does
    of its errors, unless a `goal` says so.
    """
    unwanted = {experiment.parts(one)[0].event_name for one in experiment.metrics if one.goal == "decrease"}
    return [
        metric
        for metric in experiment.metrics[1:]
        if not metric.guardrail
        and metric.goal != "none"
        and (metric.goal or experiment.parts(metric)[0].event_name not in unwanted)
    ]


def corrected(p_values: Floats, correction: Correction) -> Floats:
    """For fixed-horizon tests. An undefined one (NaN) stays so, and is no member of the family."""
    result, defined = p_values.copy(), ~np.isnan(p_values)
    family = p_values[defined]
    order, size = np.argsort(family), len(family)
    if correction == "bonferroni":
        family = family * size
    elif correction == "holm":
        family[order] = np.maximum.accumulate(family[order] * np.arange(size, 0, -1))
    elif correction == "benjamini_hochberg":
        family[order[::-1]] = np.minimum.accumulate(family[order[::-1]] * size / np.arange(size, 0, -1))
    result[defined] = np.minimum(family, 1)
    return result
