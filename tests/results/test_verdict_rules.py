"""Retired variants, guardrails, high rates, and the sentences that go with a verdict."""

import msgspec
import numpy as np
import pytest

from allocator.model.run_state import RecountState, Verdict
from allocator.present.status import status
from tests.support.builders import DAY, LATER, experiment, rates, rows, run_state

GUARDRAIL = {"key": "g", "guardrail": True, "goal": "decrease"}
RETIRED = [{"key": "control"}, {"key": "v1"}, {"key": "v2", "weight": 0}]
THEN_RETIRED = [[2000] * 3, [10**6, 10**6, 0]]


def decide(definition, counts, now=LATER, **fields):
    return status(definition, counts, run_state(definition, now, **fields)).decision


def guarded(variants=2, mde=0.1, **fields):
    return experiment(variants, [{"key": "m"}, GUARDRAIL | fields], analysis={"mde": mde})


@pytest.mark.parametrize(
    ("n", "mde", "primary", "guardrail"),
    [
        (10_000, 0.1, [500, 700], [0, 50]),
        (10_000, 0.1, [500, 700], [15, 65]),
        (100_000, 0.02, [5000, 5600], [100, 300]),
    ],
)
def test_gross_harm_to_a_rare_guardrail_is_seen_whatever_the_mde(n, mde, primary, guardrail):
    assert decide(guarded(mde=mde), rates([n, n], m=primary, g=guardrail)).action == "investigate"


@pytest.mark.parametrize("retired_converts", [100, 300])
def test_a_retired_variant_neither_delays_a_verdict_nor_wins_it(retired_converts):
    counts = rates(THEN_RETIRED, m=[[100, 100, retired_converts], [50_000, 50_000, 0]])
    assert decide(experiment(RETIRED), counts).action == "keep_control"


def test_retiring_a_harmful_variant_ends_the_alarm():
    counts = rates(THEN_RETIRED, m=[[100] * 3, [50_000, 60_000, 0]], g=[[20, 20, 200], [10_000, 10_000, 0]])
    assert decide(guarded(3), counts).action == "investigate"
    assert decide(guarded(RETIRED), counts).variant == "v1"
    assert decide(guarded(RETIRED[::2]), rates([2000] * 2, m=[100] * 2, g=[20, 200])).reason == "retired"


@pytest.mark.parametrize(("second", "expected"), [(60_000, ("ship", "v2")), (53_000, ("leading", "v1"))])
def test_an_open_margin_gives_way_to_a_winner_that_may_be_as_good(second, expected):
    counts = rates([10**6] * 3, m=[50_000, 60_500, second], g=[50_000, 50_700, 49_000])
    found = decide(guarded(3, margin=0.02), counts)
    assert (found.action, found.variant) == expected


@pytest.mark.parametrize(
    ("n", "events", "reason"),
    [
        (200, [0, 0], "margin_open"),
        (2000, [0, 0], "proven"),
        (2000, [1, 0], "proven"),
        (2000, [0, 2], "margin_undefined"),
    ],
)
def test_a_margin_without_events_does_not_block_for_ever(n, events, reason):
    assert decide(guarded(margin=0.1), rates([n, n], m=[0.1 * n, 0.4 * n], g=events)).reason == reason


@pytest.mark.parametrize(("later", "reason"), [(0, "guardrail_gap"), (20, "guardrail_gap"), (2000, "proven")])
def test_a_gap_in_a_guardrails_events_unblocks_no_ship(later, reason):
    gain = [[200, 400], [0.1 * later, 0.2 * later]]
    counts = rates([[2000] * 2, [later] * 2], m=gain, g=[[0, 0], [0.05 * later] * 2])
    recount = RecountState(as_of=LATER, metrics={"g": 0}, first_epochs={"g": 1})
    found = decide(guarded(), counts, recount=recount)
    assert found.reason == reason
    assert ("the guardrail g for too few" in found.summary) == (reason == "guardrail_gap")
    for withdrawn_at, expected in ((None, "proven"), (1, reason.replace("guardrail_gap", "withdrawn"))):
        announced = [Verdict("ship", "v1", 0, withdrawn_at)]
        assert decide(guarded(), counts, recount=recount, announced=announced).reason == expected


def test_a_guardrail_whose_event_never_came_is_called_out():
    found = status(guarded(), rates([2000] * 2, m=[200, 400], g=[0, 0]), run_state(guarded()))
    assert "No event has come for the guardrail g" in found.decision.summary
    assert "guards nothing yet" in found.health.warnings[0]


def test_harm_from_nothing_is_given_as_two_rates():
    found = decide(guarded(), rates([2500] * 2, m=[250, 250], g=[0, 87]))
    assert found.summary.endswith("as it raises g from 0% in control to 3.5%.")


def test_a_worse_variant_and_an_equal_one_get_different_sentences():
    worse, equal = (decide(experiment(), rates([50_000] * 2, m=[2500, m])) for m in (1250, 2500))
    assert (worse.reason, equal.reason) == ("worse", "no_improvement")
    assert worse.summary == "Keep control: the variant v1 is worse, as it lowers m by 50% against control."


@pytest.mark.parametrize(("analysis", "action"), [({}, "wait"), ({"mde": 0.1}, "keep_control")])
def test_only_a_stated_mde_gives_up_on_a_variant_that_looks_better(analysis, action):
    assert decide(experiment(analysis=analysis), rates([200_000] * 2, m=[10_000, 10_200])).action == action


@pytest.mark.parametrize(
    ("goal", "second", "reason"),
    [
        (None, 600, "trade_off"),
        (None, 900, "possible_trade_off"),
        (None, 980, "proven"),
        ("none", 600, "proven"),
        ("decrease", 600, "proven"),
        ("decrease", 1400, "trade_off"),
    ],
)
def test_a_winner_that_costs_another_metric_is_for_a_person_to_weigh(goal, second, reason):
    definition = experiment(metrics=[{"key": "m"}, {"key": "revenue", "goal": goal}])
    assert decide(definition, rates([20_000] * 2, m=[2000, 2780], revenue=[1000, second])).reason == reason


def test_noise_in_another_metric_does_not_undo_a_clean_proof():
    counts = rates([[10_000] * 2] * 2, m=[[1000, 1390]] * 2, other=[[500, 500], [500, 400]])
    assert decide(experiment(metrics=[{"key": "m"}, {"key": "other"}]), counts).reason == "proven"


def test_a_high_rate_is_judged_by_those_who_do_not_convert():
    assert decide(experiment(), rates([1000] * 2, m=[950, 960])).action == "wait"
    found = decide(experiment(), rates([10**6] * 2, m=[950_000] * 2))
    assert found.summary.endswith("by as much as 0.53% (10% of those who do not convert).")


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_a_clearly_worse_variant_is_named(sides, state):
    definition = experiment(analysis={"sides": sides})
    found = decide(definition, rates([50_000] * 2, m=[2500, 1250]), DAY, state=state)
    assert found.action == "wait"
    assert found.summary.startswith("So far v1 lowers m by 50% against control")


@pytest.mark.parametrize("day", [1, 4, 7])
def test_the_countdown_runs_down_under_steady_traffic(day):
    found = decide(experiment(), rates([[5000] * 2] * day, m=[[250, 400]] * day), day * DAY)
    assert found.seconds_needed == pytest.approx((8 - day) * DAY)


@pytest.mark.parametrize(("now", "action"), [(2 * DAY, "leading"), (LATER, "ship")])
def test_overrunning_a_plan_keeps_what_its_last_look_showed(now, action):
    counts = rates([[34_400] * 2, [200] * 2], m=[[1720, 1870], [10, 11]])
    assert decide(experiment(analysis={"planned_subjects": 60_000}), counts, now).action == action


def test_a_fall_of_everything_is_no_threshold():
    with pytest.raises(msgspec.ValidationError, match="mde` must be below 1"):
        experiment(metrics=[{"key": "m", "goal": "decrease"}], analysis={"mde": 1})
    with pytest.raises(msgspec.ValidationError, match="`margin` of 'g' must be below 1"):
        guarded(goal="increase", margin=1)


def test_an_outlier_is_reported_at_its_size():
    rng, definition = np.random.default_rng(0), experiment(metrics=[{"key": "m", "type": "value"}])
    spent = np.where(rng.random(200_000) < 0.05, rng.lognormal(3.5, 0.8, 200_000), np.nan)
    spent[1] = 50_000
    counts = rows(definition, np.arange(200_000) % 2, m=spent)
    (outlier,) = status(definition, counts, run_state(definition)).health.outliers
    assert (outlier.value, outlier.share) == pytest.approx(
        (50_000, 50_000 / np.nansum(spent[1::2])), rel=0.01
    )


def test_fewer_errors_are_no_trade_off_for_a_lower_error_rate():
    rate = {
        "key": "rate",
        "type": "ratio",
        "numerator": "errors",
        "denominator": "visits",
        "goal": "decrease",
    }
    definition = experiment(
        metrics=[rate, {"key": "errors", "type": "count"}, {"key": "visits", "type": "count"}]
    )
    at = np.arange(20_000)
    errors = np.where(at // 2 % np.where(at % 2, 20, 10) == 0, 1, np.nan)
    assert (
        decide(definition, rows(definition, at % 2, errors=errors, visits=1 + at // 2 % 3)).action == "ship"
    )
