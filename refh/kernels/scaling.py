"""The kernels of `refh.scaling`. Each vector has a number for each of the M features."""

import math
from typing import NamedTuple

import numpy as np

from refh.arrays import Flags, Floats
from refh.families import MAX_FEATURE
from refh.kernels.compiling import kernel
from refh.kernels.compression import CompressionWeights, compress, compress_mean, expand_mean
from refh.kernels.functions import clip
from refh.kernels.products import empty
from refh.kernels.weights import Flag, Number, Vector
from refh.scaling import (
    DRIFT_SDS,
    FAR_UNDER,
    LARGEST_AVERAGE,
    LARGEST_DEPARTURE,
    LARGEST_Z,
    LASTING_SHARE,
    LEAST_STEP,
    LOG_GAIN_BOUND,
    UNSEEN,
    ScalerState,
)

_BLOCKS = len(ScalerState._fields) - 1
"""So many parts of a state have a number for each feature."""

_UNSEEN = np.float32(UNSEEN)
"""It is compared with a state's copy of it, so it must be rounded in the same way."""


class ScalerWeights(NamedTuple):
    """The fields of a `Scaler`, but for those of its curves."""

    centre: Vector
    log_step: Vector
    spread_per_step: Vector
    level_limit: Vector
    swing_limit: Vector
    array_usual: Vector
    array_limit: Vector
    floor: Vector
    reach: Vector
    weight: Number
    patience: Number
    window_frames: Number
    frozen_frames: Number
    follows: Flag
    is_held: Flag


class _Steps(NamedTuple):
    """What `Scaler.follow` is told about a frame."""

    sent: Floats
    log_size: Floats
    usable: Flags
    has_stepped: Flags


@kernel
def _parts(state: Floats) -> ScalerState:
    """Return views of the parts of a state."""
    size = len(state) // _BLOCKS
    return ScalerState(
        previous=state[:size],
        centre=state[size : 2 * size],
        log_step=state[2 * size : 3 * size],
        level=state[3 * size : 4 * size],
        swing=state[4 * size : 5 * size],
        frames=state[5 * size : 6 * size],
        steps=state[6 * size : 7 * size],
        measured_centre=state[7 * size : 8 * size],
        measured_log_step=state[8 * size : 9 * size],
        frozen=state[9 * size :],
    )


@kernel
def _spread(weights: ScalerWeights, own: ScalerState, m: int) -> float:
    """Return one feature's spread in force."""
    return weights.spread_per_step[m] * math.exp(own.log_step[m])


@kernel
def _standardise(value: float, centre: float, spread: float) -> float:
    """Return a z-score, as `Scaler.standardise` does."""
    return clip((value - centre) / spread, -LARGEST_Z, LARGEST_Z)


@kernel
def to_model(
    weights: ScalerWeights, curves: CompressionWeights, state: Floats, values: Floats, means: Floats
) -> None:
    """Do what `Scaler.frames_to_model` does to `values`, and `means_to_model` to `means`."""
    own = _parts(state)
    for m in range(len(weights.centre)):
        spread = _spread(weights, own, m)
        means[m] = compress_mean(curves, m, _standardise(means[m], own.centre[m], spread))
        if not math.isnan(values[m]):
            values[m] = compress(curves, m, _standardise(values[m], own.centre[m], spread))


@kernel
def means_to_sender(
    weights: ScalerWeights, curves: CompressionWeights, state: Floats, means: Floats
) -> None:
    """Do what `Scaler.means_to_sender` does."""
    own = _parts(state)
    for m in range(len(weights.centre)):
        feature = own.centre[m] + expand_mean(curves, m, means[m]) * _spread(weights, own, m)
        means[m] = clip(feature, -MAX_FEATURE, MAX_FEATURE)


@kernel
def mark_astray(state: Floats, flags: Flags) -> None:
    """Set the flags of the features that `Scaler.astray` names, and leave the others."""
    own = _parts(state)
    for m in range(len(flags)):
        flags[m] |= max(abs(own.level[m]), abs(own.swing[m])) > 1


@kernel
def drifts(weights: ScalerWeights, state: Floats) -> bool:
    """Do what `Scaler.drifts` does."""
    own = _parts(state)
    moved = 0.0
    for m in range(len(weights.centre)):
        moved += abs(_standardise(weights.centre[m], own.centre[m], _spread(weights, own, m)))
    return moved > DRIFT_SDS * len(weights.centre) or _array_departure(weights, own) > 1


@kernel
def step(
    weights: ScalerWeights,
    curves: CompressionWeights,
    state: Floats,
    values: Floats,
    activity: Floats,
) -> Flags:
    """Do what `Scaler.step` does. Replace the values, set `activity`, and return the jumps."""
    size = len(values)
    own = _parts(state)
    numbers = empty(3, size)
    flags = np.zeros((4, size), dtype=np.bool_)
    steps = _Steps(sent=numbers[0], log_size=numbers[1], usable=flags[0], has_stepped=flags[1])
    previous = numbers[2]
    in_doubt = flags[2]
    has_jumped = flags[3]

    has_input = False
    is_still = True
    for m in range(size):
        is_observed = not math.isnan(values[m])
        steps.sent[m] = values[m] if is_observed else own.centre[m]
        previous[m] = (
            own.previous[m] if is_observed and own.previous[m] < _UNSEEN else steps.sent[m]
        )
        change = abs(steps.sent[m] - previous[m])
        steps.has_stepped[m] = change > LEAST_STEP and curves.varies[m] > 0
        steps.log_size[m] = math.log(max(change, LEAST_STEP))
        has_input |= is_observed
        is_still &= not steps.has_stepped[m]
    own.frozen[0] = own.frozen[0] + has_input if is_still else 0

    for m in range(size):
        is_observed = not math.isnan(values[m])
        steps.usable[m] = is_observed and own.frozen[0] <= weights.frozen_frames
        if is_observed:
            own.previous[m] = values[m]
        spread = _spread(weights, own, m)
        z = _standardise(steps.sent[m], own.centre[m], spread) * curves.varies[m]
        level = z * steps.usable[m] / weights.level_limit[m]
        own.level[m] = _averaged(own.level[m], level, weights.weight)
        if steps.has_stepped[m] or not steps.usable[m]:
            log_ratio = (steps.log_size[m] - own.log_step[m]) * steps.has_stepped[m]
            own.swing[m] = _averaged(
                own.swing[m], log_ratio / weights.swing_limit[m], weights.weight
            )

        value = compress(curves, m, z)
        before = compress(curves, m, _standardise(previous[m], own.centre[m], spread))
        log_gain = clip(own.log_step[m] - weights.log_step[m], -LOG_GAIN_BOUND, LOG_GAIN_BOUND)
        values[m] = value
        activity[m] = abs(value - before) * math.exp(log_gain)

    if weights.follows and not weights.is_held:
        _follow(weights, own, steps, in_doubt, has_jumped)
    for m in range(size):
        if not weights.follows and not weights.is_held:
            own.centre[m] = weights.centre[m]
            own.log_step[m] = weights.log_step[m]
            own.frames[m] = 0
        is_near = values[m] >= FAR_UNDER * weights.floor[m]
        is_trusted = steps.usable[m] and not in_doubt[m] and is_near
        values[m] = max(values[m], weights.floor[m]) if is_trusted else np.nan
    return has_jumped


@kernel
def _follow(
    weights: ScalerWeights, own: ScalerState, steps: _Steps, is_astray: Flags, has_jumped: Flags
) -> None:
    """Do what `Scaler.follow` does, and set the flags that it returns."""
    size = len(is_astray)
    array_departure = _array_departure(weights, own)
    is_any_due = False
    would_join = np.zeros((1, size), dtype=np.bool_)[0]
    for m in range(size):
        was_waiting = 0 < own.frames[m] < weights.patience
        threshold = LASTING_SHARE if was_waiting else 1.0
        is_astray[m] = max(abs(own.level[m]), abs(own.swing[m])) > threshold
        departs = is_astray[m] or array_departure > threshold
        goes_on = was_waiting == departs
        is_measured = steps.usable[m] and (departs or (goes_on and own.frames[m] > 0))
        counts_step = is_measured and steps.has_stepped[m] and goes_on
        own.frames[m] = min(own.frames[m] * goes_on + is_measured, weights.window_frames)
        own.steps[m] = min(own.steps[m] * goes_on + counts_step, weights.window_frames)

        if is_measured:
            reach = weights.reach[m] * _spread(weights, own, m)
            cut = clip(steps.sent[m], own.centre[m] - reach, own.centre[m] + reach)
            value = steps.sent[m] if departs else cut
            own.measured_centre[m] = _running_mean(own.measured_centre[m], value, own.frames[m])
        if not goes_on:
            own.measured_log_step[m] = own.log_step[m]
        if counts_step:
            log_step = _running_mean(own.measured_log_step[m], steps.log_size[m], own.steps[m])
            own.measured_log_step[m] = log_step
        has_jumped[m] = was_waiting and own.frames[m] >= weights.patience
        would_join[m] = was_waiting and departs
        is_any_due |= has_jumped[m]

    all_jump = is_any_due and array_departure > LASTING_SHARE
    for m in range(size):
        has_jumped[m] |= all_jump and would_join[m]
        if has_jumped[m]:
            own.frames[m] = weights.patience
            own.level[m] = 0
            own.swing[m] = 0
        if own.frames[m] >= weights.patience:
            own.centre[m] = own.measured_centre[m]
            own.log_step[m] = own.measured_log_step[m]


@kernel
def _averaged(average: float, departure: float, weight: float) -> float:
    """Return a running average after one more frame's departure."""
    cut = clip(departure, -LARGEST_DEPARTURE, LARGEST_DEPARTURE)
    return clip(average + weight * (cut - average), -LARGEST_AVERAGE, LARGEST_AVERAGE)


@kernel
def _array_departure(weights: ScalerWeights, own: ScalerState) -> float:
    """Return the departure of the features together. At their limit it is one."""
    size = len(weights.centre)
    level = 0.0
    swing = 0.0
    for m in range(size):
        level += abs(own.level[m])
        swing += abs(own.swing[m])
    usual = weights.array_usual
    limit = weights.array_limit
    return max(
        (level / size - usual[0]) / (limit[0] - usual[0]),
        (swing / size - usual[1]) / (limit[1] - usual[1]),
    )


@kernel
def _running_mean(mean: float, value: float, count: float) -> float:
    """Return the mean of `count` values, of which this is the newest."""
    return mean + (value - mean) / count if count > 1 else value
