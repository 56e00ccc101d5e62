"""A small array in motor cortex, on two days of reaching to random targets.

Each channel has cosine tuning to the hand's velocity. By the second day the rates have changed,
which tracking can undo, and so has some of the tuning, which takes labels.
"""

from typing import NamedTuple

import numpy as np

from refh.arrays import Floats
from refh.recording import Recording

BIN_S = 0.05
CHANNELS = 32

_WORKSPACE_CM = 8
"""A target is at most this far from the centre, along each axis."""

_REACH_BINS = (12, 24)
_PAUSE_BINS = (2, 14)
_USUAL_SPEED_CM_S = 15

_LEAD_BINS = 2
"""The neurons fire this long before the hand moves."""

_RATE_RANGE_HZ = (15, 50)
_DEPTH_RANGE = (0.35, 0.7)

_RATE_CHANGE_SD = 0.5
_RATE_CHANGE_BY_DIRECTION = 0.8
"""A log rate changes by chance, and by up to this much with the channel's preferred direction.

So the changes do not cancel in a decoder, as when one side of an array has moved.
"""

_TURN_SD_RADIANS = 0.6
_REPLACED_CHANNELS = 9
"""On the second day, so many channels have found other neurons, with any preferred direction."""


class Neurons(NamedTuple):
    """The tuning of N channels. Each attribute is (N,).

    Attributes:
        rate_hz: The rate at rest.
        depth: The rise of the log rate in a reach of the usual speed in the preferred direction.
        preferred: That direction, in radians.
    """

    rate_hz: Floats
    depth: Floats
    preferred: Floats


def first_day_neurons(rng: np.random.Generator) -> Neurons:
    """Draw the tuning of a new array."""
    return Neurons(
        rate_hz=rng.uniform(*_RATE_RANGE_HZ, CHANNELS),
        depth=rng.uniform(*_DEPTH_RANGE, CHANNELS),
        preferred=rng.uniform(0, 2 * np.pi, CHANNELS),
    )


def drifted(neurons: Neurons, rng: np.random.Generator) -> Neurons:
    """Return the tuning of the same array on a later day."""
    log_change = rng.normal(0, _RATE_CHANGE_SD, CHANNELS)
    log_change += _RATE_CHANGE_BY_DIRECTION * np.cos(neurons.preferred - np.pi / 4)
    preferred = neurons.preferred + rng.normal(0, _TURN_SD_RADIANS, CHANNELS)
    replaced = rng.choice(CHANNELS, _REPLACED_CHANNELS, replace=False)
    preferred[replaced] = rng.uniform(0, 2 * np.pi, _REPLACED_CHANNELS)
    return Neurons(neurons.rate_hz * np.exp(log_change), neurons.depth, preferred)


def simulate(neurons: Neurons, frames: int, rng: np.random.Generator) -> Recording:
    """Simulate a session. The behaviour is the hand's velocity, in cm/s."""
    velocity = _reaches(frames + _LEAD_BINS, rng)
    directions = np.stack([np.cos(neurons.preferred), np.sin(neurons.preferred)])
    drive = velocity[_LEAD_BINS:] @ directions / _USUAL_SPEED_CM_S
    rates_hz = neurons.rate_hz * np.exp(neurons.depth * drive)
    return Recording(
        rng.poisson(rates_hz * BIN_S),
        BIN_S,
        behavior=velocity[:frames],
        behavior_names=("vel_x", "vel_y"),
        channel_ids=[f"ch{number}" for number in range(CHANNELS)],
    )


def _reaches(frames: int, rng: np.random.Generator) -> Floats:
    """Return the (T, 2) velocity of minimum-jerk reaches from target to target, with pauses."""
    pieces = []
    position = np.zeros(2)
    length = 0
    while length < frames:
        target = rng.uniform(-_WORKSPACE_CM, _WORKSPACE_CM, 2)
        phase = np.linspace(0, 1, rng.integers(*_REACH_BINS) + 1)
        progress = 10 * phase**3 - 15 * phase**4 + 6 * phase**5
        reach = np.outer(np.diff(progress), target - position) / BIN_S
        pause = np.zeros((rng.integers(*_PAUSE_BINS), 2))
        pieces += [reach, pause]
        length += len(reach) + len(pause)
        position = target
    return np.concatenate(pieces)[:frames]
