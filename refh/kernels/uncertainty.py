"""The kernels of `refh.uncertainty`."""

from typing import NamedTuple

from refh.arrays import Flags, Floats
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip, copy
from refh.kernels.weights import Number, Table, Vector


class UncertaintyWeights(NamedTuple):
    """The fields of an `Uncertainty`."""

    sd: Table
    least: Vector
    importance: Vector
    weight: Number


@kernel
def step(weights: UncertaintyWeights, state: Floats, usable: Flags) -> None:
    """Do what `Uncertainty.step` does, given the channels that are not missing."""
    share = 0.0
    for n in range(len(usable)):
        if not usable[n]:
            share += weights.importance[n]
    state[0] += weights.weight * (share - state[0])


@kernel
def decoded_sd(weights: UncertaintyWeights, state: Floats, out: Floats) -> None:
    """Write what `Uncertainty.decoded_sd` returns."""
    copy(weights.least, out)
    intervals = len(weights.sd) - 1
    for interval in range(intervals):
        passed = clip(state[0] * intervals - interval, 0.0, 1.0)
        for k in range(len(weights.least)):
            out[k] += passed * (weights.sd[interval + 1, k] - weights.sd[interval, k])
