"""The kernels of `refh.tracking`. The first `counts` channels are counts, and the rest features."""

import math
from typing import NamedTuple

from refh.arrays import Floats
from refh.kernels.compiling import kernel
from refh.kernels.functions import clear, clip, copy
from refh.kernels.guards import Channels
from refh.kernels.products import empty, product
from refh.kernels.weights import Count, Flag, Matrix, Number, Table, Vector
from refh.tracking import (
    COLLAPSED_SHARE,
    FRAMES_KEPT_AT_A_CHANGE,
    GATE_SLOPE,
    LEAST_SHARE,
    RAISED_RATIO,
    RESTING_SHARE,
    TINY,
    WEIGHT_AT_REST,
    WORKING_SHARE,
)

# The last three numbers of a state.
_RECENT_ACTIVITY = -3
_USUAL_ACTIVITY = -2
_RECENT_RATE = -1


class TrackerWeights(NamedTuple):
    """The fields of a `Tracker`."""

    mean: Vector
    variance: Vector
    start_mean: Vector
    start_variance: Vector
    start_sd: Vector
    start_total: Number
    start: Vector
    ages: Vector
    limits: Table
    patterns: Matrix
    floor: Number
    window_frames: Number
    fast_weight: Number
    slow_weight: Number
    follows: Flag
    is_held: Flag
    counts: Count


class Statistics(NamedTuple):
    """The parts of a `TrackerState` that have a number for each channel."""

    mean: Floats
    variance: Floats
    evidence: Floats
    gain: Floats
    offset: Floats


_BLOCKS = len(Statistics._fields)


@kernel
def statistics_of(state: Floats, size: int) -> Statistics:
    """Return views of the statistics of this many channels."""
    return Statistics(
        mean=state[:size],
        variance=state[size : 2 * size],
        evidence=state[2 * size : 3 * size],
        gain=state[3 * size : 4 * size],
        offset=state[4 * size : 5 * size],
    )


@kernel
def rate_ratio(mean: float, gain: float, offset: float) -> float:
    """Return what `Tracker.rate_ratios` does for a count, given its mean on the model's scale."""
    return (mean - offset) / (gain * mean)


@kernel
def to_sender(model_means: Floats, counts: int, state: Floats, expected: Floats) -> None:
    """Do what `Tracker.to_sender` does, but for the family's bounds."""
    own = statistics_of(state, len(model_means))
    for n in range(len(model_means)):
        inverse = (expected[n] - own.offset[n]) / own.gain[n]
        floor = expected[n] * LEAST_SHARE * rate_ratio(model_means[n], own.gain[n], own.offset[n])
        expected[n] = max(inverse, floor) if n < counts else inverse


@kernel
def step(
    weights: TrackerWeights, state: Floats, channels: Channels, is_change: bool
) -> tuple[float, float]:
    """Do what `Tracker.step` does, and return the `weight` and the `gate`."""
    size = len(weights.mean)
    own = statistics_of(state, size)
    counted = 0
    for n in range(size):
        counted += channels.counted[n]
    frame_weight = 0.0
    activity = 0.0
    if counted:
        activity = _step_activity(weights, state, channels)
        share = state[_RECENT_ACTIVITY] / (state[_USUAL_ACTIVITY] + TINY)
        working = (share - RESTING_SHARE) / (WORKING_SHARE - RESTING_SHARE)
        frame_weight = clip(working, WEIGHT_AT_REST, 1.0)

    for n in range(size):
        weight = frame_weight * channels.counted[n]
        evidence = min(own.evidence[n] + weight, weights.window_frames)
        own.evidence[n] = FRAMES_KEPT_AT_A_CHANGE if is_change else evidence
        weight /= own.evidence[n]
        error = channels.sent[n] - own.mean[n]
        own.mean[n] += weight * error
        own.variance[n] += weight * (error * error + weights.floor - own.variance[n])
    age = 0.0
    for n in range(size):
        age = max(age, own.evidence[n])
    state[_USUAL_ACTIVITY] += frame_weight / age * (activity - state[_USUAL_ACTIVITY])

    spikes = 0.0
    expected_spikes = TINY
    tracked_spikes = 0.0
    for n in range(weights.counts):
        spikes += channels.counted[n] * channels.sent[n]
        expected_spikes += channels.counted[n] * weights.start_mean[n]
        tracked_spikes += own.mean[n]
    rate = spikes / expected_spikes
    if is_change:
        state[_RECENT_RATE] = rate
    elif counted:
        state[_RECENT_RATE] += weights.slow_weight * (rate - state[_RECENT_RATE])

    gate = _correct(weights, own, age)
    tracked_rate = tracked_spikes / weights.start_total
    if tracked_rate > RAISED_RATIO and state[_RECENT_RATE] < COLLAPSED_SHARE * tracked_rate:
        copy(weights.start, state)
    return frame_weight / weights.window_frames, gate


@kernel
def _step_activity(weights: TrackerWeights, state: Floats, channels: Channels) -> float:
    """Update the averages of the patterns and the recent activity, and return the frame's."""
    size = len(weights.mean)
    z = empty(1, size)
    for n in range(size):
        z[0, n] = channels.z[n] * channels.counted[n]
    projected = product(z, weights.patterns)

    averages = state[_BLOCKS * size : _RECENT_ACTIVITY]
    fast = averages[: len(averages) // 2]
    slow = averages[len(averages) // 2 :]
    squares = 0.0
    for j in range(len(fast)):
        fast[j] += weights.fast_weight * (projected[0, j] - fast[j])
        slow[j] += weights.slow_weight * (projected[0, j] - slow[j])
        squares += (fast[j] - slow[j]) * (fast[j] - slow[j])
    activity = math.sqrt(squares)
    state[_RECENT_ACTIVITY] += weights.slow_weight * (activity - state[_RECENT_ACTIVITY])
    return activity


@kernel
def _correct(weights: TrackerWeights, own: Statistics, age: float) -> float:
    """Do what `Tracker.corrected` does, and return the mean of the gate."""
    size = len(weights.mean)
    gate = empty(1, size)[0]
    if weights.follows:
        _open_gate(weights, own.mean, age, gate)
    else:
        clear(gate)
    for n in range(size):
        start_mean = weights.start_mean[n]
        start_variance = weights.start_variance[n]
        mean = start_mean + gate[n] * (own.mean[n] - start_mean)
        variance = start_variance + gate[n] * (own.variance[n] - start_variance)
        own.gain[n] = math.sqrt(weights.variance[n] / variance)
        own.offset[n] = weights.mean[n] - mean * own.gain[n]
    return _mean(gate)


@kernel
def _open_gate(weights: TrackerWeights, means: Floats, age: float, gate: Floats) -> None:
    """Set the shares of their shifts that the channels are to be corrected for."""
    ages = weights.ages
    limits = weights.limits
    array_limit = float(limits[0, 0])
    channel_limit = float(limits[0, 1])
    for index in range(1, len(ages)):
        passed = clip((age - ages[index - 1]) / (ages[index] - ages[index - 1]), 0.0, 1.0)
        array_limit += passed * (limits[index, 0] - limits[index - 1, 0])
        channel_limit += passed * (limits[index, 1] - limits[index - 1, 1])

    distances = gate  # Each is replaced by its channel's gate.
    for n in range(len(gate)):
        distances[n] = abs(means[n] - weights.start_mean[n]) / weights.start_sd[n]
    array_excess = _mean(distances) / array_limit
    for n in range(len(gate)):
        excess = max(array_excess, distances[n] / channel_limit)
        gate[n] = clip(GATE_SLOPE * (excess - 1), 0.0, 1.0)


@kernel
def _mean(values: Floats) -> float:
    """Return the mean of a vector."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total / len(values)
