"""P-values corrected for the number of tests in a family."""

import numpy as np

from allocator.stats.arrays import Floats


def corrected(p_values: Floats, correction: str) -> Floats:
    """An undefined test (NaN) stays so, and is no member of the family."""
    result, defined = p_values.copy(), ~np.isnan(p_values)
    family = p_values[defined]
    order, size = np.argsort(family), len(family)
    if correction == "bonferroni":
        family = family * size
    elif correction == "holm":
        family[order] = np.maximum.accumulate(family[order] * np.arange(size, 0, -1))
    elif correction == "benjamini_hochberg":
        family[order[::-1]] = np.minimum.accumulate(family[order[::-1]] * size / np.arange(size, 0, -1))
    result[defined] = np.minimum(family, 1)
    return result
