"""What is worked out here to spare the import of `scipy.stats`, against `scipy.stats`."""

from itertools import product

import pytest
from scipy import stats

from allocator.stats import fixed
from allocator.stats.fixed import ALTERNATIVES, Rate

SMALL = [Rate(hits, size) for size in (1, 4, 6) for hits in range(size + 1)]
LARGE = [
    (Rate(200, 23_739), Rate(182, 22_588)),
    (Rate(5000, 100_000), Rate(5200, 100_000)),
    (Rate(5000, 100_000), Rate(8000, 100_000)),
    (Rate(0, 10**7), Rate(90, 10**4)),
    (Rate(285_778, 17_563_343), Rate(278_091, 17_570_046)),
    (Rate(0, 10**6), Rate(10**6, 10**6)),
]


@pytest.mark.parametrize("direction", [-1, 0, 1])
def test_fisher(direction):
    for a, b in [*product(SMALL, SMALL), *LARGE]:
        table = [[hits, size - hits] for hits, size in (b, a)]
        expected = tuple(stats.fisher_exact(table, ALTERNATIVES[direction]))
        assert fixed.fisher(a, b, direction)[:2] == pytest.approx(expected, rel=1e-7, abs=0, nan_ok=True)


def test_fisher_beyond_the_counts_at_which_scipy_overflows():
    a, b = Rate(500_000_000, 10**10), Rate(500_067_082, 10**10)
    assert fixed.fisher(a, b, 0).p_value == pytest.approx(fixed.z_test(a, b, 0).p_value, rel=1e-3)


def test_chi_square():
    for rates in (*LARGE, (*LARGE[0], *LARGE[1])):
        table = [[float(hits), size - hits] for hits, size in rates]
        expected = stats.chi2_contingency(table, correction=False)
        assert fixed.chi_square(list(rates))[:3] == pytest.approx(expected[:3], rel=1e-9, abs=0)


def test_wilson():
    for rate in (*SMALL, *LARGE[0]):
        expected = tuple(stats.binomtest(*rate).proportion_ci(0.9, "wilson"))
        assert tuple(rate.wilson(0.05)) == pytest.approx(expected, abs=0, rel=1e-9)
