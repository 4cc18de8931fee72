"""Single subjects whose count or value dwarfs the rest, found from the cells [epoch, variant] alone.

No maximum is stored, as a refund or an erasure could not take it back. But such a subject shows in its
cell's sum of squares, beside what the subjects of all the other cells have.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.model.counts import Counts
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.moments import Floats, Moments, Sample, divide

OUTSIZED = 5  # times the root mean square of the other subjects with an event
FEWEST_TO_COMPARE = 10
# With this share of its variant's sum of squares, a subject moves the mean by half a standard error.
SWAYING_SHARE = 0.25


class Standouts(NamedTuple):
    size: Floats  # of each cell's largest subject, and 0 where none stands out
    usual: Floats  # the mean absolute size of a subject with an event, in the other cells
    usual_square: Floats


def _squares(values: Sample) -> Floats:
    return values.spread + values.total * values.mean


def _elsewhere(values: Floats) -> Floats:
    """The sum of all other cells. Subtracting a huge cell from the total would leave only rounding error."""
    largest = values == values.max()
    beside_largest = values[~largest].sum() + (largest.sum() - 1) * values
    others: Floats = np.where(largest, beside_largest, values.sum() - values)
    return others


def standouts(cells: Moments) -> Standouts:
    total, squares, active = np.abs(cells.outcome.total), _squares(cells.outcome), cells.conversions
    others = _elsewhere(active)
    usual, usual_square = divide(_elsewhere(total), others), divide(_elsewhere(squares), others)
    # What the cell has beyond its usual subjects is one large value if that leaves the rest their usual
    # size. Otherwise there are several, and the ratio of the two excesses is about the largest.
    excess = np.sqrt(np.maximum(squares - (active - 1) * usual_square, 0))
    alone = (total - excess) ** 2 <= 2 * usual_square * (active - 1) ** 2
    several = np.minimum(excess, divide(excess**2, np.maximum(total - (active - 1) * usual, excess)))
    stands_out = (others >= FEWEST_TO_COMPARE) & (several**2 > OUTSIZED**2 * usual_square)
    stands_out &= excess**2 > 0.75 * squares  # or it may be the noise in a sum of many squares
    return Standouts(np.where(alone, excess, several) * stands_out, usual, usual_square)


def without_outliers(experiment: Experiment, counts: Counts, metric: Metric) -> Moments:
    """The metric's cells, with each subject that would sway a variant by itself taken as a usual one."""
    cells = counts.metrics[metric.key]
    if metric.type == "conversion":
        return cells
    outcome, *denominator = (_tamed(counts.metrics[part.key]) for part in experiment.parts(metric))
    if cells.pair is None or not denominator:
        return replace(cells, outcome=outcome)
    # The outlier's other value is not known, so the cell keeps its correlation.
    shrunk = np.sqrt(
        divide(outcome.spread * denominator[0].spread, cells.outcome.spread * cells.pair.x.spread)
    )
    pair = replace(cells.pair, x=denominator[0], y_total=outcome.total, cross=cells.pair.cross * shrunk)
    return replace(cells, outcome=outcome, pair=pair)


def _tamed(cells: Moments) -> Sample:
    values, (size, usual, usual_square) = cells.outcome, standouts(cells)
    sways = size**2 > SWAYING_SHARE * _squares(values).sum(axis=0)
    total = np.sign(values.total) * (np.maximum(np.abs(values.total) - size, 0) + usual)
    squares = np.maximum(cells.conversions * usual_square, divide(total**2, cells.conversions))
    spread = np.maximum(squares - divide(total**2, values.n), 0)
    return Sample(values.n, np.where(sways, total, values.total), np.where(sways, spread, values.spread))
