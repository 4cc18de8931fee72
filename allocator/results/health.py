"""Signs that the data should not be taken at face value."""

import numpy as np

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.moments import Moments, divide
from allocator.model.standing import Standing
from allocator.model.status import Health, Outlier, SampleRatio
from allocator.stats.sample_ratio import ALARM_BELOW, sample_ratio_p

# One subject dominates when it holds this share of a variant's total, and is this many times the usual size.
DOMINANT_SHARE, DOMINANT_SIZE = 0.1, 5
FEWEST_TO_COMPARE = 10


def health(experiment: Experiment, counts: Counts, standing: Standing, ratio: SampleRatio) -> Health:
    outliers = [
        outlier
        for metric in experiment.metrics
        if metric.type == "value"
        for outlier in _outliers(metric, counts.metrics[metric.key], experiment.variant_keys)
    ]
    warnings = [
        f"One subject seems to make up about {one.share:.0%} of {one.metric} in {one.variant}. "
        "Check that value; a cap on the metric prevents this."
        for one in outliers
    ]
    if ratio.alarm:
        warnings.insert(0, "Subjects are not arriving in the proportions that the weights promise.")
    if standing.split_links:
        warnings.append(
            f"Linked ids were already in different variants in {standing.split_links:,} "
            f"{'case' if standing.split_links == 1 else 'cases'}, which makes the variants look more alike."
        )
    return Health(ratio, outliers, standing.split_links, warnings)


def sample_ratio(counts: Counts) -> SampleRatio:
    return ratio_check(float(sample_ratio_p(counts.subjects[:, None], counts.epochs.weights)[0]))


def ratio_check(p_value: float) -> SampleRatio:
    return SampleRatio(min(p_value, 1.0), p_value < ALARM_BELOW)


def _outliers(metric: Metric, cells: Moments, keys: list[str]) -> list[Outlier]:
    """No maximum is stored, so the largest value of each cell [epoch, variant] is judged from its squares.

    It is at least Σy²/Σy if no value is negative, and about the root of the squares that the cell has
    beyond what its subjects would have in any other cell. The second is taken if it leaves
    the others their usual size, and else the smaller.
    """
    values, active = cells.outcome, cells.conversions
    squares = values.spread + values.total * values.mean
    others = active.sum() - active
    usual = divide(np.maximum(squares.sum() - squares, 0), others)
    excess = np.sqrt(np.maximum(squares - (active - 1) * usual, 0))
    largest = np.minimum(excess, squares / np.maximum(np.abs(values.total), 1e-100))
    stands_out = (others >= FEWEST_TO_COMPARE) & (largest**2 > DOMINANT_SIZE**2 * usual)
    stands_out &= excess**2 > 0.75 * squares  # or it may be the noise in a sum of many squares
    rest_is_usual = (np.abs(values.total) - excess) ** 2 <= 2 * usual * (active - 1) ** 2
    value = (np.where(rest_is_usual, excess, largest) * stands_out).max(axis=0)
    share = np.minimum(divide(value, np.abs(values.total).sum(axis=0)), 1)
    return [
        Outlier(metric.key, keys[at], float(value[at]), float(share[at]))
        for at in np.flatnonzero(share >= DOMINANT_SHARE)
    ]
