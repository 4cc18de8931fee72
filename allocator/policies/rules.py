"""Each bandit policy, as a rule from what is believed of the variants to their weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from allocator.model.experiment import Policy
from allocator.stats.arrays import Floats

DEFAULT_EPSILON = 0.1  # the customary choice
# A judgement: each variant keeps 1% of the subjects, so that one which fell behind by chance can recover,
# but all the floors together take no more than the default epsilon does.
DEFAULT_FLOOR, ALL_FLOORS = 0.01, 0.1


class Belief(NamedTuple):
    probability_best: Floats
    merit: Floats  # the posterior mean, negated where less is better


def thompson(policy: Policy, belief: Belief) -> Floats:
    return _with_floor(policy, belief.probability_best)


def top_two(policy: Policy, belief: Belief) -> Floats:
    """Half the time the variant that Thompson sampling draws, and else the first other one that it draws."""
    # Chances too small to compute give way to the long-run shares of challengers, which go as 1/gap².
    gap = belief.merit.max() - belief.merit
    nearest = gap.min(where=gap > 0, initial=np.inf)
    nearness = np.divide(nearest, gap, out=np.ones_like(gap), where=gap > 0)
    best = np.maximum(belief.probability_best, 1e-9 * nearness**2)
    best /= best.sum()
    odds = best / (1 - best)
    shares = best * (1 + (odds.sum() - odds))
    return _with_floor(policy, shares / shares.sum())


def epsilon_greedy(policy: Policy, belief: Belief) -> Floats:
    epsilon = policy.epsilon or DEFAULT_EPSILON
    leaders = np.isclose(belief.merit, belief.merit.max(), rtol=1e-13, atol=0)
    weights: Floats = epsilon / len(leaders) + (1 - epsilon) * leaders / leaders.sum()
    return weights


def _with_floor(policy: Policy, shares: Floats) -> Floats:
    floor = min(DEFAULT_FLOOR, ALL_FLOORS / len(shares)) if policy.floor is None else policy.floor
    return floor + (1 - len(shares) * floor) * shares


RULES: dict[str, Callable[[Policy, Belief], Floats]] = {
    "thompson": thompson,
    "top_two": top_two,
    "epsilon_greedy": epsilon_greedy,
}
