"""The exponential running average that a stream keeps, over a recording at once."""

import numpy as np
from scipy import linalg

from refh.arrays import Floats


def running_average(values: Floats, weight: float) -> Floats:
    """Return the running averages along the first axis, from zero and in the values' precision.

    They solve the banded system average[t] - (1 - weight) average[t - 1] = weight values[t].
    `scipy.signal.lfilter` gives the same, but importing it takes half a second.
    """
    if len(values) == 0:
        return values
    diagonals = np.array([0, 1, weight - 1], dtype=values.dtype)  # Above, on and below the main.
    bands = np.repeat(diagonals[:, None], len(values), axis=1)
    weighted = values.dtype.type(weight) * values
    averages: Floats = linalg.solve_banded((1, 1), bands, weighted, check_finite=False)
    return averages
