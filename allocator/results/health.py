"""Signs that the data should not be taken at face value."""

import numpy as np

from allocator.counts.counts import Counts
from allocator.counts.moments import divide
from allocator.counts.tally import SubjectRows, outcomes
from allocator.metrics.outliers import OUTSIZED, standouts
from allocator.model.experiment import Experiment
from allocator.model.fields import seconds
from allocator.model.metric import Metric
from allocator.model.run_state import RunState
from allocator.model.status import Health, Outlier, SampleRatio
from allocator.policies.epochs import half_life_in_force
from allocator.stats.arrays import Floats, Ints
from allocator.stats.sequential import ALARM_BELOW, sample_ratio_p

# These are judgements. They decide only when a warning is shown, never a figure or a verdict.
DOMINANT_SHARE = 0.1  # of a variant's total: one subject then moves the lift by about the default `mde`
FEWEST_TO_COMPARE = 10  # other subjects with an event; among fewer, anyone holds about a tenth
EXPECT_EVENTS_AFTER = 100  # subjects, which is a first epoch
NOTABLY_SLOWER = 2  # times: the first doubling of an epoch's length


def health(
    experiment: Experiment, counts: Counts, run_state: RunState, ratio: SampleRatio, rows: SubjectRows | None
) -> Health:
    keys = experiment.variant_keys
    outliers = [
        outlier
        for metric in experiment.metrics
        if metric.kind.takes_cap
        for outlier in _outliers(metric, keys, counts, rows)
    ]
    warnings = []
    if ratio.alarm:
        warnings.append(f"Subjects are not arriving as the weights promise: {misplaced_share(keys, ratio)}.")
    warnings += [
        f"One subject seems to make up about {one.share:.0%} of {one.metric} in {one.variant}. "
        "Check that value; a cap on the metric prevents this."
        for one in outliers
    ]
    if counts.subjects.sum() >= EXPECT_EVENTS_AFTER:
        warnings += [
            f"No event has come for the guardrail {metric.key}, so it guards nothing yet. "
            "Check that it is being sent."
            for metric in silent_guardrails(experiment, counts)
        ]
    if run_state.split_links:
        warnings.append(
            f"Linked ids were already in different variants in {run_state.split_links:,} "
            f"{'case' if run_state.split_links == 1 else 'cases'}, which makes the variants look more alike."
        )
    if (stated := experiment.policy.half_life) and run_state.state == "running":
        slower = (half_life_in_force(experiment, counts, run_state.now) or 0) / seconds(stated)
        if slower >= NOTABLY_SLOWER:
            warnings.append(
                f"This experiment has grown so large that it adapts {slower:,.0f} times more slowly than its "
                "half-life asks. A new experiment would adapt at full speed."
            )
    return Health(ratio, outliers, run_state.split_links, warnings)


def silent_guardrails(experiment: Experiment, counts: Counts) -> list[Metric]:
    guardrails = (metric for metric in experiment.metrics if metric.guardrail)
    return [metric for metric in guardrails if not counts.metrics[metric.key].conversions.any()]


def sample_ratio(counts: Counts, p_value: float | None = None) -> SampleRatio:
    """`p_value` replaces that of the sequential test, for data that is looked at only once."""
    subjects, weights = counts.subjects, counts.epochs.weights
    found = ratio_check(float(sample_ratio_p(subjects[:, None], weights)[0]) if p_value is None else p_value)
    if total := subjects.sum():
        found.expected = (subjects.sum(axis=1) @ weights / total).tolist()
        found.seen = (subjects.sum(axis=0) / total).tolist()
    return found


def ratio_check(p_value: float) -> SampleRatio:
    return SampleRatio(min(p_value, 1.0), p_value < ALARM_BELOW)


def misplaced_share(keys: list[str], ratio: SampleRatio) -> str:
    """Names the variant that lacks the most subjects, as a fault usually loses them."""
    expected, seen = np.array(ratio.expected), np.array(ratio.seen)
    at = int(divide(seen - expected, np.sqrt(expected)).argmin())
    return f"{keys[at]} has {seen[at]:.1%} of the subjects where {expected[at]:.1%} were expected"


def _outliers(metric: Metric, keys: list[str], counts: Counts, rows: SubjectRows | None) -> list[Outlier]:
    cells = counts.metrics[metric.key]
    if rows is None:
        value = standouts(metric, cells).size.max(axis=0) * (cells.conversions.sum() > FEWEST_TO_COMPARE)
    else:
        value = _largest(np.abs(outcomes(metric, rows.totals[metric.key])), rows.variant, len(keys))
    share = np.minimum(divide(value, np.abs(cells.outcome.total).sum(axis=0)), 1)
    return [
        Outlier(metric.key, keys[at], float(value[at]), float(share[at]))
        for at in np.flatnonzero(share >= DOMINANT_SHARE)
    ]


def _largest(sizes: Floats, variant: Ints, variants: int) -> Floats:
    """Each variant's largest value where it stands out from those that are no variant's largest, else 0."""
    largest = np.zeros(variants)
    np.maximum.at(largest, variant, sizes)
    others = np.count_nonzero(sizes) - np.count_nonzero(largest)
    usual_square = max(float(sizes @ sizes - largest @ largest), 0) / max(int(others), 1)
    return np.where((others >= FEWEST_TO_COMPARE) & (largest**2 > OUTSIZED**2 * usual_square), largest, 0)
