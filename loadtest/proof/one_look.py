"""How often the intervals for one look hold the truth: credible ones, and those of `analyze`."""

from typing import NamedTuple

import numpy as np
import pandas as pd  # type: ignore[import-untyped]

from allocator.offline.analysis import analyze
from allocator.stats.arrays import Bools, Floats
from loadtest.proof.study import ALPHA, Settings, exceeds, share
from loadtest.report import table

BUYERS, LIFT = 0.05, 1.0
INTERVALS = (
    "Credible: mean",
    "Credible: lift",
    "Mean",
    "Difference",
    "Lift",
    "Bootstrap: mean",
    "Bootstrap: difference",
)


class Shop(NamedTuple):
    """Each order is for a log-normal amount with a mean of 1, which the variant doubles."""

    sigma: float
    subjects: tuple[int, int]
    per_order: bool = False

    def file(self, rng: np.random.Generator) -> pd.DataFrame:
        variant = np.repeat([0, 1], self.subjects)
        orders: Floats = (rng.random(len(variant)) < BUYERS) * 1.0
        if self.per_order:
            orders *= rng.geometric(0.5, len(variant))
        amount = rng.lognormal(-(self.sigma**2) / 2, self.sigma, len(variant)) * (1 + LIFT * variant)
        return pd.DataFrame({"variant": variant, "spent": orders * amount, "orders": orders})


SHOPS = {
    "revenue, 2,000 each": Shop(1.2, (2000, 2000)),
    "revenue, 20,000 each": Shop(1.2, (20_000, 20_000)),
    "very skewed revenue, 400 each": Shop(2, (400, 400)),
    "very skewed revenue, 2,000 each": Shop(2, (2000, 2000)),
    "very skewed revenue, 18,000 and 2,000": Shop(2, (18_000, 2000)),
    "ratio, 2,000 each": Shop(1, (2000, 2000), per_order=True),
}


def missed(shop: Shop, runs: int, rng: np.random.Generator) -> Bools:
    """[interval, run]. One that is left out misses nothing."""
    metric, control = ("spent/orders:ratio", 1) if shop.per_order else ("spent:value", BUYERS)
    mean, difference = control * (1 + LIFT), control * LIFT
    found = []
    for run in range(runs):
        result = analyze(
            shop.file(rng), variant="variant", control=0, metric=metric, resamples=999, seed=run
        ).metrics[0]
        variant, comparison = result.variants[1], result.comparisons[0]
        assert comparison.lead
        shown = [
            (variant.posterior.interval, mean),
            (comparison.bayesian.lift_interval, LIFT),
            (variant.interval, mean),
            (comparison.lead.difference_interval, difference),
            (comparison.lead.lift_interval, LIFT),
            (variant.bootstrap_interval, mean),
            (comparison.bootstrap and comparison.bootstrap.difference_interval, difference),
        ]
        found.append([bool(ends and not ends[0] <= truth <= ends[1]) for ends, truth in shown])
    return np.array(found).T


def coverage(settings: Settings) -> list[str]:
    rows, misses, runs = [], [], settings.runs(600)
    for name, shop in SHOPS.items():
        # A ratio has no bootstrap.
        found = missed(shop, runs, settings.rng(name))[: 5 if shop.per_order else None]
        rows.append([name, *(share(~one) for one in found), *[""] * (len(INTERVALS) - len(found))])
        misses += [
            f"{one} in {name}" for one, ever in zip(INTERVALS, found, strict=False) if exceeds(ever, ALPHA)
        ]
    table([f"Covered, of {runs:,} runs", *INTERVALS], rows)
    return misses
