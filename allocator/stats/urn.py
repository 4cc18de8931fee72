"""Sums of random draws from a sample, at a cost that does not grow with the sample."""

from typing import NamedTuple, Self

import numpy as np

from allocator.stats.arrays import Floats, Ints

MOST_BINS = 200


class Urn(NamedTuple):
    """A sample as bins. A draw picks how many values come from each bin, exactly.

    With few distinct values each has a bin. Otherwise bins are narrow both in rank and in value, so that
    outliers stand alone, and the little that varies within them is added as one normal term.
    """

    counts: Ints
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) <= MOST_BINS:
            return cls(counts, distinct, np.zeros(len(counts)))
        by_rank = np.linspace(0, len(distinct), MOST_BINS // 2, endpoint=False).astype(np.intp)
        by_value = np.searchsorted(distinct, np.linspace(distinct[0], distinct[-1], MOST_BINS // 2))
        starts = np.union1d(by_rank, by_value)
        sizes = np.add.reduceat(counts, starts)
        means = np.add.reduceat(counts * distinct, starts) / sizes
        offsets = distinct - np.repeat(means, np.diff(starts, append=len(distinct)))
        return cls(sizes, means, np.add.reduceat(counts * offsets**2, starts) / sizes)

    @classmethod
    def of_rate(cls, conversions: int, subjects: int) -> Self:
        return cls(np.array([subjects - conversions, conversions]), np.array([0.0, 1.0]), np.zeros(2))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def with_replacement(self, size: int, times: int, rng: np.random.Generator) -> Floats:
        taken = rng.multinomial(size, self.counts / self.size, times)
        sums: Floats = taken @ self.means + rng.normal(0, np.sqrt(taken @ self.variances))
        return sums

    def dealt(self, sizes: list[int], times: int, rng: np.random.Generator) -> Floats:
        """Deal all values into groups of these sizes, and give the sums [time, group]."""
        left = np.tile(self.counts[:, None], times)
        sums = []
        for size in sizes[:-1]:
            wanted, later, total = np.full(times, size), left.sum(axis=0), np.zeros(times)
            for in_bin, mean in zip(left, self.means, strict=True):
                later -= in_bin
                taken = rng.hypergeometric(in_bin, later, wanted)
                in_bin -= taken
                wanted -= taken
                total += taken * mean
            sums.append(total)
        sums.append(self.means @ left)
        # Within bins, what one group gains the others lose.
        shares = np.array(sizes) / self.size
        noise = rng.normal(0, np.sqrt(shares * (self.counts @ self.variances)), (times, len(sizes)))
        dealt: Floats = np.column_stack(sums) + noise - shares * noise.sum(axis=1, keepdims=True)
        return dealt

    def signed(self, times: int, rng: np.random.Generator) -> Floats:
        """Sums with each value's sign drawn at random."""
        net = 2 * rng.binomial(self.counts, 0.5, (times, len(self.counts))) - self.counts
        sums: Floats = net @ self.means + rng.normal(0, np.sqrt(self.counts @ self.variances), times)
        return sums
