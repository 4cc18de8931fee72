"""Single subjects whose count or value dwarfs the rest, found from the cells [epoch, variant] alone.

No maximum is stored, as a refund or an erasure could not take it back. But such a subject shows in its
cell's sum of squares, beside what the subjects of the other cells have.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.counts.counts import Counts
from allocator.counts.moments import Moments, Sample, divide
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.stats.arrays import Bools, Floats
from allocator.stats.outsized import MOST_MASKED, OUTSIZED, SWAYING_SHARE

# Outliers that multiply a metric's sum of squares by this much are wild. A judgement: they double its error.
WILD = 4


class Standouts(NamedTuple):
    size: Floats  # of each cell's largest subject, and 0 where none stands out
    usual: Floats  # the mean absolute size of a subject with an event, in the other cells
    usual_square: Floats


def _squares(values: Sample) -> Floats:
    return values.spread + values.total * values.mean


def has_wild_outliers(cells: Moments) -> bool:
    """For a mean or a quantile. Anyone may send their values, so one request could put off every verdict.

    It goes by all variants together, and so favours none.
    """
    if not (tamed := cells.tamed):
        return False
    parts = [(cells.outcome, tamed.outcome)] + (
        [(cells.pair.x, tamed.pair.x)] if cells.pair and tamed.pair else []
    )
    return any(_squares(whole).sum() > WILD * _squares(rest).sum() for whole, rest in parts)


def standouts(metric: Metric, cells: Moments) -> Standouts:
    squares = _squares(cells.outcome)
    # Leave out the largest cells, and then put back those of them in which nobody stands out.
    suspect = np.zeros(squares.shape, dtype=bool)
    suspect.flat[np.argsort(-squares, axis=None)[: min(MOST_MASKED, np.count_nonzero(squares) // 2)]] = True
    return _beside(metric, cells, _beside(metric, cells, suspect).size > 0)


def _beside(metric: Metric, cells: Moments, left_out: Bools) -> Standouts:
    total, squares, active = np.abs(cells.outcome.total), _squares(cells.outcome), cells.conversions

    def elsewhere(values: Floats) -> Floats:
        others: Floats = np.maximum(values[~left_out].sum() - values * ~left_out, 0)
        return others

    usual, usual_square = (divide(elsewhere(values), elsewhere(active)) for values in (total, squares))
    if not metric.kind.adds_values:  # an event adds 1, even when nobody else has had one
        usual, usual_square = np.maximum(usual, 1), np.maximum(usual_square, 1)
    # `excess` is the one value that would explain the cell's extra squares. It is right if taking it out
    # leaves the other subjects their usual total. If not, several values are large, and the extra squares
    # divided by the extra total give about the largest.
    excess = np.sqrt(np.maximum(squares - (active - 1) * usual_square, 0))
    alone = (total - excess) ** 2 <= 2 * usual_square * (active - 1) ** 2
    several = np.minimum(excess, divide(excess**2, np.maximum(total - (active - 1) * usual, excess)))
    stands_out = (usual_square > 0) & (several**2 > OUTSIZED**2 * usual_square)
    stands_out &= excess**2 > squares / 2  # or it may be the noise in a sum of many squares
    return Standouts(np.where(alone, excess, several) * stands_out, usual, usual_square)


def without_outliers(
    experiment: Experiment, counts: Counts, metric: Metric, memory: Floats | None = None
) -> Moments:
    """The metric's cells, with each subject that would sway a variant by itself taken as a usual one.

    They are the very same cells if there is no such subject. `memory` is how much each row counts.
    """
    cells = counts.metrics[metric.key]
    if metric.kind.per_event:  # counted from a log, which shows its outliers exactly
        return cells.tamed or cells
    found = [_tamed(part, counts.metrics[part.key], memory) for part in experiment.parts(metric)]
    if not any(found):
        return cells
    outcome, pair = found[0] or cells.outcome, cells.pair
    if pair:
        # The outlier's other value is not known, so its cell keeps the correlation that it has.
        x = (found[1] if metric.denominator else None) or pair.x
        shrunk = np.sqrt(divide(outcome.spread * x.spread, cells.outcome.spread * pair.x.spread))
        y_total = pair.y_total - (cells.outcome.total - outcome.total) * divide(pair.x.n, outcome.n)
        pair = replace(pair, x=x, y_total=y_total, cross=pair.cross * shrunk)
    return replace(cells, outcome=outcome, pair=pair)


def _tamed(metric: Metric, cells: Moments, memory: Floats | None) -> Sample | None:
    if metric.kind.once:
        return None
    values, (size, usual, usual_square) = cells.outcome, standouts(metric, cells)
    counted = 1 if memory is None else memory[:, None]
    # Against the variant without its standouts, so that a larger one does not excuse a smaller.
    rest = (counted * np.where(size > 0, cells.conversions * usual_square, _squares(values))).sum(axis=0)
    sways = counted * size**2 > SWAYING_SHARE * (rest + counted * size**2)
    if not sways.any():
        return None
    total = np.sign(values.total) * (np.maximum(np.abs(values.total) - size, 0) + usual)
    squares = np.maximum(cells.conversions * usual_square, divide(total**2, cells.conversions))
    spread = np.maximum(squares - divide(total**2, values.n), 0)
    return Sample(values.n, np.where(sways, total, values.total), np.where(sways, spread, values.spread))
