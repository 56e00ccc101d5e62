"""The kernels of `refh.recentring`."""

import math
from typing import NamedTuple

from refh.arrays import Floats
from refh.kernels.compiling import kernel
from refh.kernels.functions import clip
from refh.kernels.weights import Flag, Vector
from refh.recentring import LARGEST_GAIN, TINY, RecentringState


class RecentringWeights(NamedTuple):
    """The fields of a `Recentring`."""

    mean: Vector
    sd: Vector
    is_corrected: Vector
    is_held: Flag


@kernel
def _parts(state: Floats, size: int) -> RecentringState:
    """Return views of the parts of a state for this many targets."""
    return RecentringState(
        mean=state[:size],
        variance=state[size : 2 * size],
        gain=state[2 * size : 3 * size],
        offset=state[3 * size :],
    )


@kernel
def step(
    weights: RecentringWeights, state: Floats, targets: Floats, weight: float, gate: float
) -> None:
    """Do what `Recentring.step` does."""
    own = _parts(state, len(weights.mean))
    for r in range(len(weights.mean)):
        error = (targets[r] - weights.mean[r]) / weights.sd[r] - own.mean[r]
        own.mean[r] += weight * error
        own.variance[r] += weight * (error * error - own.variance[r])
        sd = math.sqrt(own.variance[r] + TINY)
        full_gain = clip(1 / math.sqrt(sd), 1 / LARGEST_GAIN, LARGEST_GAIN)
        share = gate * weights.is_corrected[r]
        own.gain[r] = 1 + share * (full_gain - 1)
        own.offset[r] = -share * full_gain * own.mean[r]


@kernel
def correct(weights: RecentringWeights, state: Floats, targets: Floats) -> None:
    """Do what `Recentring.correct` does."""
    own = _parts(state, len(weights.mean))
    for r in range(len(weights.mean)):
        stretch = (own.gain[r] - 1) * (targets[r] - weights.mean[r])
        targets[r] += stretch + own.offset[r] * weights.sd[r]
