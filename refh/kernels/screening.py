"""The kernel of `refh.screening`."""

import math

import numpy as np

from refh.arrays import Flags, Floats
from refh.kernels import (
    guards,
    health,
    readouts,
    recentring,
    scaling,
    tracking,
    uncertainty,
    watchdog,
)
from refh.kernels.compiling import kernel
from refh.kernels.functions import copy
from refh.kernels.guards import Channels
from refh.kernels.model import Weights
from refh.kernels.products import empty
from refh.kernels.tracking import Statistics
from refh.screening import FADED_RATIO


@kernel
def screen(model: Weights, states: Floats, frames: Floats) -> None:
    """Do what `refh.screening.screen` does. The counts are replaced by the frames for the model."""
    places = model.places
    facts = model.facts
    tracker = model.tracker
    monitor = model.monitor
    guard_weights = model.guards
    size = frames.shape[1]
    first_feature = size - facts.features
    channels = _room_for(size)
    is_recentred = len(model.recentring.mean) > 0 and not model.recentring.is_held
    targets = readouts.targets(model.targets, states[: len(states) * is_recentred], places.traces)

    for row in range(len(states)):
        state = states[row]
        frame = frames[row]
        alerts = 0
        _find_observed(frame, channels.was_sent)
        if facts.is_tracked:
            statistics = tracking.statistics_of(state[places.tracker], size)
            copy(frame, channels.activity)
            if facts.features:
                features = frame[first_feature:]
                activity = channels.activity[first_feature:]
                own = state[places.scaler]
                has_jumped = scaling.step(model.scaler, model.curves, own, features, activity)
                _forget(tracker.start_mean, tracker.start_variance, statistics, has_jumped)
            _look_at(frame, statistics, channels)
            frames_so_far = state[places.watchdog][watchdog.FRAMES]
            own = state[places.guards]
            is_burst, is_change = guards.step(
                guard_weights, own, channels, statistics.mean, tracker.counts, frames_so_far
            )
            alerts += watchdog.BURST * is_burst
            health.step(monitor, state[places.monitor], channels.activity, channels.genuine)
            health.find_dead(monitor, state[places.monitor], channels.dead)
            _admit(
                tracker.mean[: tracker.counts], statistics, guard_weights.ceiling, channels, frame
            )
            if not tracker.is_held:
                weight, gate = tracking.step(tracker, state[places.tracker], channels, is_change)
                if is_recentred:
                    own = state[places.recentring]
                    recentring.step(model.recentring, own, targets[row], weight, gate)
        else:
            _find_observed(frame, channels.usable)
            health.step(monitor, state[places.monitor], frame, channels.usable)
            health.find_dead(monitor, state[places.monitor], channels.dead)

        drifts = health.drifts(monitor, state[places.monitor])
        if facts.features:
            scaling.mark_astray(state[places.scaler], channels.unruly[first_feature:])
            drifts |= scaling.drifts(model.scaler, state[places.scaler])
        has_input = False
        has_bad_channels = False
        for n in range(size):
            has_input |= channels.usable[n]
            has_bad_channels |= (channels.unruly[n] | channels.dead[n]) & channels.was_sent[n]
        alerts += watchdog.DRIFT * drifts + watchdog.BAD_CHANNELS * has_bad_channels
        watchdog.step(model.watchdog, state[places.watchdog], has_input, alerts)
        if len(state[places.uncertainty]):
            uncertainty.step(model.uncertainty, state[places.uncertainty], channels.usable)


@kernel
def _room_for(size: int) -> Channels:
    """Return room for this many channels, with every flag false."""
    numbers = empty(4, size)
    flags = np.zeros((7, size), dtype=np.bool_)
    return Channels(
        sent=numbers[0],
        z=numbers[1],
        mapped=numbers[2],
        activity=numbers[3],
        was_sent=flags[0],
        observed=flags[1],
        genuine=flags[2],
        counted=flags[3],
        usable=flags[4],
        unruly=flags[5],
        dead=flags[6],
    )


@kernel
def _find_observed(frame: Floats, observed: Flags) -> None:
    """Set a flag for each value that is not NaN."""
    for n in range(len(frame)):
        observed[n] = not math.isnan(frame[n])


@kernel
def _forget(means: Floats, variances: Floats, statistics: Statistics, has_jumped: Flags) -> None:
    """Do what `Tracker.forgetting` does, given a new stream's statistics and the last flags."""
    first = len(means) - len(has_jumped)
    for m in range(len(has_jumped)):
        if has_jumped[m]:
            statistics.mean[first + m] = means[first + m]
            statistics.variance[first + m] = variances[first + m]


@kernel
def _look_at(frame: Floats, statistics: Statistics, channels: Channels) -> None:
    """Set the forms of a frame that the guards look at."""
    _find_observed(frame, channels.observed)
    for n in range(len(frame)):
        sent = frame[n] if channels.observed[n] else np.float32(0)
        channels.sent[n] = sent
        channels.z[n] = (sent - statistics.mean[n]) / math.sqrt(statistics.variance[n])
        channels.mapped[n] = sent * statistics.gain[n] + statistics.offset[n]


@kernel
def _admit(
    count_means: Floats, statistics: Statistics, ceiling: Floats, channels: Channels, frame: Floats
) -> None:
    """Take the dead and the faded channels out of the usable ones, and write the model's frame."""
    for n in range(len(count_means)):
        ratio = tracking.rate_ratio(count_means[n], statistics.gain[n], statistics.offset[n])
        channels.usable[n] &= not ratio < FADED_RATIO
    for n in range(len(frame)):
        channels.usable[n] &= not channels.dead[n]
        frame[n] = min(channels.mapped[n], ceiling[n]) if channels.usable[n] else np.float32(np.nan)
