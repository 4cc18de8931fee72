"""A metric's `prior`, in the terms of each family."""

import numpy as np

from allocator.model.metric import Prior
from allocator.stats.arrays import Floats

# A judgement: a quarter of the control's evidence makes a prior twice as wide as the control's posterior.
DEFAULT_FACTOR = 4.0
# Shapes beyond these put a posterior's mass where floats cannot tell its points apart.
LEAST_SHAPE, LARGEST_SHAPE = 0.02, 1e12


def with_control(prior: Prior | None, evidence: Floats) -> Floats:
    """Add the control's evidence, weakened, to every other variant's. The control's own counts only once."""
    if prior is None or prior.source is None:
        return evidence
    borrowed = evidence[0] / (prior.factor or DEFAULT_FACTOR)
    return np.concatenate([evidence[:1], evidence[1:] + borrowed])


def update_normal(
    prior: Prior | None, mean: Floats, precision: Floats, stated: tuple[float, float] | None
) -> tuple[Floats, Floats]:
    """The mean and precision after a normal prior. `stated` is its mean and variance, if it has them."""
    if stated:
        centre, after = stated[0], precision + 1 / max(stated[1], 1e-200)
    else:
        centre, after = mean[0], with_control(prior, precision)
    kept = np.divide(precision, after, out=np.ones_like(after), where=after > 0)
    return kept * mean + (1 - kept) * centre, after


def stated_shapes(prior: Prior | None) -> tuple[float, float] | None:
    if prior is None or prior.alpha is None or prior.beta is None:
        return None
    return prior.alpha, prior.beta
