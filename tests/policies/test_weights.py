"""Expected weights follow from each rule; regrets are from seeded runs of the real policies."""

import numpy as np
import pytest

from allocator.model.experiment import Policy
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.policies.rules import Belief, top_two
from allocator.policies.weights import likeliest_best, next_weights
from allocator.present.status import status
from tests.support.builders import DAY, experiment, rates, rows, run_state
from tests.support.traffic import play, regret

RATES = np.array([0.04, 0.045, 0.05, 0.06])
CLEAR = rates([1e4] * 3, m=[500, 900, 100], other=[900, 100, 500])


def weights(counts, now=0.0, metrics=({"key": "m"}, {"key": "other"}), **policy):
    definition = experiment(counts.subjects.shape[1], metrics, policy=policy)
    return next_weights(definition, counts, now)[EVERYONE]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"type": "fixed"}, [1 / 3] * 3),
        ({"type": "thompson"}, [0.00125, 0.9975, 0.00125]),  # 1,500 events have halved the floor three times
        ({"type": "thompson", "half_life": "P1D"}, [0.01, 0.98, 0.01]),
        ({"type": "thompson", "floor": 0.1}, [0.1, 0.8, 0.1]),
        ({"type": "epsilon_greedy", "epsilon": 0.3}, [0.1, 0.8, 0.1]),
    ],
)
def test_a_bandit_follows_the_primary_metric(policy, expected):
    assert weights(CLEAR, **policy) == pytest.approx(expected)


@pytest.mark.parametrize("policy", ["thompson", "top_two", "epsilon_greedy"])
def test_no_data_gives_an_equal_split(policy):
    assert weights(rates([0] * 4, m=[0] * 4), type=policy) == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("policy", ["thompson", "top_two", "epsilon_greedy"])
@pytest.mark.parametrize(("goal", "best"), [("increase", 1), ("decrease", 2)])
@pytest.mark.parametrize(
    "kind", [{"type": "count"}, {"type": "value"}, {"type": "value", "model": "lognormal"}]
)
def test_any_metric_and_goal(policy, goal, best, kind):
    metrics, variant = [{"key": "m", "goal": goal, **kind}], np.arange(3000) % 3
    values = np.random.default_rng(1).poisson(np.array([2, 3, 1])[variant])
    found = weights(rows(experiment(3, metrics), variant, m=values), metrics=metrics, type=policy)
    assert np.argmax(found) == best


def test_top_two_equals_drawing_a_leader_and_a_challenger():
    best, rng = np.array([0.7, 0.2, 0.1]), np.random.default_rng(1)
    draws = rng.choice(3, (100_000, 40), p=best)
    challenger = draws[np.arange(len(draws)), (draws != draws[:, :1]).argmax(axis=1)]
    expected = np.bincount(np.append(draws[:, 0], challenger)) / 200_000
    assert top_two(Policy("top_two", floor=0), Belief(best, best)) == pytest.approx(expected, abs=0.004)


def test_top_two_prefers_the_runner_up_however_clear_the_leader_is():
    assert weights(CLEAR, type="top_two", floor=0) == pytest.approx([0.4, 0.5, 0.1], abs=0.001)


def test_a_bandit_ends_on_its_leader_and_without_data_on_the_control():
    definition = experiment(3, policy={"type": "top_two"})
    assert likeliest_best(definition, CLEAR, 0) == "v1"
    assert likeliest_best(definition, rates([0] * 3, m=[0] * 3), 0) == "control"


def test_conversions_yet_to_come_do_not_count_against_the_leader():
    counts = rates([[5000, 5000], [500, 49_500]], m=[[200, 300], [2, 297]])
    assert weights(counts, type="thompson")[1] > 0.98


def test_a_half_life_follows_a_reversal():
    counts = rates([[5000, 5000]] * 12, m=[[300, 200]] * 9 + [[200, 300]] * 3)
    assert weights(counts, 12 * DAY, type="thompson")[0] > 0.98
    assert weights(counts, 12 * DAY, type="thompson", half_life="P1D")[1] > 0.98
    assert weights(counts, 900 * DAY, type="thompson", half_life="PT1S") == [0.5, 0.5]


def test_thompson_loses_few_conversions_and_reports_its_gain():
    definition, rng = experiment(4, policy={"type": "thompson"}), np.random.default_rng(1)
    lost, gained = [], []
    for _ in range(10):
        history = list(play(definition, RATES, 140_000, rng))
        found = status(definition, history[-1][0], run_state(definition))
        assert not found.health.sample_ratio.alarm
        lost.append(sum(each for _, each in history))
        gained.append(found.bandit.gain)
    assert np.mean(lost) < 180
    assert np.mean(gained) == pytest.approx(1575 - np.mean(lost), abs=250)


def test_segments_with_opposite_tastes_get_opposite_weights():
    definition = experiment(4, policy={"type": "thompson", "by": "device"}, segments=["device"])
    assert regret(definition, [RATES, RATES[::-1]], 140_000, np.random.default_rng(1)) < 1480 / 4


def test_small_segments_borrow_from_the_others():
    definition = experiment(2, policy={"type": "thompson", "by": "device"}, segments=["device"])
    levels = np.linspace(0.5, 2, 10)[:, None]
    *_, (counts, _) = play(definition, levels * [0.05, 0.08], 5000, np.random.default_rng(1))
    found = next_weights(definition, counts, 0)
    assert min(found[SegmentValue("device", str(at))][1] for at in range(10)) > 0.9


@pytest.mark.parametrize("kind", ["thompson", "top_two", "epsilon_greedy"])
@pytest.mark.parametrize("weights", [[1, 0, 1], [1, 0, 0]])
def test_a_bandit_serves_no_retired_variant_however_good(kind, weights):
    variants = [{"key": f"v{at}", "weight": weight} for at, weight in enumerate(weights)]
    definition, counts = experiment(variants, policy={"type": kind}), rates([1000] * 3, m=[50, 300, 90])
    served = next_weights(definition, counts, 0)[EVERYONE]
    assert [share > 0 for share in served] == [weight > 0 for weight in weights]
    assert sum(served) == pytest.approx(1)
    assert likeliest_best(definition, counts, 0) == ("v2" if weights[2] else "v0")
    assert likeliest_best(definition, counts, 0, among=[0, 1]) == "v0"


@pytest.mark.parametrize(
    ("fields", "floor"),
    [
        ({}, 0.01 / 16),
        ({"auto_stop": True}, 0.01),
        ({"auto_stop": True, "policy": {"type": "adaptive"}}, 0.01 / 16),
        ({"policy": {"type": "thompson", "floor": 0.01}}, 0.01),
        ({"metrics": [{"key": "m"}, {"key": "other", "guardrail": True, "goal": "decrease"}]}, 0.01),
    ],
)
def test_the_default_floor_shrinks_unless_those_behind_must_be_watched(fields, floor):
    definition = experiment(2, **{"policy": {"type": "thompson"}} | fields)
    counts = rates([1e6] * 2, m=[5e4, 9e4], other=[100, 100])
    assert next_weights(definition, counts, 0)[EVERYONE][0] == pytest.approx(floor)
