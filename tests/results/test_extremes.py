"""Whatever the counts are, every number is finite or None, and numpy has nothing to warn of."""

import itertools
import json
import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.counts.tally import SubjectRows, tally
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.model.status import Status
from allocator.policies.weights import next_weights
from allocator.present.status import status
from tests.support.builders import DAY, LATER, epochs, experiment, rates, rows, run_state

# On Python 3.14, Hypothesis warns about its own generator.
pytestmark = pytest.mark.filterwarnings("error", "ignore:It looks like `register_random`")

SEGMENTS = [EVERYONE, SegmentValue("device", None), SegmentValue("device", "phone")]
VALUES = [math.nan, 0, 1, 49.9, -3, 1e-300, 1e-9, 1e12, 1e12 - 1, -1e12]
PRIORS = [
    None,
    {"from": "control"},
    {"mean": 0.5, "variance": 0.2},
    {"mean": 1e-9, "variance": 1e-300},
    {"mean": 1e12, "variance": 1e12},
    {"alpha": 1e-300, "beta": 1e12},
    {"alpha": 1e12, "beta": 1e-300},
]
METRICS = [
    {"key": "rate"},
    {"key": "count", "type": "count"},
    {"key": "value", "type": "value"},
    {"key": "revenue", "type": "value", "model": "lognormal"},
    {"key": "ratio", "type": "ratio", "numerator": "value", "denominator": "count"},
    {"key": "signed", "type": "ratio", "numerator": "count", "denominator": "value"},
]


def check(definition, counts, now=LATER):
    found = status(definition, counts, run_state(definition, now), compare_all=True)
    json.dumps(msgspec.to_builtins(found), allow_nan=False)
    assert msgspec.json.decode(msgspec.json.encode(found), type=Status) == found
    assert "nan" not in found.decision.summary
    for metric in found.metrics:
        chances = [one.probability_best for one in metric.variants if one.probability_best is not None]
        assert not chances or sum(chances) == pytest.approx(1)
        for one in metric.comparisons:
            assert 0 <= one.sequential.p_value <= 1
            low, high = one.bayesian.lift_interval or (0, 0)
            assert low <= high
    for weights in next_weights(definition, counts, now).values():
        assert sum(weights) == pytest.approx(1)
        assert min(weights) >= 0
    assert not {"nan", "nan%", "inf", "inf%"} & set(found.decision.summary.split())
    return found


def allowed(metric, prior):
    if prior and "alpha" in prior:
        return metric.get("type") in (None, "count")
    return "type" in metric or not prior or prior.get("mean", 0) < 1


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(0, 2**32))
def test_any_subjects(seed):
    rng = np.random.default_rng(seed)
    prior, goal = rng.choice(PRIORS), str(rng.choice(["increase", "decrease"]))
    metrics = [{**one, "goal": goal, "prior": prior if allowed(one, prior) else None} for one in METRICS]
    metrics = list(rng.permutation(metrics))
    metrics[-1] |= {"guardrail": True, "margin": 0.1}
    policy = {"type": str(rng.choice(["adaptive", "thompson", "top_two", "epsilon_greedy"])), "by": "device"}
    policy["half_life"] = rng.choice([None, "PT1S", "P1D", "P100D"])
    definition = experiment(3, metrics, policy=policy, segments=["device"], analysis={"sides": 1 + seed % 2})

    size = rng.choice([0, 1, 2, 5, 30, 300])
    values = rng.choice(rng.choice(VALUES, rng.integers(1, 4)), size)
    events = np.where(np.isnan(values), np.nan, rng.integers(1, rng.choice([2, 4, 10**6]), size))
    totals = {"rate": events, "count": events, "value": values, "revenue": values}
    covariate = rng.choice([values, rng.choice(VALUES, size)])
    covariates = dict.fromkeys(totals, covariate) if rng.random() < 0.4 else {}
    row, variant = rng.integers(0, 4, size), rng.integers(0, rng.choice([1, 2, 3, 3, 3]), size)
    table = epochs([[1, 1, 1]] * 2 + [[1, 1.1, 1]] * 2, group=[1, 2, 1, 2])
    counts = tally(definition, table, SubjectRows(row, variant, totals, covariates, [1 + row % 2]), SEGMENTS)
    check(definition, counts, now=rng.choice([4 * DAY, LATER]).item())


CELLS = [(0, 0), (1, 0), (1, 1), (1e9, 0), (1e9, 1), (1e9, 5e7), (1e9, 1e9)]


@pytest.mark.parametrize(("a", "b"), list(itertools.combinations_with_replacement(CELLS, 2)))
def test_any_rates(a, b):
    definition = experiment(policy={"type": "top_two", "floor": 0})
    found = check(definition, rates([a[0], b[0]], m=[a[1], b[1]])).metrics[0]
    assert found.comparisons[0].bayesian.probability_better == pytest.approx(
        found.variants[1].probability_best, abs=1e-4
    )
    if a == b:
        assert found.comparisons[0].sequential.p_value == 1


@pytest.mark.parametrize("model", ["normal", "lognormal"])
@pytest.mark.parametrize("value", [0.1, 49.9, -7.3, 1e12 / 3])
def test_rounding_of_a_constant_value_is_no_effect(value, model):
    definition = experiment(metrics=[{"key": "m", "type": "value", "model": model}])
    variant = np.arange(100_001) % 2 * (np.arange(100_001) > 200)
    found = check(definition, rows(definition, variant, m=np.full(len(variant), value)))
    assert not found.metrics[0].comparisons[0].sequential.significant
    no_amounts = model == "lognormal" and value < 0
    assert found.metrics[0].variants[0].probability_best == (
        None if no_amounts else pytest.approx(0.5, abs=0.1)
    )


def test_a_large_mean_keeps_a_small_spread():
    definition, variant = experiment(metrics=[{"key": "m", "type": "value"}]), np.arange(2000) % 2
    noise = np.random.default_rng(1).normal(size=2000) + variant
    found = check(definition, rows(definition, variant, m=9.99e11 + noise)).metrics[0]
    assert found.variants[0].sd == pytest.approx(noise[::2].std(ddof=1), rel=1e-3)
    assert found.comparisons[0].sequential.significant
