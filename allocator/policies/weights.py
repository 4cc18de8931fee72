"""The weights for the next epoch."""

import numpy as np

from allocator.metrics import kinds
from allocator.metrics.strata import stratify
from allocator.model.counts import Counts, Epochs
from allocator.model.experiment import Experiment
from allocator.model.fields import seconds
from allocator.model.moments import Floats
from allocator.model.segments import EVERYONE
from allocator.model.standing import Weights
from allocator.policies.rules import RULES, Belief
from allocator.policies.segmented import beliefs_by_group
from allocator.stats.best import rank

FORGOTTEN_AFTER = 40  # half-lives


def next_weights(experiment: Experiment, counts: Counts, now: float) -> Weights:
    policy, metric = experiment.policy, experiment.metrics[0]
    if policy.type == "fixed":
        return {EVERYONE: experiment.starting_weights()}
    strata = stratify(counts.epochs)
    memory = _memory(counts.epochs, now, seconds(policy.half_life)) if policy.half_life else None
    cells = strata.pool(counts.metrics[metric.key][:, 0], memory)
    posterior = kinds.posterior(metric, cells)
    beliefs = {EVERYONE: Belief(rank(posterior, metric.sign).probability_best, metric.sign * posterior.mean)}
    if policy.by:
        learned = beliefs_by_group(metric, cells, strata.group)
        for at, segment in enumerate(counts.segments):
            if segment.attribute == policy.by:
                beliefs[segment] = learned.get(at, beliefs[EVERYONE])
    return {segment: _publishable(RULES[policy.type](policy, belief)) for segment, belief in beliefs.items()}


def _memory(epochs: Epochs, now: float, half_life: float) -> Floats:
    age = np.maximum(now - (epochs.opened + epochs.last_enrolment) / 2, 0) / half_life
    return np.where(age < FORGOTTEN_AFTER, 0.5 ** np.minimum(age, FORGOTTEN_AFTER), 0)


def _publishable(weights: Floats) -> list[float]:
    """Rounded, so that a bandit that has settled keeps its weights, and so stays in one stratum."""
    if not np.isfinite(weights).all():
        weights = np.ones_like(weights)
    weights = np.maximum(weights, 0)
    rounded: list[float] = (weights / weights.sum()).round(12).tolist()
    return rounded
