"""A sequential test that subjects arrive in the proportions that the weights promised."""

import numpy as np

from allocator.stats.arrays import Floats

TILTS = np.outer([-1, 1], [0.01, 0.03, 0.1, 0.3, 1]).reshape(-1, 1, 1)
ALARM_BELOW = 0.001


def sample_ratio_p(subjects: Floats, weights: Floats) -> Floats:
    """One p-value a segment, from subjects [epoch, segment, variant] and weights [epoch, variant].

    The e-value is the mean likelihood ratio of alternatives that each tilt one variant's odds.
    """
    arrivals = subjects.sum(axis=2).T
    expected = np.array([arrivals @ np.log1p(weights * odds) for odds in np.expm1(TILTS)])
    logs = TILTS * subjects.sum(axis=0) - expected  # [tilt, segment, variant]
    log_e = np.log(np.exp(np.clip(logs, -700, 690)).mean(axis=(0, 2)))
    p_value: Floats = np.exp(-np.maximum(log_e, 0))
    return p_value
