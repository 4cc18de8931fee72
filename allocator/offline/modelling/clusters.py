"""Where whole accounts were randomised, the study again with each of them as one subject.

A metric becomes the mean of its subjects' values. Its estimate stays the same, and the delta method then
gives it the clustered error, so that every test and the verdict respect the clusters.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows, outcomes, tally
from allocator.model.errors import Invalid
from allocator.model.metric import Metric
from allocator.offline.modelling.subjects import Subjects
from allocator.offline.study import Study
from allocator.stats.arrays import Ints

FEWEST_CLUSTERS = 5  # in a variant. A judgement: with fewer, their spread says too little for any test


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
    # A cluster's windows close with those of its last subject.
    epoch, enrolled = rows.row[first], rows.enrolled[first]
    np.maximum.at(epoch, cluster, rows.row)
    np.maximum.at(enrolled, cluster, rows.enrolled)

    events, sums = {}, {}
    for key, totals in rows.totals.items():
        own = rows.events.get(key) or Events(
            np.arange(len(cluster)), outcomes(experiment.metric(key), totals)
        )
        order = np.argsort(cluster[own.subject], kind="stable")
        events[key] = Events(cluster[own.subject][order], own.value[order])
        sums[key] = np.bincount(events[key].subject, events[key].value, len(first))
    sizes_of = {key: np.bincount(one.subject, minlength=len(first)) for key, one in events.items()}
    totals_of = {key: np.where(one > 0, one, np.nan) for key, one in sizes_of.items()}
    clusters = SubjectRows(epoch, variant, totals_of, {}, segments, enrolled, events)

    def counted(kind: str, these: SubjectRows) -> Study:
        changed = structs.replace(experiment, metrics=[_as(one, kind) for one in experiment.metrics])
        counts = tally(changed, study.counts.epochs, these, study.counts.segments, None, study.segment_metric)
        return replace(study, experiment=changed, counts=counts, subjects=these)

    found = counted("mean", clusters)
    if ratios := [
        one.key for one in experiment.metrics if one.kind.has_parts
    ]:  # these take the clusters' sums
        summed = {key: np.where(one != 0, one, np.nan) for key, one in sums.items()}
        of_sums = counted("value", replace(clusters, totals=totals_of | summed)).counts
        for cells, right in ((found.counts, of_sums), (found.counts.by_segment, of_sums.by_segment)):
            cells.metrics.update({key: right.metrics[key] for key in ratios if key in right.metrics})
    study.source.notes.append(
        f"The {len(cluster):,} subjects are in {len(first):,} clusters by {column}. In the tests and the "
        "verdict each cluster counts as one subject, and a metric is the mean over all the clusters' members."
    )
    return found


def _as(metric: Metric, kind: str) -> Metric:
    if not metric.kind.per_subject:
        return metric
    if metric.prior or metric.kind.keeps_logs:
        raise Invalid(f"--cluster cannot go with a prior or a log-normal model, as {metric.key!r} has")
    return structs.replace(metric, type=kind, cap=None)  # each subject's value has had its cap
