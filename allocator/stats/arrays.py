"""Array types, and the arithmetic in which 0/0 is a result."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# A decorator for functions that answer NaN where there is no answer.
quietly = np.errstate(all="ignore")


def rounding_error(mean: Floats, n: Floats | float) -> Floats:
    """How far a mean of n floats may be off from adding them up alone. No standard error is smaller."""
    return np.abs(mean) * (8 + n / 10) * 2.2e-16
