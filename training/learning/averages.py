"""The exponential running average that a stream keeps, over a recording at once."""

import numpy as np
import scipy  # It imports `signal` at the first use, which many commands never reach.

from refh.arrays import Floats


def running_average(values: Floats, weight: float) -> Floats:
    """Return the running averages along the first axis, from zero and in the values' precision."""
    if len(values) == 0:
        return values
    b = np.array([weight], dtype=values.dtype)
    a = np.array([1, weight - 1], dtype=values.dtype)
    averages: Floats = scipy.signal.lfilter(b, a, values, axis=0)
    return averages
