"""The kernels of `refh.compression`. Each takes the index `m` of one feature."""

import math
from typing import NamedTuple

from refh.compression import LARGEST_ARGUMENT
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip
from refh.kernels.weights import Vector


class CompressionWeights(NamedTuple):
    """The fields of a `Compression`."""

    knee: Vector
    width: Vector
    middle: Vector
    unit: Vector
    varies: Vector
    lowest: Vector
    highest: Vector
    smear: Vector
    shift: Vector


@kernel
def compress(curves: CompressionWeights, m: int, z: float) -> float:
    """Do what `Compression.compress` does."""
    bent = math.asinh((z - curves.knee[m]) / curves.width[m])
    return (bent - curves.middle[m]) / curves.unit[m] * curves.varies[m]


@kernel
def compress_mean(curves: CompressionWeights, m: int, z: float) -> float:
    """Do what `Compression.compress_mean` does."""
    knee = curves.knee[m]
    return compress(curves, m, knee + (z - knee - curves.shift[m]) / curves.smear[m])


@kernel
def expand_mean(curves: CompressionWeights, m: int, mean: float) -> float:
    """Do what `Compression.expand_mean` does."""
    bent = clip(mean * curves.unit[m] + curves.middle[m], -LARGEST_ARGUMENT, LARGEST_ARGUMENT)
    z = curves.knee[m] + curves.shift[m] + curves.smear[m] * curves.width[m] * math.sinh(bent)
    return clip(z, curves.lowest[m], curves.highest[m])
