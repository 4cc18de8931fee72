"""P-values corrected for the number of tests in a family."""

import numpy as np
from scipy import stats

from allocator.stats.arrays import Floats


def corrected(p_values: Floats, correction: str) -> Floats:
    """An undefined test (NaN) stays so, and is no member of the family."""
    result, defined = p_values.copy(), ~np.isnan(p_values)
    family = p_values[defined]
    if correction == "bonferroni":
        family = family * len(family)
    elif correction == "holm":
        order = np.argsort(family)
        family[order] = np.maximum.accumulate(family[order] * np.arange(len(family), 0, -1))
    elif correction == "benjamini_hochberg":
        family = stats.false_discovery_control(family)
    result[defined] = np.minimum(family, 1)
    return result
