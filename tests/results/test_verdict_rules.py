"""Retired variants, guardrails, high rates, and the sentences that go with a verdict."""

import msgspec
import numpy as np
import pytest

from allocator.model.standing import Verdict
from allocator.results.status import status
from tests.results.builders import DAY, LATER, experiment, rates, rows, standing

GUARDRAIL = {"key": "g", "guardrail": True, "goal": "decrease"}
RETIRED = [{"key": "control"}, {"key": "v1"}, {"key": "v2", "weight": 0}]
THEN_RETIRED = [[2000] * 3, [10**6, 10**6, 0]]


def decide(definition, counts, now=LATER, **fields):
    return status(definition, counts, standing(definition, now, **fields)).decision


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


def test_retiring_a_harmful_variant_ends_the_alarm_if_another_is_left():
    counts = rates(THEN_RETIRED, m=[[100] * 3, [50_000, 60_000, 0]], g=[[20, 20, 200], [10_000, 10_000, 0]])
    assert decide(guarded(3), counts).action == "investigate"
    assert decide(guarded(RETIRED), counts).variant == "v1"
    assert decide(guarded(RETIRED[::2]), rates([2000] * 2, m=[100] * 2, g=[20, 200])).action == "investigate"


@pytest.mark.parametrize(("second", "expected"), [(60_000, ("ship", "v2")), (53_000, ("leading", "v1"))])
def test_an_open_margin_gives_way_to_a_winner_that_may_be_as_good(second, expected):
    counts = rates([10**6] * 3, m=[50_000, 60_500, second], g=[50_000, 50_700, 49_000])
    found = decide(guarded(3, margin=0.02), counts)
    assert (found.action, found.variant) == expected


def test_a_margin_without_events_says_why_it_is_not_met():
    found = decide(guarded(margin=0.1), rates([10**6] * 2, m=[50_000, 60_000], g=[0, 0]))
    assert found.action == "leading"
    assert "cannot be judged while control has no such event" in found.summary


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


@pytest.mark.parametrize(
    ("recorded", "converted", "words"),
    [
        (("ship", "v1"), 1250, "but by now it lowers m by 50%"),
        (("ship", "v1"), 3250, "but harm of 1% to g is not ruled out yet"),
        (("keep_control", "control"), 3250, "but by now v1 raises m by 30%"),
        (("keep_control", "control"), 2650, "the data since then are less clear"),
    ],
)
def test_a_recorded_verdict_owns_up_to_later_data(recorded, converted, words):
    counts = rates([50_000] * 2, m=[2500, converted], g=[500, 500])
    found = decide(guarded(margin=0.01), counts, verdict=Verdict(*recorded, DAY))
    assert found.action == recorded[0]
    assert words in found.summary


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
    (outlier,) = status(definition, counts, standing(definition)).health.outliers
    assert (outlier.value, outlier.share) == pytest.approx(
        (50_000, 50_000 / np.nansum(spent[1::2])), rel=0.01
    )
