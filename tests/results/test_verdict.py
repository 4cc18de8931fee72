import numpy as np
import pytest

from allocator.present import view
from allocator.present.status import status
from allocator.results.evidence import Evidence
from allocator.results.verdict import rule
from tests.support.builders import DAY, LATER, experiment, rates, rows, run_state
from tests.support.traffic import play

N = [20_000, 20_000]
WIN = rates(N, m=[2000, 2400])


def decide(definition, counts, **fields):
    return status(definition, counts, run_state(definition, **fields)).decision


def guarded(**fields):
    return experiment(
        metrics=[{"key": "m"}, {"key": "errors", "guardrail": True, "goal": "decrease", **fields}]
    )


def test_a_lead_becomes_a_verdict_when_windows_close():
    early, late = decide(experiment(), WIN, now=2 * DAY), decide(experiment(), WIN, now=8 * DAY + 1)
    assert (early.action, early.variant, early.seconds_needed) == ("leading", "v1", 6 * DAY)
    assert early.summary.endswith("expect an answer after about 6 days.")
    assert late.summary == "Ship v1: it raises m by 20% against control, which is more than chance explains."


def test_cohorts_that_were_open_at_the_stop_never_mature():
    found = decide(experiment(), WIN, state="stopped", stopped_at=2 * DAY)
    assert (found.action, found.seconds_needed) == ("leading", None)


def test_sooner_is_not_more():
    counts = rates(
        [[2000, 2000]] + [[0, 0]] * 6 + [N], [[1, 1]] * 8, m=[[200, 200]] + [[0, 0]] * 6 + [[500, 1000]]
    )
    assert decide(experiment(), counts, now=8.5 * DAY).action == "leading"


@pytest.mark.parametrize(
    ("conversions", "goal", "action"),
    [
        ([2000, 2000], "increase", "keep_control"),
        ([2000, 2080], "increase", "wait"),
        ([2000, 0], "increase", "keep_control"),
        ([2000, 1600], "decrease", "ship"),
        ([2000, 2400], "decrease", "keep_control"),
        ([0, 0], "increase", "wait"),
        (N, "increase", "wait"),
    ],
)
def test_actions(conversions, goal, action):
    assert decide(experiment(metrics=[{"key": "m", "goal": goal}]), rates(N, m=conversions)).action == action


@pytest.mark.parametrize("analysis", [{"sides": 1}, {"planned_subjects": 40_000}])
def test_one_side_or_a_plan_decides_sooner(analysis):
    counts = rates(N, m=[2000, 2175])
    assert decide(experiment(), counts).action == "wait"
    assert decide(experiment(analysis=analysis), counts).action == "ship"


@pytest.mark.parametrize(
    ("means", "action"), [((-10, -9), "ship"), ((-0.1, 0.1), "ship"), ((-10, -10), "keep_control")]
)
def test_means_that_are_negative_or_near_zero(means, action):
    definition, variant = experiment(metrics=[{"key": "m", "type": "value"}]), np.arange(10_000) % 2
    values = np.random.default_rng(1).normal(np.array(means)[variant])
    assert decide(definition, rows(definition, variant, m=values)).action == action


@pytest.mark.parametrize("values", [[100, 101], [100, 101, 99, 100]])
def test_a_few_similar_values_prove_nothing(values):
    definition = experiment(metrics=[{"key": "m", "type": "value"}])
    found = decide(definition, rows(definition, np.arange(len(values)) % 2, m=values))
    assert (found.action, found.subjects_needed) == ("wait", None)


def test_a_covariate_that_predicts_a_few_conversions_proves_nothing():
    before = (np.arange(200) < 6) * 1.0
    counts = rows(experiment(), np.arange(200) % 2, {"m": before}, m=np.where(before, 1, np.nan))
    assert decide(experiment(), counts).action == "wait"


def test_the_likeliest_best_of_several_winners_ships():
    assert decide(experiment(4), rates([20_000] * 4, m=[2000, 2400, 2500, 2450])).variant == "v2"


def test_a_variant_that_is_never_served_holds_nothing_up():
    definition = experiment([{"key": "control"}, {"key": "v1"}, {"key": "off", "weight": 0}])
    assert decide(definition, rates([1e5, 1e5, 0], m=[1e4, 1e4, 0])).action == "keep_control"


def test_an_uneven_split_gives_the_shares_and_calls_nothing_better():
    found = status(experiment(), rates([20_000, 22_000], [1, 1], m=[2000, 2900]), run_state(experiment()))
    assert (found.decision.action, found.decision.reason) == ("investigate", "sample_ratio")
    assert "control has 47.6% of the subjects where 50.0% were expected" in found.decision.summary
    assert found.health.sample_ratio.expected == [0.5, 0.5]
    assert view.direction(found.metrics[0], found.metrics[0].comparisons[0]) == ("plain", "higher")


@pytest.mark.parametrize("now", [DAY, LATER])
def test_harm_to_a_guardrail_stops_a_winner(now):
    found = decide(guarded(), rates(N, m=[2000, 2400], errors=[1000, 1300]), now=now)
    assert (found.action, found.variant) == ("investigate", "v1")
    assert "raises errors by 30%" in found.summary


@pytest.mark.parametrize(("margin", "action"), [(None, "ship"), (0.05, "leading"), (0.2, "ship")])
def test_shipping_waits_for_a_margin(margin, action):
    found = decide(guarded(margin=margin), rates(N, m=[2000, 2400], errors=[1000, 1000]))
    assert found.action == action
    assert bool(found.subjects_needed) == (action == "leading")


def test_the_forecast_is_about_what_it_takes():
    def after(subjects):
        return decide(experiment(), rates([subjects / 2] * 2, m=[subjects * 0.025] * 2), now=10 * DAY)

    found = after(10_000)
    assert found.seconds_needed == pytest.approx((found.subjects_needed / 1000 + 7) * DAY)
    assert after(10_000 + 0.8 * found.subjects_needed).action == "wait"
    assert after(10_000 + 1.1 * found.subjects_needed).action == "keep_control"


@pytest.mark.parametrize("policy", [{"type": "thompson"}, {"type": "thompson", "by": "device"}])
def test_a_drifting_bandit_on_equal_variants_ships_nothing(policy):
    definition, rng = experiment(policy=policy, segments=["device"]), np.random.default_rng(1)
    shipped = 0
    for _ in range(10):
        history = play(definition, [[0.05] * 2, [0.2] * 2], 10_000, rng, drift=lambda share: 1 + 2 * share)
        reached = (rule(Evidence(definition, counts, run_state(definition))) for counts, _ in history)
        shipped += any(one.action == "ship" for one in reached)
    assert shipped <= 1
