"""Permutation tests and the bootstrap, at a cost that does not grow with the sample."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from allocator.stats.arrays import Floats, Ints
from allocator.stats.fixed import ALTERNATIVES, UNDEFINED, Rate, Result, exact_permutation

# These three are judgements of cost: below each, the exact way is still quick. tests/stats/test_resampling.py
# holds the approximate ways to scipy's, which shuffles every row.
MOST_BINS = 200
MOST_SHUFFLED = 400  # subjects; a larger sample is drawn from an `Urn`
MOST_ENUMERATED = 50_000  # arrangements
LARGEST_URN = 10**9 - 1  # numpy's limit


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


@dataclass(frozen=True)
class Resampler:
    """Each test starts from the seed, so that none depends on what else was asked for.

    Two groups are compared by the difference of their means (its size, for two sides), and more by the sum of
    squares between them. An arrangement that ties with the observed one counts against significance.
    """

    times: int
    seed: int
    replacement: bool = False

    def rng(self, stream: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    def bootstrap(self, urn: Urn, stream: int) -> Floats:
        """Means of resamples. Samples that will be compared need streams of their own."""
        return urn.with_replacement(urn.size, self.times, self.rng(stream + 1)) / urn.size

    def of_rates(self, rates: list[Rate], direction: int) -> Result:
        hits, sizes = [rate.conversions for rate in rates], [rate.subjects for rate in rates]
        if len(rates) == 2 and not self.replacement:
            return exact_permutation(rates[0], rates[1], direction)
        if sum(sizes) > LARGEST_URN:
            return UNDEFINED
        return self._drawn(Urn.of_rate(sum(hits), sum(sizes)), np.array(hits, np.float64), sizes, direction)

    def of_values(self, groups: list[Floats], direction: int) -> Result:
        groups = [group - groups[0][0] for group in groups]  # or a large offset would hide the ties
        sizes, sums = [len(group) for group in groups], np.array([group.sum() for group in groups])
        if self.replacement or sum(sizes) > MOST_SHUFFLED or min(sizes) < 2:
            return self._drawn(Urn.of(np.concatenate(groups)), sums, sizes, direction)

        arrangements = math.factorial(sum(sizes)) // math.prod(map(math.factorial, sizes))
        exhaustive = arrangements <= MOST_ENUMERATED

        def statistic(*samples: Floats, axis: int) -> Floats:
            return _statistic(np.stack([one.sum(axis) for one in samples], axis=-1), sizes)

        null = scipy.stats.permutation_test(
            groups,
            statistic,
            vectorized=True,
            n_resamples=arrangements if exhaustive else self.times,
            batch=5000,
            rng=self.rng(),
        ).null_distribution
        method = "exhaustive" if exhaustive else "random"
        return _ranked(float(_statistic(sums, sizes)), null, direction * (len(sizes) == 2), method)

    def of_pairs(self, differences: Floats, direction: int) -> Result:
        """Swap each pair or not. With differences of one size only, that is McNemar's exact test."""
        changed, n = differences[differences != 0], len(differences)
        observed = float(differences.mean())
        if self.replacement:
            null = self.bootstrap(Urn.of(differences - observed), 0)
            return _ranked(observed, null, direction, "with_replacement")
        if not len(changed):
            return Result(0.0, 1.0, method="exact")
        if not np.ptp(np.abs(changed)):
            found = scipy.stats.binomtest(
                int((changed > 0).sum()), len(changed), 0.5, ALTERNATIVES[direction]
            )
            return Result(observed, float(found.pvalue), method="exact")
        if len(changed) <= math.log2(MOST_ENUMERATED):
            signs = 1 - 2 * (np.arange(2 ** len(changed))[:, None] >> np.arange(len(changed)) & 1)
            return _ranked(observed, signs @ changed / n, direction, "exhaustive")
        return _ranked(observed, Urn.of(changed).signed(self.times, self.rng()) / n, direction, "random")

    def _drawn(self, urn: Urn, sums: Floats, sizes: list[int], direction: int) -> Result:
        rng = self.rng()
        if self.replacement:
            drawn = np.column_stack([urn.with_replacement(size, self.times, rng) for size in sizes])
        else:
            drawn = urn.dealt(sizes, self.times, rng)
        method = "with_replacement" if self.replacement else "random"
        observed = float(_statistic(sums, sizes))
        return _ranked(observed, _statistic(drawn, sizes), direction * (len(sizes) == 2), method)


def _statistic(sums: Floats, sizes: list[int]) -> Floats:
    means = sums / sizes
    if len(sizes) == 2:
        return means[..., 1] - means[..., 0]
    between: Floats = (means - sums.sum(axis=-1, keepdims=True) / sum(sizes)) ** 2 @ np.array(sizes)
    return between


def _ranked(observed: float, null: Floats, direction: int, method: str) -> Result:
    slack = 1e-9 * np.abs(null).max()
    beyond = direction * (null - observed) if direction else np.abs(null) - abs(observed)
    itself = method != "exhaustive"  # a random test counts the observed arrangement too
    return Result(observed, float(((beyond >= -slack).sum() + itself) / (len(null) + itself)), method=method)
