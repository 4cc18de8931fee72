"""The adaptive policy: where its traffic goes in each state of the proof, and what that earns."""

import numpy as np
import pytest

from allocator.model.run_state import Verdict
from allocator.model.segments import EVERYONE
from allocator.policies.weights import next_weights
from allocator.results.evidence import Evidence
from allocator.results.verdict import rule
from loadtest.proof import adaptive
from loadtest.proof.study import Settings
from tests.support.builders import DAY, experiment, rates, rows, run_state
from tests.support.traffic import play

ADAPTIVE = {"type": "adaptive"}
ERRORS = {"key": "errors", "guardrail": True, "goal": "decrease"}


def weights(counts, metrics=({"key": "m"},), now=0.0, variants=None, **policy):
    definition = experiment(variants or counts.subjects.shape[1], metrics, policy=ADAPTIVE | policy)
    return next_weights(definition, counts, now)[EVERYONE]


def test_two_variants_start_level():
    assert weights(rates([0, 0], m=[0, 0])) == pytest.approx([0.5, 0.5])


def test_the_control_keeps_its_share_until_the_leader_is_proven_though_no_window_has_closed():
    assert weights(rates([5000] * 2, m=[250, 310])) == pytest.approx([0.4, 0.6], abs=0.01)
    assert weights(rates([5000] * 2, m=[250, 350]))[1] > 0.99


def test_a_proof_that_lapses_brings_the_control_back():
    proven, caught_up = ([[before, 350], [1, 70]] for before in (250, 300))
    assert weights(rates([[5000, 5000], [20, 1000]], m=proven))[0] < 0.01
    assert weights(rates([[5000, 5000], [20, 1000]], m=caught_up))[0] > 0.39


def test_where_the_control_leads_traffic_goes_to_those_not_ruled_out():
    control, poor, close = weights(rates([8000] * 3, m=[480, 330, 455]))
    assert poor < 0.01
    assert 0.4 < close < control
    assert weights(rates([8000] * 3, m=[480, 330, 340]))[0] > 0.99


def test_a_proven_runner_up_does_not_end_the_search():
    counts = rates([20_000, 20_000, 300], m=[1000, 1200, 24])
    control, _, leader = weights(counts)
    assert control > 0.3
    assert leader > 0.4


def test_a_runner_up_is_not_shipped_while_a_better_proof_matures():
    counts = rates([[10_000, 10_000, 300], [8000, 1500, 8000]], m=[[500, 640, 17], [400, 96, 570]])

    def ruling(day, policy=ADAPTIVE, **state):
        definition = experiment(3, policy=policy)
        return rule(Evidence(definition, counts, run_state(definition, day * DAY, **state)))[:2]

    assert ruling(8.5, {"type": "fixed"}) == ("proven", 1)
    assert ruling(8.5) == ("windows_open", 2)
    assert ruling(9.5) == ("proven", 2)
    assert ruling(8.5, announced=[Verdict("ship", "v1", 8.1 * DAY)]) == ("proven", 1)


def test_a_margin_keeps_the_control_until_it_is_met():
    metrics = [{"key": "m"}, ERRORS | {"margin": 0.2}]
    assert weights(rates([5000] * 2, m=[250, 400], errors=[100, 100]), metrics)[0] > 0.39
    met = rates([100_000] * 2, m=[5000, 8000], errors=[2000, 2000])
    assert weights(met, metrics) == pytest.approx([0.01, 0.99])


def test_a_variant_that_harms_a_guardrail_gets_only_the_floor():
    counts = rates([5000] * 3, m=[250, 600, 300], errors=[50, 400, 50])
    control, harmful, other = weights(counts, [{"key": "m"}, ERRORS])
    assert harmful == pytest.approx(0.01)
    assert other > control > 0.39


@pytest.mark.parametrize(("shares", "expected"), [([0, 1, 1], [0, 0, 1]), ([1, 0, 0], [1, 0, 0])])
def test_with_nothing_to_compare_it_only_earns(shares, expected):
    variants = [{"key": f"v{at}", "weight": share} for at, share in enumerate(shares)]
    found = weights(rates([5000] * 3, m=[250, 200, 300]), variants=variants)
    assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("goal", ["increase", "decrease"])
@pytest.mark.parametrize(
    "kind",
    [
        {"type": "count"},
        {"type": "value"},
        {"type": "value", "model": "lognormal"},
        {"type": "ratio", "numerator": "top", "denominator": "bottom"},
    ],
)
def test_any_metric_is_first_proven_and_then_earned_from(kind, goal):
    parts = [{"key": key, "type": "count", "goal": "none"} for key in ("top", "bottom")]
    metrics = [{"key": "m", "goal": goal, **kind}, *parts]
    lift = 1.25 if goal == "increase" else 0.8

    def control_share(subjects):
        variant = np.arange(subjects) % 2
        values = np.array([1, 2, 4, 9])[np.arange(subjects) // 2 % 4] * lift**variant
        counts = rows(experiment(2, metrics), variant, m=values, top=values, bottom=np.ones(subjects))
        return weights(counts, metrics)[0]

    assert 0.39 < control_share(200) < 0.45
    assert control_share(4000) < 0.01


def test_under_a_half_life_it_follows_a_reversal_without_waiting_for_the_old_proof_to_fade():
    counts = rates([[5000, 5000]] * 12, m=[[200, 300]] * 9 + [[300, 200]] * 3)
    assert weights(counts, now=12 * DAY)[1] > 0.98
    assert weights(counts, now=12 * DAY, half_life="P1D")[0] > 0.98


def test_segments_are_proven_together_and_then_go_their_own_ways():
    definition = experiment(2, policy=ADAPTIVE | {"by": "device"}, segments=["device"])
    history = list(play(definition, [[0.1, 0.2], [0.2, 0.14]], 30_000, np.random.default_rng(1)))
    early, last = (list(next_weights(definition, history[at][0], 0).values()) for at in (10, -1))
    assert early[1] == early[2]
    assert last[1][1] > 0.95
    assert last[2][0] > 0.95


def test_it_loses_far_less_than_a_fixed_split_and_ships_the_best_no_later():
    world = {"mean": [0.2, 0.2, 0.21, 0.3], "subjects": 14_000}
    fixed, ours = (
        adaptive.ended(adaptive.scenario("", policy, 15, **world).batches(Settings()))
        for policy in ("fixed", "adaptive")
    )
    assert ours.lost.mean() < adaptive.MOST_LOST * fixed.lost.mean()
    assert ours.median <= fixed.median
    assert ours.best.all()
