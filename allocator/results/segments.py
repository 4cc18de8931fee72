"""Results for each value of each declared attribute. They suggest; they never decide."""

from dataclasses import replace

import numpy as np

from allocator.metrics import kinds
from allocator.model.metric import Metric
from allocator.model.moments import Ints, Moments, sum_by
from allocator.model.segments import EVERYONE
from allocator.model.status import Allocation, SegmentMetric, SegmentResult
from allocator.results.evidence import Evidence
from allocator.results.health import ratio_check
from allocator.results.metric import effects, observed
from allocator.results.numbers import whole
from allocator.stats.sample_ratio import sample_ratio_p


def segment_results(evidence: Evidence) -> list[SegmentResult]:
    """Only for segments that have subjects. Alpha, and the sample-ratio threshold, are divided among them."""
    experiment, counts, weights = evidence.experiment, evidence.counts, evidence.standing.weights
    cells = counts.by_segment
    shape = len(counts.subjects), len(counts.segments), len(experiment.variants)
    places = np.ravel_multi_index((cells.row, cells.segment, cells.variant), shape)
    enrolled = sum_by(cells.subjects, places, int(np.prod(shape))).reshape(shape)
    subjects = enrolled.sum(axis=0)
    shown = np.flatnonzero(subjects[1:].any(axis=1)) + 1
    if not len(shown):
        return []
    ratio_p = len(shown) * sample_ratio_p(enrolled[:, shown], counts.epochs.weights)
    by_metric = []
    for metric in experiment.metrics:
        table = cells.metrics[metric.key].pool(places, enrolled.size).map(lambda array: array.reshape(shape))
        by_metric.append(_by_segment(evidence, metric, table, shown))
    results = []
    for at, p_value, *metrics in zip(shown.tolist(), ratio_p.tolist(), *by_metric, strict=True):
        segment, sizes = counts.segments[at], whole(subjects[at])
        variants = list(
            map(Allocation, experiment.variant_keys, sizes, weights.get(segment, weights[EVERYONE]))
        )
        results.append(
            SegmentResult(
                segment.attribute, segment.value, sum(sizes), variants, ratio_check(p_value), metrics
            )
        )
    order = {segment.key: at for at, segment in enumerate(experiment.declared_segments)}
    return sorted(results, key=lambda one: (order[one.attribute], one.value is None, one.value))


def _by_segment(evidence: Evidence, metric: Metric, table: Moments, shown: Ints) -> list[SegmentMetric]:
    keys, overall = evidence.experiment.variant_keys, evidence.open(metric)
    strata = evidence.strata.pool(table[:, shown])
    contrast = kinds.contrast(metric, strata, overall.baseline, overall.variant)
    design = overall.design(overall.subjects)
    reading = replace(design, comparisons=design.comparisons * len(shown), progress=None).read(contrast)
    seen = observed(keys * len(shown), metric, strata.merged().map(np.ravel))
    pairs = np.tile(overall.baseline, len(shown)), np.tile(overall.variant, len(shown))
    tested = effects(keys, *pairs, contrast, reading)
    width, compared = len(keys), len(overall.variant)
    return [
        SegmentMetric(
            metric.key, seen[at * width : (at + 1) * width], tested[at * compared : (at + 1) * compared]
        )
        for at in range(len(shown))
    ]
