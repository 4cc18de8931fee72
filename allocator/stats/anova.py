"""Analysis of variance from each cell's size, mean and sum of squares, so that a table of totals will do."""

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats, rounding_error
from allocator.stats.fixed import UNDEFINED, Result


def one_way(n: Floats, mean: Floats, spread: Floats) -> Result:
    """Cells are variants. Assumes equal variances."""
    return two_way(n[:, None], mean[:, None], spread[:, None])[0]


def two_way(n: Floats, mean: Floats, spread: Floats) -> tuple[Result, Result, Result]:
    """The rows' effect, the columns' and their interaction, by type II sums of squares.

    Each main effect is what it adds to the other, so cells may be unequal or empty.
    """
    filled = n > 0
    row, column = np.nonzero(filled)
    root = np.sqrt(n[filled])
    centred = (mean[filled] - np.average(mean, weights=n)) * root
    rows, columns = np.eye(n.shape[0])[row], np.eye(n.shape[1])[column]

    def fit(design: Floats) -> tuple[float, int]:
        weighted = design * root[:, None]
        effects, _, rank, _ = np.linalg.lstsq(weighted, centred, rcond=1e-10)
        return float(((centred - weighted @ effects) ** 2).sum()), int(rank)

    within, within_df = float(spread.sum()), float(n.sum() - len(row))
    varies = within > (n * rounding_error(mean, n) ** 2).sum()

    def test(without: tuple[float, int], full: tuple[float, int]) -> Result:
        df = full[1] - without[1]
        if not (df and within_df and varies):
            return UNDEFINED
        statistic = max(without[0] - full[0], 0) / df / (within / within_df)
        return Result(statistic, float(special.fdtrc(df, within_df, statistic)), (df, within_df))

    both = fit(np.hstack([rows, columns]))
    return test(fit(columns), both), test(fit(rows), both), test(both, (0.0, len(row)))
