"""The correction for multiple comparisons: which tests make up a family, and so share one alpha.

Sequential tests divide alpha within their family (Bonferroni), equally unless some began late. The
fixed-horizon tests of a file are all known at once, so they may use Holm's or Benjamini and Hochberg's
correction instead.
"""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, combinations

import numpy as np

from allocator.model.experiment import Experiment
from allocator.model.fixed_horizon import Correction
from allocator.model.metric import Metric
from allocator.model.run_state import Trials
from allocator.stats.arrays import Floats, Ints
from allocator.stats.sequential import Design

# The relative effect that a guardrail's test is tuned to. A judgement: guardrails are often rare events, and
# a test tuned to a small `mde` would overlook them trebling.
GROSS_HARM = 0.5
# The share of alpha for all tests that begin late, however many there will be. A judgement: the first tests
# may have used most of theirs by then, so it is small. "Repairs" in docs/evidence.md checks it.
LATE_SHARE = 0.2


def pairs_with_control(variants: int) -> int:
    return variants - 1


def design(
    experiment: Experiment,
    metric: Metric,
    subjects: Floats | float,
    baseline: Ints,
    variant: Ints,
    trials: Trials | None = None,
) -> Design:
    """The test of each `variant` against its `baseline`, after so many subjects.

    The family is all pairs with the control or, if one of these is without the control, all pairs there are.
    It is the same however few of them are asked for. Guardrails make one family together.
    """
    analysis, variants = experiment.analysis, len(experiment.variants)
    with_control = bool((np.minimum(baseline, variant) == 0).all())
    pairs: Floats | float = pairs_with_control(variants) if with_control else variants * (variants - 1) // 2
    progress = subjects / analysis.planned_subjects if analysis.planned_subjects else None
    if trials:
        starts = tuple(tuple(trials.get(key, [0])) for key in experiment.variant_keys)
        pairs = 1 / _shares(starts, with_control)[baseline, variant]
        if progress is not None:  # a plan counts subjects from the start, and so is none for a late test
            late = np.array([own[-1] > 0 for own in starts])
            progress = np.where(late[baseline] | late[variant], np.nan, progress)
    if metric.guardrail:
        # Harm must show early and on the side that nobody hopes for, so no plan and both sides.
        return Design(analysis.alpha, GROSS_HARM, pairs * len(experiment.guardrails))
    direction = metric.sign if analysis.sides == 1 else 0
    return Design(analysis.alpha, analysis.target_lift, pairs, direction, progress)


@lru_cache(32)
def _shares(starts: tuple[tuple[int, ...], ...], with_control: bool) -> Floats:
    """[variant, variant]: the share of alpha for each pair's current test, from the epochs that trials began.

    A pair has a new test whenever either variant starts again. Dividing alpha by the number of tests so far
    would hand out 1 + 1/2 + 1/3 + ... of it, which has no end. So tests that take the number from m to n
    share LATE_SHARE · first · (1/m − 1/n), which adds up to LATE_SHARE at most.
    """
    tests = {
        (a, b): sorted({at for at in starts[a] + starts[b] if at >= max(starts[a][0], starts[b][0])})
        for a, b in combinations(range(len(starts)), 2)
        if a == 0 or not with_control
    }
    begun = Counter(at for own in tests.values() for at in own)
    epochs = sorted(begun)
    first, *_ = totals = list(accumulate(begun[at] for at in epochs))
    each = {
        at: LATE_SHARE * first / (m * n) for at, m, n in zip(epochs[1:], totals, totals[1:], strict=False)
    }
    each[epochs[0]] = (1 - sum(share * begun[at] for at, share in each.items())) / first
    shares = np.ones((len(starts), len(starts)))
    for (a, b), own in tests.items():
        shares[a, b] = shares[b, a] = each[own[-1]]
    return shares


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
