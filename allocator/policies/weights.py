"""The weights for the next epoch."""

from collections.abc import Sequence

import numpy as np

from allocator.counts.counts import Counts, Strata, stratify
from allocator.counts.moments import Moments
from allocator.metrics import kinds
from allocator.metrics.outliers import without_outliers
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.run_state import Weights
from allocator.model.segments import EVERYONE
from allocator.policies.epochs import half_life_in_force
from allocator.policies.rules import RULES, Belief
from allocator.policies.segmented import beliefs_by_group
from allocator.stats.best import rank

FORGOTTEN_AFTER = 40  # half-lives, by when an epoch counts for less than 1e-12 of a new one


def next_weights(experiment: Experiment, counts: Counts, now: float) -> Weights:
    policy, metric = experiment.policy, experiment.metrics[0]
    if not policy.is_bandit:
        return {EVERYONE: experiment.starting_weights()}
    strata, active = stratify(counts.epochs), _active(experiment)
    cells = _faded(experiment, counts, strata, now)
    beliefs = {EVERYONE: _belief(metric, cells, active)}
    if policy.by:
        learned = beliefs_by_group(metric, cells[:, active], strata.group)
        for at, segment in enumerate(counts.segments):
            if segment.attribute == policy.by:
                beliefs[segment] = learned.get(at, beliefs[EVERYONE])
    return {segment: _published(experiment, belief, active) for segment, belief in beliefs.items()}


def likeliest_best(
    experiment: Experiment, counts: Counts, now: float, among: Sequence[int] | None = None
) -> str:
    """The variant to serve when a bandit ends. Of several that tie, the first; of none, the control."""
    active = [at for at in _active(experiment) if among is None or at in among] or [0]
    cells = _faded(experiment, counts, stratify(counts.epochs), now)
    best = _belief(experiment.metrics[0], cells, active).probability_best.round(9).argmax()
    return experiment.variant_keys[active[best]]


def _active(experiment: Experiment) -> list[int]:
    return [at for at, variant in enumerate(experiment.variants) if not variant.retired]


def _belief(metric: Metric, cells: Moments, active: list[int]) -> Belief:
    posterior = kinds.posterior(metric, cells)[active]
    return Belief(rank(posterior, metric.sign).probability_best, metric.sign * posterior.mean)


def _faded(experiment: Experiment, counts: Counts, strata: Strata, now: float) -> Moments:
    """The primary metric by stratum, with each epoch faded by its age under a half-life.

    One subject with thousands of events must not decide what everyone else is shown.
    """
    epochs, memory = counts.epochs, None
    if half_life := half_life_in_force(experiment, counts, now):
        age = np.maximum(now - (epochs.opened + epochs.last_enrolment) / 2, 0) / half_life
        memory = np.where(age < FORGOTTEN_AFTER, 0.5 ** np.minimum(age, FORGOTTEN_AFTER), 0)
    return strata.pool(without_outliers(experiment, counts, experiment.metrics[0], memory), memory)


def _published(experiment: Experiment, belief: Belief, active: list[int]) -> list[float]:
    """Rounded, so that a bandit that has settled keeps its weights, and so stays in one stratum."""
    policy, weights = experiment.policy, np.zeros(len(experiment.variants))
    shares = RULES[policy.type](policy, belief) if len(active) > 1 else 1
    weights[active] = np.maximum(shares, 0) if np.isfinite(shares).all() else 1
    rounded: list[float] = (weights / weights.sum()).round(12).tolist()
    return rounded
