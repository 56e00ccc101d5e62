"""Functions of one number, which the compiler can apply to many at once in a loop."""

import math

import numpy as np

from refh.arrays import Floats
from refh.kernels.compiling import inlined, kernel
from refh.readouts import GELU_SLOPE

# A plain literal would make numba compute in double precision, at half the speed.
_ONE = np.float32(1)
_TWO = np.float32(2)
_GELU_SLOPE = np.float32(GELU_SLOPE)

_LARGEST_EXPONENT = np.float32(60)
"""Within this, no later product is so small that the processor takes its slow path."""

_LOG2_E = np.float32(1 / math.log(2))
_LN_2_HIGH = np.float32(355 / 512)
_LN_2_LOW = np.float32(math.log(2) - 355 / 512)
"""The first part of log(2) has so few bits that its product with a whole number is exact."""

_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))

_EXPONENT_BIAS = 127
_MANTISSA_BITS = 23


@inlined
def clip(x: float, low: float, high: float) -> float:
    """Return the nearest number from `low` to `high`."""
    return min(max(x, low), high)


@inlined
def exp(x: np.float32) -> np.float32:
    """Return e**x in float32, as 2**k times a series. The C library's is not vectorised."""
    bounded = min(max(np.float32(x), -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    k = np.rint(bounded * _LOG2_E)
    rest = bounded - k * _LN_2_HIGH - k * _LN_2_LOW
    series = np.float32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    power_of_two = np.int32((np.int32(k) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)
    return series * power_of_two


@inlined
def sigmoid(x: np.float32) -> np.float32:
    """Return 1 / (1 + exp(-x))."""
    return _ONE / (_ONE + exp(-x))


@inlined
def tanh(x: np.float32) -> np.float32:
    """Return the hyperbolic tangent."""
    return _TWO * sigmoid(_TWO * x) - _ONE


@inlined
def gelu(x: np.float32) -> np.float32:
    """Return what `refh.readouts.gelu` does."""
    return x * sigmoid(_GELU_SLOPE * x)


@kernel
def copy(source: Floats, destination: Floats) -> None:
    """Copy a vector to the start of another. Assigning to a slice is slow to compile."""
    for index in range(len(source)):
        destination[index] = source[index]


@kernel
def clear(values: Floats) -> None:
    """Set a vector to zero."""
    for index in range(len(values)):
        values[index] = 0
