"""Results are the same in small steps as in one, and their memory follows the cells that have subjects."""

import tracemalloc

import msgspec
import numpy as np
import pytest

from allocator.counts.counts import Epochs
from allocator.counts.tally import SubjectRows, tally
from allocator.metrics import kinds
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.policies import epochs as schedule
from allocator.policies.weights import next_weights
from allocator.present.status import status
from allocator.results import evidence, segments
from tests.support.builders import DAY, experiment, rates, run_state

KINDS = [
    {"key": "buy"},
    {"key": "orders", "type": "count"},
    {"key": "revenue", "type": "value", "model": "lognormal"},
    {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"},
]


def bandit(variants, metrics, attributes, values, epochs, size):
    """One that goes by its first attribute and never settles: a definition, and the arguments of `tally`."""
    rng, keys = np.random.default_rng(1), [f"a{at}" for at in range(attributes)]
    definition = experiment(variants, metrics, segments=keys, policy={"type": "thompson", "by": "a0"})
    axis = [EVERYONE, *(SegmentValue(key, f"{at:02}") for key in keys for at in range(values))]
    number = np.arange(epochs).repeat(values)
    weights = rng.dirichlet(np.full(variants, 5), len(number))
    table = Epochs(
        number, np.tile(np.arange(1, values + 1), epochs), weights, number * DAY, (number + 1) * DAY
    )
    row = rng.integers(len(number), size=size)
    variant = (rng.random((size, 1)) > weights[row, :-1].cumsum(axis=1)).sum(axis=1)
    places = [
        table.group[row],
        *(1 + at * values + rng.integers(values, size=size) for at in range(1, attributes)),
    ]
    totals = {
        one["key"]: np.where(rng.random(size) < 0.4, 1 + rng.poisson(3, size), np.nan) for one in metrics
    }
    covariates = {metrics[0]["key"]: np.where(rng.random(size) < 0.8, rng.normal(size=size), np.nan)}
    return definition, table, SubjectRows(row, variant, totals, covariates, places), axis


def leaves(value):
    value = msgspec.to_builtins(value)
    if isinstance(value, dict | list | tuple):
        return [
            leaf for one in (value.values() if isinstance(value, dict) else value) for leaf in leaves(one)
        ]
    return [value]


def test_a_segment_has_the_estimates_of_its_own_subjects_in_the_same_strata():
    definition, table, subjects, axis = bandit(3, KINDS, 2, 3, epochs=40, size=900)
    found = status(definition, tally(definition, table, subjects, axis), run_state(definition)).segments
    assert len(found) == 6
    for at, segment in enumerate(found, 1):
        own = subjects.segments[at > 3] == at
        columns = (
            {key: values[own] for key, values in one.items()}
            for one in (subjects.totals, subjects.covariates)
        )
        counts = tally(definition, table, SubjectRows(subjects.row[own], subjects.variant[own], *columns))
        alone = status(definition, counts, run_state(definition))
        assert segment.variants == alone.variants
        assert segment.sample_ratio.p_value == pytest.approx(min(1, 6 * alone.health.sample_ratio.p_value))
        for ours, theirs in zip(segment.metrics, alone.metrics, strict=True):
            assert [one.sd for one in ours.variants] == pytest.approx([one.sd for one in theirs.variants])
            differences = [one.difference for one in theirs.comparisons]
            assert None not in differences
            assert [one.difference for one in ours.comparisons] == pytest.approx(differences)


def test_small_steps_give_the_same_status(monkeypatch):
    definition, *given = bandit(4, KINDS, 2, 3, epochs=10, size=3000)
    look = definition, tally(definition, *given), run_state(definition, now=12 * DAY)
    at_once = status(*look, compare_all=True)
    monkeypatch.setattr(kinds, "MOST_CELLS", 1)
    monkeypatch.setattr(segments, "MOST_CELLS", 1)
    monkeypatch.setattr(evidence, "MOST_POOLED", 1)
    assert leaves(status(*look, compare_all=True)) == pytest.approx(leaves(at_once))


def peak_megabytes(definition, *given, compare_all=False):
    tracemalloc.start()
    try:
        status(definition, tally(definition, *given), run_state(definition), compare_all=compare_all)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_few_subjects_at_the_limits_take_little_memory():
    metrics = [{"key": f"m{at}", "type": "value"} for at in range(20)]
    assert peak_megabytes(*bandit(100, metrics, 5, 21, epochs=7, size=700)) < 60


def test_all_pairs_of_an_old_bandit_take_little_memory():
    assert peak_megabytes(*bandit(30, KINDS[1:2], 1, 21, epochs=150, size=10_000), compare_all=True) < 60


def test_a_bandit_whose_epochs_were_stretched_keeps_what_it_learned_and_says_so(monkeypatch):
    definition = experiment(policy={"type": "thompson", "half_life": "PT10M"})
    counts = rates([[1000, 1000]] * 3, m=[[100, 200]] * 3)  # a day each, which is 144 half-lives
    now = run_state(definition, 3 * DAY)
    assert not status(definition, counts, now).health.warnings
    monkeypatch.setattr(schedule, "ROOM", -8 * schedule.DOUBLING)
    assert next_weights(definition, counts, 3 * DAY)[EVERYONE][1] > 0.95
    (warning,) = status(definition, counts, now).health.warnings
    assert "adapts 256 times more slowly" in warning
