import numpy as np
import pytest

from allocator.counts.tally import SubjectRows, tally
from allocator.model.segments import EVERYONE, SegmentValue
from tests.support.builders import DAY, epochs, experiment, rows

NONE = np.nan


def test_caps_apply_to_net_totals_and_logs_to_what_is_above_zero():
    definition = experiment(metrics=[{"key": "m", "type": "value", "model": "lognormal", "cap": 100}])
    found = rows(definition, [0] * 5, m=[NONE, 0, -500, 10, 500]).metrics["m"][0, 0]
    assert (found.outcome.n, found.outcome.total, found.conversions) == (5, 10, 4)
    assert (found.logs.n, found.logs.total) == pytest.approx((2, np.log(1000)))


def test_a_pair_holds_a_denominator_or_the_covariates_that_are_known():
    ratio = {"key": "r", "type": "ratio", "numerator": "m", "denominator": "n"}
    definition = experiment(metrics=[{"key": "m", "type": "value"}, {"key": "n", "type": "count"}, ratio])
    counts = rows(definition, [1] * 3, {"m": np.array([1, NONE, 3])}, m=[10, 20, NONE], n=[1, 4, NONE])
    covariate, denominator = counts.metrics["m"][0, 1].pair, counts.metrics["r"][0, 1].pair
    assert (covariate.x.n, covariate.x.total, covariate.y_total, covariate.cross) == (2, 4, 10, -10)
    assert (denominator.x.n, denominator.x.total, denominator.y_total) == (3, 5, 30)
    assert counts.metrics["n"].pair is None


def test_segments_are_margins_and_an_appended_metric_skips_earlier_epochs():
    definition = experiment(metrics=[{"key": "m"}, {"key": "late"}], segments=["device"])
    segments = [EVERYONE, SegmentValue("device", "phone"), SegmentValue("device", None)]
    totals = dict.fromkeys(("m", "late"), np.array([2, NONE, 1]))
    where = [np.array([1, 2, 1])]
    subjects = SubjectRows(
        np.array([0, 0, 1]), np.array([0, 1, 1]), totals, {}, where, np.array([5.0, 3, DAY + 1])
    )
    counts = tally(definition, epochs([[1, 1]] * 3), subjects, segments, since={"late": 1})
    assert counts.subjects.sum(axis=0).tolist() == [1, 2]
    cells = counts.by_segment
    assert np.transpose([cells.row, cells.segment, cells.variant]).tolist() == [
        [0, 1, 0],
        [0, 2, 1],
        [1, 1, 1],
    ]
    assert counts.metrics["m"].outcome.total.sum(axis=0).tolist() == [1, 1]
    assert counts.metrics["late"].outcome.n.sum(axis=0).tolist() == [0, 1]
    assert counts.epochs.last_enrolment.tolist() == [5, DAY + 1, 2 * DAY]
