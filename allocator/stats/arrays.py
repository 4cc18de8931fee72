"""Array types, and the arithmetic in which 0/0 is a result."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

# A decorator for functions that answer NaN where there is no answer.
quietly = np.errstate(all="ignore")


def rounding_error(mean: Floats, n: Floats | float) -> Floats:
    """How far rounding alone may put a mean of n floats off. No standard error is smaller.

    A judgement, in units of the last digit: a few for the arithmetic on the mean, and a tenth of the worst
    case for the sum.
    """
    return np.abs(mean) * (8 + n / 10) * 2.2e-16
