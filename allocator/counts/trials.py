"""A variant's trial: the time in which its subjects have all had the same treatment.

A new one begins when its payload is rewritten, or when it is enabled after a time in which its subjects got
the control. Those who came before stay enrolled, but say nothing about the variant as it is now.
"""

from dataclasses import replace

import numpy as np

from allocator.counts.counts import Counts, SegmentCells
from allocator.counts.moments import divide
from allocator.model.experiment import Experiment
from allocator.model.run_state import Trials
from allocator.stats.arrays import Bools, Ints


def in_current_trial(keys: list[str], epochs: Ints, trials: Trials) -> Bools:
    """[epoch, variant]"""
    return epochs[:, None] >= np.array([trials.get(key, [0])[-1] for key in keys])


def current_trials(experiment: Experiment, counts: Counts, trials: Trials) -> tuple[Counts, dict[str, int]]:
    """The counts without the subjects of earlier trials, and how many those are in each variant.

    A variant then looks as if it had been added when its trial began: before that, it has no subjects and a
    weight of 0. The others were still drawn at random among themselves, so their comparisons lose nothing.
    """
    keys, epochs, cells = experiment.variant_keys, counts.epochs, counts.by_segment
    kept = in_current_trial(keys, epochs.number, trials)
    weights = epochs.weights * kept
    if (weights == epochs.weights).all():
        return counts, {}
    total = weights.sum(axis=1, keepdims=True)
    # A row in which every variant is set aside has nobody left, and keeps its weights so that they add up.
    whole = (total == 0) | (weights == epochs.weights).all(axis=1, keepdims=True)
    weights = np.where(whole, epochs.weights, divide(weights, total))
    at = np.flatnonzero(kept[cells.row, cells.variant])
    current = replace(
        counts,
        epochs=replace(epochs, weights=weights),
        subjects=counts.subjects * kept,
        metrics={key: moments.map(lambda array: array * kept) for key, moments in counts.metrics.items()},
        by_segment=SegmentCells(
            cells.row[at],
            cells.segment[at],
            cells.variant[at],
            cells.subjects[at],
            {key: moments[at] for key, moments in cells.metrics.items()},
        ),
        sources=counts.sources and counts.sources.map(lambda one: current_trials(experiment, one, trials)[0]),
    )
    aside = (counts.subjects - current.subjects).sum(axis=0).tolist()
    return current, {key: round(subjects) for key, subjects in zip(keys, aside, strict=True) if subjects}
