"""Estimates for a table of groups by variants that borrow strength from the other groups.

The model is estimate = group + variant + interaction + noise, with flat priors on the first two. The
interaction is normal, with one of a few spreads; the data say which, by restricted likelihood.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from allocator.stats.arrays import Floats
from allocator.stats.distributions import Normal

# Judgements, checked by "By segment" in docs/evidence.md. Estimates are relative, so groups differ in their
# lifts by next to nothing, by the default `mde`, or by three times that. Mostly they agree.
SPREADS, PRIOR = (0.01, 0.1, 0.3), (0.8, 0.1, 0.1)
VAGUE = 1e-2  # the precision that stands for a flat prior: a standard deviation of ten times the mean


class Shared(NamedTuple):
    plausibility: Floats  # [spread]
    posterior: Normal  # [spread, group, variant], less each group's own level


def share(estimate: Floats, precision: Floats) -> Shared:
    """Both are [group, variant], and a cell without data has a precision of 0."""
    groups = len(estimate)
    evidence, means, variances = [], [], []
    for spread in SPREADS:
        borrowed = 1 / (1 + precision * spread**2)
        weight = precision * borrowed
        by_group, by_variant = weight.sum(axis=1) + VAGUE, weight.sum(axis=0) + VAGUE
        normal = np.block([[np.diag(by_group), weight], [weight.T, np.diag(by_variant)]])
        weighted = weight * estimate
        fit = np.linalg.solve(normal, np.append(weighted.sum(axis=1), weighted.sum(axis=0)))
        residual = estimate - fit[:groups, None] - fit[groups:]
        misfit = (weight * residual**2).sum() + VAGUE * fit @ fit
        evidence.append((np.log(borrowed).sum() - misfit - np.linalg.slogdet(normal)[1]) / 2)
        means.append(fit[groups:] + (1 - borrowed) * residual)
        variances.append(borrowed * spread**2 + borrowed**2 / by_variant)
    return Shared(special.softmax(np.log(PRIOR) + evidence), Normal(np.array(means), np.sqrt(variances)))
