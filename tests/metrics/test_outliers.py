"""One subject must neither steer a bandit nor go unreported."""

import numpy as np
import pandas as pd
import pytest

import allocator
from allocator.counts.tally import SubjectRows, tally
from allocator.model.segments import EVERYONE
from allocator.policies.weights import next_weights
from allocator.present.status import status
from tests.support.builders import epochs, experiment, run_state

COUNT, VALUE = {"key": "orders", "type": "count"}, {"key": "revenue", "type": "value"}
RATIO = {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"}


def shop(definition, **planted):
    """The control sells three times as often, and for more. `planted` gives a subject's metric and value."""
    rng, at = np.random.default_rng(0), np.arange(4000)
    orders = np.where(rng.random(4000) < np.where(at % 2, 0.04, 0.12), 1.0, np.nan)
    totals = {"orders": orders, "revenue": orders * rng.lognormal(np.where(at % 2, 3, 3.6), 0.4)}
    for key, (subject, value) in planted.items():
        totals[key][subject] = value
    return tally(definition, epochs([[1, 1]] * 8), SubjectRows(at // 500, at % 2, totals))


@pytest.mark.parametrize("size", [2e3, 1e6, 1e12])
@pytest.mark.parametrize(
    ("metrics", "key", "subject"),
    [
        ([COUNT, VALUE], "orders", 1),
        ([VALUE, COUNT], "revenue", 1),
        ([RATIO, VALUE, COUNT], "revenue", 1),
        ([RATIO, VALUE, COUNT], "orders", 0),
    ],
)
def test_one_subject_does_not_turn_a_bandit(metrics, key, subject, size):
    definition = experiment(metrics=metrics, policy={"type": "thompson"})
    assert next_weights(definition, shop(definition, **{key: (subject, size)}), 0)[EVERYONE][0] > 0.95


def test_the_largest_of_several_outliers_is_found_from_sums_and_exactly_from_rows():
    values = np.random.default_rng(0).normal(10, 1, 1000)
    values[1:10:2] = 1000, 1200, 1500, 2000, 3000
    variant, definition = np.arange(1000) % 2, experiment(metrics=[VALUE])
    counts = tally(definition, epochs([1, 1]), SubjectRows(0 * variant, variant, {"revenue": values}))
    [estimated] = status(definition, counts, run_state(definition)).health.outliers
    assert 2000 < estimated.value <= 3000
    table = pd.DataFrame({"group": variant, "revenue": values})
    [exact] = allocator.analyze(
        table, variant="group", control=0, metric="revenue", resamples=99
    ).health.outliers
    assert (exact.value, exact.share) == pytest.approx((3000, 3000 / values[1::2].sum()))


def counts_of(definition, rates, subjects, planted, epoch_size=200):
    """Each metric's events are spread evenly, at a rate for each variant, and are worth 1."""
    at, variants = np.arange(subjects), len(definition.variants)
    totals = {}
    for key, by_variant in rates.items():
        rate, turn = np.array(by_variant)[at % variants], at // variants
        totals[key] = np.where(np.floor((turn + 1) * rate) > np.floor(turn * rate), 1.0, np.nan)
    for key, subject, value in planted:
        totals[key][subject] = value
    table = epochs([[1] * variants] * (subjects // epoch_size))
    return tally(definition, table, SubjectRows(at // epoch_size, at % variants, totals))


@pytest.mark.parametrize(
    ("policy", "subjects", "planted"),
    [
        ({"type": "thompson"}, 200, [(1, 2000)]),
        ({"type": "epsilon_greedy"}, 200, [(1, 2000)]),
        ({"type": "thompson"}, 2000, [(1, 2000), (1001, 2000)]),
        ({"type": "thompson", "half_life": "P1D"}, 12_000, [(11_999, 39)]),
    ],
)
def test_a_young_or_forgetful_bandit_is_not_turned_either(policy, subjects, planted):
    definition = experiment(metrics=[COUNT], policy=policy)
    counts = counts_of(definition, {"orders": [0.1, 0.01]}, subjects, [("orders", *one) for one in planted])
    assert next_weights(definition, counts, counts.epochs.last_enrolment[-1])[EVERYONE][0] > 0.9


@pytest.mark.parametrize(
    ("second", "rates", "subject", "reason"),
    [
        (COUNT | {"guardrail": True, "goal": "decrease"}, [0.02, 0.12], 0, "guardrail_harm"),
        (VALUE, [0.2, 0.1], 1, "trade_off"),
    ],
)
def test_one_subject_cannot_hide_harm(second, rates, subject, reason):
    definition = experiment(metrics=[{"key": "buy"}, second])
    counts = counts_of(
        definition, {"buy": [0.1, 0.2], second["key"]: rates}, 4000, [(second["key"], subject, 200)]
    )
    assert status(definition, counts, run_state(definition)).decision.reason == reason


def test_one_subject_cannot_hide_that_another_variant_is_the_best():
    definition = experiment(3, [COUNT])
    counts = counts_of(definition, {"orders": [0.1, 0.16, 0.3]}, 9000, [("orders", 2, 2000)], 300)
    found = status(definition, counts, run_state(definition)).decision
    assert (found.action, found.reason) == ("investigate", "outlier")
