"""What subjects do, for the metrics that are not plain conversions. Each draws whole cells."""

from collections.abc import Callable

import numpy as np

from allocator.counts.moments import Moments, Pair, Sample, divide
from allocator.offline.simulation.world import DrawOutcomes
from allocator.stats.arrays import Floats, Ints

Rng = np.random.Generator


def _sample(values: Floats, cell: Ints, n: Ints) -> Sample:
    """Whoever of the n subjects has no value counts as a zero."""
    size, total = n.astype(float), _tally(cell, n, values)
    return Sample(size, total, np.maximum(_tally(cell, n, values**2) - total * divide(total, size), 0))


def _cells(counts: Ints) -> Ints:
    return np.arange(counts.size).repeat(counts.ravel())


def _tally(cell: Ints, like: Ints, values: Floats | None = None) -> Floats:
    return np.bincount(cell, values, like.size).reshape(like.shape).astype(float)


def _pair(x: Floats, y: Floats, cell: Ints, n: Ints) -> Pair:
    sample, y_total = _sample(x, cell, n), _tally(cell, n, y)
    return Pair(sample, y_total, _tally(cell, n, x * y) - sample.mean * y_total)


def revenue(sigma: float, *, logs: bool = False) -> DrawOutcomes:
    """A share of subjects buy, which is what drifts, and each spends a log-normal amount with a mean of 1."""

    def draw(rng: Rng, subjects: Ints, mean: Floats) -> Moments:
        buyers = rng.binomial(subjects, mean)
        cell = _cells(buyers)
        log = rng.normal(-(sigma**2) / 2, sigma, len(cell))
        of_logs = _sample(log, cell, buyers) if logs else None
        return Moments(_sample(np.exp(log), cell, subjects), buyers.astype(float), of_logs)

    return draw


def order_value(rng: Rng, subjects: Ints, mean: Floats) -> Moments:
    """Revenue an order. One subject in twenty orders, some of them often, each at a price of their own."""
    buyers = rng.binomial(subjects, 0.05)
    cell = _cells(buyers)
    orders = rng.geometric(0.5, len(cell)).astype(float)
    spent = orders * mean.ravel()[cell] * rng.lognormal(-0.5, 1, len(cell))
    return Moments(
        _sample(spent, cell, subjects), buyers.astype(float), None, _pair(orders, spent, cell, subjects)
    )


def visits(rng: Rng, subjects: Ints, mean: Floats) -> Moments:
    """Overdispersed counts: a fifth of subjects come, each a geometric number of times."""
    active = rng.binomial(subjects, 0.2)
    cell = _cells(active)
    return Moments(
        _sample(rng.geometric(0.2 / mean.ravel()[cell]).astype(float), cell, subjects), active.astype(float)
    )


def _each_subject(act: Callable[[Rng, Floats], tuple[Floats, Floats | None]]) -> DrawOutcomes:
    """`act` gives each subject's outcome and covariate, which is NaN where it is missing."""

    def draw(rng: Rng, subjects: Ints, mean: Floats) -> Moments:
        cell = _cells(subjects)
        y, x = act(rng, mean.ravel()[cell])
        pair = None
        if x is not None:
            known = ~np.isnan(x)
            pair = _pair(x[known], y[known], cell[known], _tally(cell[known], subjects).astype(np.intp))
        return Moments(_sample(y, cell, subjects), _tally(cell[y != 0], subjects), None, pair)

    return draw


@_each_subject
def around_zero(rng: Rng, mean: Floats) -> tuple[Floats, None]:
    return rng.normal(mean - 1), None


def correlated(correlation: float, *, passed: bool = True) -> DrawOutcomes:
    """Normal with an sd of 1, and a covariate that the backend may or may not pass."""

    def act(rng: Rng, mean: Floats) -> tuple[Floats, Floats | None]:
        before, noise = rng.standard_normal((2, len(mean)))
        return mean + correlation * before + np.sqrt(1 - correlation**2) * noise, before if passed else None

    return _each_subject(act)


@_each_subject
def partly_known(rng: Rng, mean: Floats) -> tuple[Floats, Floats]:
    """Skewed spending. The covariate is missing for the 40% who are new, and they spend less."""
    before, returning = rng.lognormal(-0.5, 1, len(mean)), rng.random(len(mean)) < 0.6
    spent = mean * (before + returning) / 1.6 * rng.exponential(1, len(mean))
    return spent, np.where(returning, before, np.nan)


@_each_subject
def converts_again(rng: Rng, mean: Floats) -> tuple[Floats, Floats]:
    """The tenth of subjects who converted before are eight times as likely to as the average one."""
    before = rng.random(len(mean)) < 0.1
    return (rng.random(len(mean)) < mean * np.where(before, 8, 2 / 9)).astype(float), before.astype(float)
