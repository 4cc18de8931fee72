"""Whether a covariate is spread alike over the variants, as one that was settled before assignment must be.

A covariate that the variant has moved takes a part of the effect out of the test, or puts one into it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.counts.moments import Moments
from allocator.metrics import means
from allocator.metrics.conversion import ConversionEstimator
from allocator.stats.arrays import Floats, quietly
from allocator.stats.sequential import ALARM_BELOW, Contrast, Design

# The gap that the test is tuned to, in standard deviations: the usual mark of a covariate out of balance.
NOTABLE_GAP = 0.1


class Balance(NamedTuple):
    """Each variant against the control. The p-values are sequential, and corrected for their number."""

    values: Contrast  # of the covariate's mean, among the subjects that have one
    known: Contrast  # of the share of subjects that have one
    values_p: Floats
    known_p: Floats

    @property
    def p_value(self) -> Floats:
        return np.minimum(self.values_p, self.known_p)

    @property
    def moved(self) -> bool:
        """Whether a variant differs by more than chance explains, so that no test may use the covariate."""
        return bool((self.p_value < ALARM_BELOW).any())


@quietly
def balance(strata: Moments, covariates: int) -> Balance:
    """From cells [stratum, ..., variant] of one of so many metrics with a covariate."""
    assert strata.pair
    x, control, others = strata.pair.x, np.s_[..., :1], np.s_[..., 1:]
    shape = x.n[others].shape

    def pairs(cells: Moments) -> tuple[Moments, Moments]:
        return cells[control].map(lambda array: np.broadcast_to(array, shape)), cells[others]

    values = means.contrast(*pairs(Moments(x, x.n)))
    known = ConversionEstimator().contrast(*pairs(Moments.of_rates(strata.outcome.n, x.n)))
    design = Design(1, NOTABLE_GAP, comparisons=2 * covariates * shape[-1])
    # The spread counts the gap too, or a covariate that the variant all but decides would seem to have none.
    values_p, known_p = (
        design.p_value(replace(one, scale=np.sqrt(one.plain_variance * one.weight + one.difference**2 / 4)))
        for one in (values, known)
    )
    return Balance(values, known, values_p, known_p)
