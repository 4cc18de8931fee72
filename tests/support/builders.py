"""Experiments and counts for the tests of the statistics."""

import msgspec
import numpy as np

from allocator.counts.counts import Counts, Epochs
from allocator.counts.moments import Moments
from allocator.counts.tally import SubjectRows, tally
from allocator.model.experiment import Experiment
from allocator.model.run_state import RunState
from allocator.model.segments import EVERYONE

DAY = 86_400.0
LATER = 1000 * DAY  # every window has closed


def experiment(variants=2, metrics=({"key": "m"},), **fields):
    if isinstance(variants, int):
        variants = [{"key": "control" if at == 0 else f"v{at}"} for at in range(variants)]
    return msgspec.convert({"variants": variants, "metrics": list(metrics), **fields}, Experiment)


def epochs(weights, group=None):
    """One a day, each with its last enrolment at the end of that day."""
    weights = np.atleast_2d(np.array(weights, dtype=float))
    number = np.arange(len(weights))
    group = np.zeros_like(number) if group is None else np.array(group)
    return Epochs(
        number, group, weights / weights.sum(axis=1, keepdims=True), number * DAY, (number + 1) * DAY
    )


def rates(subjects, weights=None, **conversions):
    """Conversion metrics by key, from tables [epoch, variant]. The weights default to the shares seen."""
    subjects = np.atleast_2d(np.array(subjects, dtype=float))
    metrics = {
        key: Moments.of_rates(subjects, np.array(table, dtype=float).reshape(subjects.shape))
        for key, table in conversions.items()
    }
    return Counts(epochs(subjects + 1e-30 if weights is None else weights), subjects, metrics)


def rows(definition, variant, covariates=None, **totals):
    """One epoch of an equal split, from columns in which NaN is a subject without an event."""
    variant = np.asarray(variant, dtype=np.intp)
    totals = {key: np.asarray(column, dtype=float) for key, column in totals.items()}
    subjects = SubjectRows(np.zeros_like(variant), variant, totals, covariates or {})
    return tally(definition, epochs(definition.starting_weights()), subjects)


def run_state(definition, now=LATER, **fields):
    return RunState(
        **{"key": "test", "now": now, "weights": {EVERYONE: definition.starting_weights()}, **fields}
    )
