"""The kernels of `refh.health`."""

import math
from typing import NamedTuple

from refh.arrays import Flags, Floats
from refh.kernels.compiling import kernel
from refh.kernels.weights import Number, Vector

_LARGEST_PRODUCT = 1e100


class MonitorWeights(NamedTuple):
    """The fields of a `Monitor`."""

    mean: Vector
    ceiling: Vector
    longest: Vector
    weight: Number
    floor: Number
    drift_limit: Number


@kernel
def step(weights: MonitorWeights, state: Floats, counts: Floats, observed: Flags) -> None:
    """Do what `Monitor.step` does."""
    channels = len(weights.mean)
    excess = state[:channels]
    silence = state[channels:]
    for n in range(channels):
        if observed[n]:
            cut = min(counts[n], weights.ceiling[n])
            excess[n] += weights.weight * (cut - weights.mean[n] - excess[n])
            silence[n] = silence[n] + 1 if counts[n] == 0 else 0


@kernel
def find_dead(weights: MonitorWeights, state: Floats, dead: Flags) -> None:
    """Set the flags that `Monitor.dead` returns."""
    silence = state[len(dead) :]
    for n in range(len(dead)):
        dead[n] = silence[n] > weights.longest[n]


@kernel
def drifts(weights: MonitorWeights, state: Floats) -> bool:
    """Do what `Monitor.drifts` does. Multiplying the ratios saves most of the logarithms."""
    total = 0.0
    ratios = 1.0
    for n in range(len(weights.mean)):
        ratio = 1 + state[n] / (weights.mean[n] + weights.floor)
        ratios *= max(ratio, 1 / ratio)
        if ratios > _LARGEST_PRODUCT:
            total += math.log(ratios)
            ratios = 1.0
    return (total + math.log(ratios)) / len(weights.mean) > weights.drift_limit
