"""No single subject carries a verdict, whatever it does and wherever it is enrolled."""

import itertools

import msgspec
import numpy as np
import pytest

from allocator.counts.moments import Moments, Pair, Sample
from allocator.metrics import kinds
from allocator.model.metric import Metric
from allocator.stats.sequential import Design
from tests.metrics.peeking import WORLDS

RUNS = 60
# The subjects of each [stratum, variant]. The odd subject joins the first stratum.
SPLITS = {
    "small": [[30, 30]],
    "even": [[1000, 1000]],
    "lopsided": [[2000, 20]],
    "alone in its cell": [[300, 0], [300, 300]],
    "one of two in its cell": [[300, 1], [300, 300]],
    "weights swapped": [[500, 5], [5, 500]],
}
SIZES = [0, 1, 30, 2000, 1e5, 1e9]
DESIGNS = [Design(0.05, 0.1), Design(0.05, 0.5), Design(0.05, 0.1, direction=1, progress=0.7)]


def subjects(y, x):
    known = None if x is None else ~np.isnan(x) * 1.0
    pair = None if x is None else Pair(Sample.each(x, known), y * known, 0 * y)
    return Moments(Sample.each(y, np.ones_like(y)), (y != 0) * 1.0, None, pair)


def ordinary(world, split, rng):
    """Cells [stratum, run, variant] in which the variants do the same."""
    n = np.array(split)[:, None].repeat(RUNS, axis=1)
    cell = np.arange(n.size).repeat(n.ravel())
    each = subjects(*WORLDS[world][1](rng, len(cell), np.ones(len(cell))))
    return each.pool(cell, n.size).map(lambda array: array.reshape(n.shape))


def joined_by(cells, variant, y, x):
    where = np.zeros(cells.conversions.shape)
    where[0, :, variant] = 1
    one = subjects(np.array(float(y)), np.array(float(x)) if cells.pair else None).map(lambda a: a * where)
    pair = cells.pair and cells.pair.join(one.pair)
    return Moments(cells.outcome.join(one.outcome), cells.conversions + one.conversions, None, pair)


def deeds(metric, cells):
    """Every outcome that the metric allows, with every covariate or denominator."""
    signed = SIZES + [-size for size in SIZES[2:]]
    outcomes = {"conversion": [0, 1], "count": SIZES}.get(metric.type, signed)
    return itertools.product((0, 1), outcomes, signed if cells.pair else [0])


def contrast(metric, cells):
    return kinds.contrast(metric, cells, np.array([0]), np.array([1]))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("world", WORLDS)
def test_one_subject_neither_proves_an_effect_nor_rules_one_out(world, split):
    metric = msgspec.convert({"key": "m", **WORLDS[world][0]}, Metric)
    cells = ordinary(world, SPLITS[split], np.random.default_rng(1))
    before = contrast(metric, cells)
    # Anyone may tip a result that is nearly there, so only runs with nothing to show are held to this.
    quiet = ~(np.abs(before.difference) > np.sqrt(before.variance) / 2)
    assert quiet.mean() > 0.2
    for design in DESIGNS:
        undecided = [~design.read(before).rules_out(side, 0.3, before.baseline) & quiet for side in (1, -1)]
        for deed in deeds(metric, cells):
            after = contrast(metric, joined_by(cells, *deed))
            reading = design.read(after)
            assert not (reading.significant & quiet).any(), (design, deed)
            for side, open_before in zip((1, -1), undecided, strict=True):
                assert not (reading.rules_out(side, 0.1, after.baseline) & open_before).any(), (design, deed)


@pytest.mark.parametrize("variant", [0, 1])
def test_a_huge_subject_that_its_covariate_explains_does_not_hide_a_lift(variant):
    metric, group = Metric("m", type="value"), np.arange(400_000) % 2
    each = subjects(*WORLDS["cuped"][1](np.random.default_rng(1), len(group), 1 + 0.2 * group))
    cells = each.pool(group, 2)[None, None]
    found = contrast(metric, joined_by(cells, variant, 1e7, 1e7))
    assert not Design(0.05, 0.1).read(found).rules_out(1, 0.1, found.baseline)
