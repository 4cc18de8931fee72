"""Where whole accounts were randomised, the study again with each of them as one subject.

A metric becomes the mean of its subjects' values. Its estimate stays the same, and the delta method then
gives it the clustered error, so that every test and the verdict respect the clusters.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows, outcomes, tally
from allocator.metrics.outliers import without_outliers
from allocator.model.errors import Invalid
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric, MetricType
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.study import Study
from allocator.stats.arrays import Ints

FEWEST_CLUSTERS = 5  # in a variant. A judgement: with fewer, their spread says too little for any test
ENOUGH_CLUSTERS = 30  # of equal size. A round number; docs/models.md has the error rates at 20 unequal ones


def of_clusters(study: Study, subjects: Subjects, column: str) -> Study:
    experiment, rows, cluster = study.experiment, study.subjects, subjects.cluster
    assert rows
    assert rows.enrolled is not None
    assert cluster is not None
    first = np.unique(cluster, return_index=True)[1]

    def shared(values: Ints, what: str, advice: str = "") -> Ints:
        if mixed := len(np.unique(cluster[values != values[first][cluster]])):
            raise Invalid(
                f"--cluster: {mixed:,} of the values of {column!r} are in more than one {what}{advice}"
            )
        return values[first]

    variant = shared(rows.variant, "variant", ", so they are not what was randomised")
    segments = [shared(places, "value of a --segment") for places in rows.segments]
    if (sizes := np.bincount(variant, minlength=len(subjects.keys))).min() < FEWEST_CLUSTERS:
        raise Invalid(
            f"--cluster needs {FEWEST_CLUSTERS} clusters in each variant, "
            f"and {subjects.keys[sizes.argmin()]!r} has {sizes.min()}"
        )
    # A cluster cannot be both matured and not. One that keeps growing would never get a verdict, so
    # the subjects whose windows are still open are left out, unless that is all of them.
    earliest = rows.row == rows.row.min()
    epoch, enrolled = np.full(len(first), rows.row.min()), np.full(len(first), rows.enrolled.min())
    np.maximum.at(enrolled, cluster[earliest], rows.enrolled[earliest])
    if late := np.count_nonzero(~earliest):
        study.source.notes.append(
            f"Subjects left out of the tests and the verdict for an open window: {late:,}."
        )

    events = {}
    for metric in experiment.metrics:
        part = experiment.parts(metric)[0]
        own = rows.events.get(part.key) or Events(
            np.arange(len(cluster)), outcomes(part, rows.totals[part.key])
        )
        own = own.only(earliest[own.subject])
        events[metric.key] = Events(cluster[own.subject], own.value)
    members = {
        key: one._replace(value=np.ones(len(one.value))).totals(len(first)) for key, one in events.items()
    }
    clusters = SubjectRows(epoch, variant, members, {}, segments, enrolled, events)

    def counted(metrics: list[Metric], these: SubjectRows) -> Study:
        changed = structs.replace(experiment, metrics=metrics)
        counts = tally(changed, study.counts.epochs, these, study.counts.segments, None, study.segment_metric)
        return replace(study, experiment=changed, counts=counts, subjects=these)

    found = counted([_as_mean(experiment, one) for one in experiment.metrics], clusters)
    if ratios := [one for one in experiment.metrics if one.kind.has_parts]:
        # A mean is one sum over another, so a ratio's own sums can take the place of its.
        sums = {key: one.only(one.value != 0).totals(len(first)) for key, one in events.items()}
        metrics = [_as("value", one) if one.kind.per_subject else one for one in experiment.metrics]
        summed = counted(metrics, replace(clusters, totals=sums))
        for one in ratios:
            cells, tamed = (
                summed.counts.metrics[one.key],
                without_outliers(summed.experiment, summed.counts, one),
            )
            found.counts.metrics[one.key] = replace(cells, tamed=None if tamed is cells else tamed)
            if one.key in (by_segment := summed.counts.by_segment.metrics):
                found.counts.by_segment.metrics[one.key] = by_segment[one.key]
    study.source.notes.append(
        f"The {len(cluster):,} subjects are in {len(first):,} clusters by {column}. In the tests and the "
        "verdict each cluster counts as one subject, and a metric is the mean over all the clusters' members."
    )
    if subjects.effective_units.min() < ENOUGH_CLUSTERS:
        study.source.notes.append(
            "A variant has few clusters, or few large ones, so fixed-horizon p-values are somewhat too small."
        )
    return found


def _as_mean(experiment: Experiment, metric: Metric) -> Metric:
    if metric.kind.has_parts:
        window = max(experiment.parts(metric), key=experiment.window).window
        return structs.replace(metric, type="mean", numerator=None, denominator=None, window=window)
    return _as("mean", metric) if metric.kind.per_subject else metric


def _as(kind: MetricType, metric: Metric) -> Metric:
    if metric.prior or metric.kind.keeps_logs:
        raise Invalid(f"--cluster cannot go with a prior or a log-normal model, as {metric.key!r} has")
    # Each subject's value has had its cap.
    return structs.replace(metric, type=kind, cap=None, server_only=None)
