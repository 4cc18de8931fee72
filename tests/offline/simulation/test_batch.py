import numpy as np
import pytest

from allocator.offline.simulation.batch import Batch
from allocator.offline.simulation.world import World
from loadtest.proof.study import experiment

RATES = np.array([0.04, 0.045, 0.05, 0.06])


def finished(tested, world, runs):
    batch = Batch(tested, world, runs, np.random.default_rng(1))
    list(batch.advance())
    return batch


def test_an_equal_split_loses_what_arithmetic_says():
    batch = finished(experiment([1] * 4), World(RATES), 50)
    assert batch.lost.mean() == pytest.approx(140_000 * (0.06 - RATES.mean()), abs=2)
    assert (batch.cells.outcome.n.sum(axis=(0, 2, 3)) == 140_000).all()


def test_epochs_grow_by_a_tenth_and_last_a_day_at_most():
    sizes = finished(experiment([1, 1]), World(RATES[:2]), 1).counts(0).subjects.sum(axis=1)
    assert sizes[:-1] == pytest.approx(np.clip(0.1 * (sizes.cumsum() - sizes), 100, 10_000)[:-1], abs=1)


@pytest.mark.parametrize(("shape", "at_a_quarter"), [("linear", 0.125), ("step", 0.1)])
def test_drift_moves_the_rate(shape, at_a_quarter):
    world = World(np.array([0.1, 0.1]), drift=1, drift_shape=shape)
    assert world.means_at(3.5 * 86_400) == pytest.approx(at_a_quarter)
    assert finished(experiment([1, 1]), world, 20).cells.conversions.sum() / 20 == pytest.approx(
        21_000, rel=0.02
    )


def test_late_conversions_are_counted_only_when_they_come():
    batch = finished(experiment([1, 1]), World(np.array([0.1, 0.1]), days=4, delayed=0.7), 100)
    # Steady arrivals over T days with an exponential wait of mean d: (d / T)(1 − exp(−T / d)) still wait.
    waiting = 0.7 * 0.5 * (1 - np.exp(-2))
    assert batch.cells.conversions.sum() / 100 == pytest.approx(4000 * (1 - waiting), rel=0.01)
    batch.settle()
    assert batch.cells.conversions.sum() / 100 == pytest.approx(4000, rel=0.01)


def test_each_segment_is_served_its_own_weights():
    tested = experiment([1, 1], {"type": "thompson", "by": "segment"}, segments=2)
    batch = finished(tested, World(np.array([[0.1, 0.3], [0.3, 0.1]]), days=1, mix=(0.7, 0.3)), 2)
    everyone, first, second = batch.cells.outcome.n[:, 1].sum(axis=0)
    assert (everyone == first + second).all()
    assert first[1] > 6000
    assert second[0] > 2400
