"""Expected figures are the textbook ones for one stratum, worked out with scipy."""

import numpy as np
import pytest
from scipy import stats

from allocator.counts.tally import SubjectRows, tally
from allocator.model.errors import Invalid
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.policies.weights import next_weights
from allocator.present.status import status
from tests.support.builders import DAY, epochs, experiment, rates, rows, run_state
from tests.support.traffic import play


def look(definition, counts, compare_all=False, **fields):
    return status(definition, counts, run_state(definition, **fields), compare_all=compare_all)


def test_weights_by_segment_are_shown_as_they_are_served():
    definition = experiment(3, policy={"type": "thompson", "by": "device"}, segments=["device"])
    *_, (counts, _) = play(definition, [[0.05, 0.2, 0.05], [0.05, 0.05, 0.4]], 5000, np.random.default_rng(0))
    found = status(definition, counts, run_state(definition, weights=next_weights(definition, counts, 0)))
    assert [variant.weight for variant in found.variants] == pytest.approx([0.01, 0.495, 0.495], abs=0.04)


def test_two_prices():
    found = look(experiment(), rates([23_739, 22_588], m=[200, 182]), now=DAY)
    control, comparison = found.metrics[0].variants[0], found.metrics[0].comparisons[0]
    assert (found.subjects, control.conversions, found.bandit) == (46_327, 200, None)
    assert (control.posterior.alpha, control.posterior.beta) == (201, 23_540)
    assert control.posterior.interval == pytest.approx(stats.beta(201, 23_540).interval(0.95))
    assert comparison.lift == pytest.approx(182 / 22_588 / (200 / 23_739) - 1)
    assert comparison.sequential.difference_interval == pytest.approx((-0.00327, 0.00253), abs=5e-5)
    assert comparison.sequential.lift_interval == pytest.approx((-0.326, 0.357), abs=0.005)
    assert comparison.bayesian.lift_interval == pytest.approx((-0.22, 0.17), abs=0.005)
    assert comparison.bayesian.gain_per_1000 == pytest.approx(1000 * (183 / 22_590 - 201 / 23_741))
    assert comparison.bayesian.risk_per_1000 == pytest.approx(
        1000 * found.metrics[0].variants[1].expected_loss
    )
    assert comparison.matured is None


@pytest.mark.parametrize(("goal", "chance"), [("increase", 0.99557), ("decrease", 0.00443)])
def test_better_follows_the_goal(goal, chance):
    found = look(experiment(metrics=[{"key": "m", "goal": goal}]), rates([3332, 2996], m=[932, 928])).metrics[
        0
    ]
    assert found.comparisons[0].bayesian.probability_better == pytest.approx(chance, abs=1e-5)
    assert found.variants[1].probability_best == pytest.approx(chance, abs=1e-5)


def test_an_empty_variant_has_no_mean_and_no_difference():
    definition = experiment(metrics=[{"key": "m", "type": "value"}])
    found = look(definition, rows(definition, [0, 0], m=[3, 5])).metrics[0]
    empty, comparison = found.variants[1], found.comparisons[0]
    assert (empty.mean, empty.sd, empty.posterior.mean, comparison.difference) == (None,) * 4
    assert (comparison.sequential.p_value, comparison.bayesian.probability_better) == (1, None)


def test_variants_too_small_to_have_a_spread_are_left_out_of_the_ranking():
    definition = experiment(4, [{"key": "m", "type": "value"}])
    found = look(definition, rows(definition, [0, 0, 1, 1, 2], m=[3, 5, 3, 5, 9])).metrics[0].variants
    assert [one.probability_best for one in found] == pytest.approx([0.5, 0.5, None, None])
    assert (found[2].mean, found[2].posterior.interval) == (9, None)


def test_a_variant_that_is_never_served_is_never_best():
    definition = experiment([{"key": "control"}, {"key": "v1"}, {"key": "off", "weight": 0}])
    found = look(definition, rates([100, 100, 0], m=[5, 5, 0])).metrics[0].variants
    assert [one.probability_best for one in found] == pytest.approx([0.5, 0.5, None])


def test_a_ratio_is_of_totals():
    ratio = {"key": "r", "type": "ratio", "numerator": "m", "denominator": "n"}
    definition = experiment(metrics=[ratio, {"key": "m", "type": "value"}, {"key": "n", "type": "count"}])
    counts = rows(definition, [0, 0, 0, 1, 1], m=[10, 90, np.nan, 30, 50], n=[1, 4, np.nan, 1, 1])
    found = look(definition, counts).metrics[0]
    assert [one.mean for one in found.variants] == [one.posterior.mean for one in found.variants] == [20, 40]
    assert found.comparisons[0].lift == pytest.approx(1)


def test_more_pairs_leave_those_against_the_control_alone():
    definition, counts = experiment(3), rates([1e4] * 3, m=[1000, 1200, 1000])
    usual = look(definition, counts).metrics[0].comparisons
    every = look(definition, counts, compare_all=True).metrics[0].comparisons
    assert every[:2] == usual
    assert (every[2].baseline, every[2].variant, every[2].difference) == ("v1", "v2", pytest.approx(-0.02))
    assert every[2].sequential.p_value == pytest.approx(usual[0].sequential.p_value * 3 / 2)


def test_too_many_pairs_are_refused():
    counts = rates([1] * 100, m=[0] * 100, n=[0] * 100)
    with pytest.raises(Invalid, match="9,900 comparisons"):
        look(experiment(100, [{"key": "m"}, {"key": "n"}]), counts, compare_all=True)


def test_standing_is_passed_on():
    fields = {"uncounted": {"m": {"late": 3}}, "split_links": 2, "winner": "v1", "state": "stopped"}
    found = look(experiment(), rates([1, 1], m=[0, 0]), **fields)
    assert (found.metrics[0].uncounted, found.health.split_links, found.winner) == ({"late": 3}, 2, "v1")
    assert "2 cases" in found.health.warnings[0]


@pytest.mark.parametrize("largest", [50, 1e6, -1e6])
def test_one_subject_dominating_a_value(largest):
    definition, rng = experiment(metrics=[{"key": "m", "type": "value"}]), np.random.default_rng(1)
    values = np.where(rng.random(4000) < 0.1, rng.lognormal(3, 1, 4000), np.nan)
    values[1] = largest
    found = look(definition, rows(definition, np.arange(4000) % 2, m=values)).health.outliers
    expected = [] if largest == 50 else [("v1", pytest.approx(1e6, rel=0.02))]
    assert [(one.variant, one.value) for one in found] == expected


@pytest.mark.parametrize("means", [(0, 0), (10, 1000)])
def test_neither_mixed_signs_nor_a_far_better_variant_is_an_outlier(means):
    definition, variant = experiment(metrics=[{"key": "m", "type": "value"}]), np.arange(2000) % 2
    values = np.random.default_rng(1).normal(np.array(means)[variant])
    assert look(definition, rows(definition, variant, m=values)).health.outliers == []


def test_segments_are_tested_apart_and_corrected_for_their_number():
    definition = experiment(segments=["device"])
    names = [None, "phone", "tablet", "desktop"]
    segments = [EVERYONE, *(SegmentValue("device", name) for name in names)]
    # (segment, variant, converted, subjects)
    table = np.array(
        [(2, 0, 1, 300), (2, 0, 0, 2700), (2, 1, 1, 450), (2, 1, 0, 2550), (1, 0, 0, 40), (4, 1, 1, 1)]
    )
    where, variant, converted = table[:, :3].repeat(table[:, 3], axis=0).T
    subjects = SubjectRows(0 * where, variant, {"m": np.where(converted, 1, np.nan)}, segments=[where])
    desktop, phone, other = look(definition, tally(definition, epochs([1, 1]), subjects, segments)).segments

    assert [(one.value, one.subjects) for one in (desktop, phone, other)] == [
        ("desktop", 1),
        ("phone", 6000),
        (None, 40),
    ]
    alone = look(experiment(), rates([3000, 3000], m=[300, 450])).metrics[0].comparisons[0]
    effect = phone.metrics[0].comparisons[0]
    assert (effect.lift, effect.sequential.p_value) == pytest.approx((0.5, 3 * alone.sequential.p_value))
    assert [one.conversions for one in phone.metrics[0].variants] == [300, 450]
    assert (phone.exploratory, phone.sample_ratio.alarm, other.sample_ratio.alarm) == (True, False, True)
