"""Scaling: taking real-valued features from the sender's units to the model's, and back.

    feature as sent -> (feature - centre) / spread -> `refh.compression` -> guards and tracker

The tracker follows a slow drift of the result, as it does for counts. But unlike a count, a feature
can jump to any other scale and offset, as when an amplifier's gain or a unit is changed. The scaler
notices such a jump, measures the feature again for a few seconds, and goes on from there.

A spread is followed through the feature's steps, which are its changes from frame to frame. The
mean logarithm of their sizes ignores an offset, is hardly moved by an outlier or by slow behaviour,
and rises by exactly log(a) when the feature is multiplied by a.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from refh.arrays import Array, Floats, join, namespace, row_sums, split_columns
from refh.compression import Compression
from refh.families import MAX_FEATURE, Family
from refh.weights import Stage

LEAST_STEP = 1e-30
"""A smaller change of a feature counts as none."""

_LOG_STEP_BOUND = 75.0
LOG_GAIN_BOUND = 10.0
LARGEST_Z = 1e6
"""These keep every quotient within float32."""

UNSEEN = 2 * MAX_FEATURE
"""Stands for the previous value of a feature that has had none."""

# A departure is in units of its limit. One frame's is cut at the first of these and the running
# average at the second, so that neither an outlier nor a short burst is remembered for long.
LARGEST_DEPARTURE = 3.0
LARGEST_AVERAGE = 1.25

LASTING_SHARE = 0.6
"""A departure that has passed its limit lasts until it falls to this share of the limit."""

FAR_UNDER = 2.0
"""A value of this many times the floor is rejected. One that is less far under it is cut off."""

_REACH = 2.0
"""An outlier moves a centre no more than a value at this many times the range of training."""

DRIFT_SDS = 1.0
"""The features have drifted once their centres have moved this far on average."""


class ScalerState(NamedTuple):
    """The parts of a scaler's state. Each is (B, M), but for the last."""

    previous: Array  # the last value that was sent
    centre: Array  # in force
    log_step: Array  # in force: the mean logarithm of the size of a step
    level: Array  # the recent z-scores, over their limit
    swing: Array  # the recent logarithms of the steps less `log_step`, over their limit
    frames: Array  # how long the feature has been measured since a jump, or zero if it is not
    steps: Array  # how many steps it has made in that time
    measured_centre: Array
    measured_log_step: Array
    frozen: Array  # (B, 1): the frames since any feature changed


class Scaled(NamedTuple):
    """What a scaler makes of one frame of each of B streams. All but `state` are (B, M)."""

    state: Array  # its next states
    values: Array  # on the model's scale, with NaN for those that are missing or rejected
    activity: Array  # the size of each step on that scale, which health takes in place of a count
    has_jumped: Array  # true where a new centre and spread came into force with this frame


@dataclass(frozen=True, eq=False)
class Scaler(Compression, Stage):
    """Keeps the centre and the spread of each of a stream's M features, the last M of a frame.

    Attributes:
        centre: (M,). The means that a new stream expects, in the sender's units.
        log_step: (M,). The mean logarithms of the sizes of their steps.
        spread_per_step: (M,). A spread is this many times exp(`log_step`).
        level_limit: (M,). A running average of the z-scores beyond this is a departure.
        swing_limit: (M,). The same for the logarithms of the steps.
        array_usual: (2,). The usual size of each kind of departure, averaged over the features.
        array_limit: (2,). An average beyond this is a departure of all the features.
        weight: The weight of the newest frame in those running averages.
        patience: A departure that lasts for this many frames is a jump.
        window_frames: The most frames that a measured centre or spread rests on.
        frozen_frames: If no feature changes for longer than this, they are all missing.
        follows: Whether jumps are followed. Otherwise the values at the start stay in force.
    """

    centre: Array
    log_step: Array
    spread_per_step: Array
    level_limit: Array
    swing_limit: Array
    array_usual: Array
    array_limit: Array
    weight: float
    patience: float
    window_frames: float
    frozen_frames: float
    follows: bool

    is_held: ClassVar[bool] = False
    """Whether it is the subclass for a stream whose tracking is on hold."""

    @property
    def features(self) -> int:
        """M, the number of features."""
        return len(self.centre)

    @property
    def size(self) -> int:
        return sum(self._widths)

    def parts(self, state: Array) -> ScalerState:
        """Return a view of each part of (B, `size`) states."""
        return ScalerState(*split_columns(state, self._widths))

    def initial_state(self, mean_counts: Array) -> Array:
        return self.start[0]

    def is_possible(self, state: Floats, family: Family) -> bool:
        """Say whether no count of frames is negative, and every value is within its bounds."""
        parts = self.parts(state[None])
        tallies = join([parts.frames, parts.steps, parts.frozen])
        log_steps = join([parts.log_step, parts.measured_log_step])
        averages = join([parts.level, parts.swing])
        return bool(
            tallies.min() >= 0
            and abs(state).max() <= 2 * UNSEEN
            and abs(log_steps).max() <= _LOG_STEP_BOUND
            and abs(averages).max() <= LARGEST_AVERAGE
        )

    def spread(self, state: Array) -> Array:
        """Return the (B, M) spreads in force, in the sender's units."""
        return self.spread_per_step * namespace(state).exp(self.parts(state).log_step)

    def standardise(self, state: Array, features: Array) -> Array:
        """Return the z-scores of (B, M) features, by the centres and the spreads in force."""
        spread = self.spread(state)
        bound = LARGEST_Z * spread
        return (features - self.parts(state).centre).clip(-bound, bound) / spread

    def frames_to_model(self, state: Array, frames: Array) -> Array:
        """Return (B, N + M) frames with their features on the model's scale."""
        return self._on_features(frames, lambda own: self.compress(self.standardise(state, own)))

    def frames_to_sender(self, state: Array, frames: Array) -> Array:
        """Return (B, N + M) frames with their features in the sender's units."""
        return self._on_features(frames, lambda own: self._in_units(state, self.expand(own)))

    def means_to_model(self, state: Array, means: Array) -> Array:
        """Do what `frames_to_model` does, for expected frames."""
        return self._on_features(
            means, lambda own: self.compress_mean(self.standardise(state, own))
        )

    def means_to_sender(self, state: Array, means: Array) -> Array:
        """Do what `frames_to_sender` does, for expected frames."""
        return self._on_features(means, lambda own: self._in_units(state, self.expand_mean(own)))

    def astray(self, state: Array) -> Array:
        """Return (B, M) flags for the features that have lately been beyond their own limits."""
        return self._departure(self.parts(state)) > 1

    def drifts(self, state: Array) -> Array:
        """Return (B, 1) flags for the streams whose features have left where they started."""
        parts = self.parts(state)
        moved = namespace(state).abs(self.standardise(state, self.centre))
        has_moved = row_sums(moved, like=state) > DRIFT_SDS * self.features
        return has_moved | (self._array_departure(parts) > 1)

    def step(self, state: Array, features: Array) -> Scaled:
        """Scale (B, M) features, which are NaN where missing, and look for a jump in them."""
        xp = namespace(state)
        before = self.parts(state)
        observed = ~xp.isnan(features)
        sent = xp.where(observed, features, before.centre)
        previous = xp.where(observed & (before.previous < UNSEEN), before.previous, sent)
        size = xp.abs(sent - previous)
        has_stepped = (size > LEAST_STEP) & (self.varies > 0)
        log_size = xp.log(size.clip(min=LEAST_STEP))

        # A rig that has lost its amplifier may go on sending zeros, or its last values.
        is_still = row_sums(has_stepped, like=state) == 0
        frozen = (before.frozen + (row_sums(observed, like=state) > 0)) * is_still
        usable = observed & (frozen <= self.frozen_frames)

        z = self.standardise(state, sent) * self.varies
        log_ratio = (log_size - before.log_step) * has_stepped
        swing = self._averaged(before.swing, log_ratio / self.swing_limit)
        after = before._replace(
            previous=xp.where(observed, sent, before.previous),
            # A feature that is missing is slowly given the benefit of the doubt.
            level=self._averaged(before.level, z * usable / self.level_limit),
            swing=xp.where(usable & ~has_stepped, before.swing, swing),
            frozen=frozen,
        )
        after, in_doubt, has_jumped = self.follow(after, sent, log_size, usable, has_stepped)

        values = self.compress(z)
        step_on_scale = xp.abs(values - self.compress(self.standardise(state, previous)))
        # Health is on the sender's scale, so it sees a change of gain that has been followed.
        gain = xp.exp((before.log_step - self.log_step).clip(-LOG_GAIN_BOUND, LOG_GAIN_BOUND))
        is_trusted = usable & ~in_doubt & (values >= FAR_UNDER * self.floor)
        return Scaled(
            state=join(list(after)),
            values=xp.where(is_trusted, xp.maximum(values, self.floor), xp.nan),
            activity=step_on_scale * gain,
            has_jumped=has_jumped,
        )

    def follow(
        self, parts: ScalerState, sent: Array, log_size: Array, usable: Array, has_stepped: Array
    ) -> tuple[ScalerState, Array, Array]:
        """Measure the features that have departed, and put a lasting departure into force.

        Returns:
            The next parts, and (B, M) flags for the features that are not to be believed in this
            frame, and for those that have just jumped.
        """
        xp = namespace(sent)
        if not self.follows:
            never = usable & ~usable
            return self.uncorrected(parts), never, never

        was_waiting = (parts.frames > 0) & (parts.frames < self.patience)
        threshold = xp.where(was_waiting, LASTING_SHARE + 0 * sent, 1)
        is_astray = self._departure(parts) > threshold
        array_departure = self._array_departure(parts)
        departs = is_astray | (array_departure > threshold)
        # A measurement starts afresh with a departure, and is dropped if that ends too soon.
        goes_on = was_waiting == departs
        is_measured = usable & (departs | (goes_on & (parts.frames > 0)))
        # The first step may be the jump itself, and a sparse feature has few others.
        counts_step = is_measured & has_stepped & goes_on
        frames = (parts.frames * goes_on + is_measured).clip(max=self.window_frames)
        steps = (parts.steps * goes_on + counts_step).clip(max=self.window_frames)

        # The weight of the newest value is 1 / n, so the first one replaces what was there.
        reach = self.reach * self.spread_per_step * xp.exp(parts.log_step)
        cut = sent.clip(parts.centre - reach, parts.centre + reach)
        value = xp.where(departs, sent, cut)
        centre = _running_mean(parts.measured_centre, value, frames, is_measured)
        old_log_step = xp.where(goes_on, parts.measured_log_step, parts.log_step)
        log_step = _running_mean(old_log_step, log_size, steps, counts_step)

        # If the whole array has departed, the first feature to jump takes the others with it.
        is_due = was_waiting & (frames >= self.patience)
        all_jump = (row_sums(is_due, like=sent) > 0) & (array_departure > LASTING_SHARE)
        has_jumped = is_due | (all_jump & was_waiting & departs)
        frames = xp.where(has_jumped, self.patience, frames)
        is_in_force = frames >= self.patience
        after = parts._replace(
            centre=xp.where(is_in_force, centre, parts.centre),
            log_step=xp.where(is_in_force, log_step, parts.log_step),
            level=parts.level * ~has_jumped,
            swing=parts.swing * ~has_jumped,
            frames=frames,
            steps=steps,
            measured_centre=centre,
            measured_log_step=log_step,
        )
        return after, is_astray, has_jumped

    def uncorrected(self, parts: ScalerState) -> ScalerState:
        """Return the parts with the centres and the spreads of a new stream in force."""
        zeros = 0 * parts.frames
        return parts._replace(
            centre=self.centre + zeros, log_step=self.log_step + zeros, frames=zeros
        )

    def _on_features(self, frames: Array, convert: Callable[[Array], Array]) -> Array:
        return join([frames[:, : -self.features], convert(frames[:, -self.features :])])

    def _in_units(self, state: Array, z: Array) -> Array:
        """Return the (B, M) features that have these z-scores."""
        features = self.parts(state).centre + z * self.spread(state)
        return features.clip(-MAX_FEATURE, MAX_FEATURE)

    def _averaged(self, average: Array, departure: Array) -> Array:
        """Return the running averages after one more frame's departures."""
        cut = departure.clip(-LARGEST_DEPARTURE, LARGEST_DEPARTURE)
        moved = average + self.weight * (cut - average)
        return moved.clip(-LARGEST_AVERAGE, LARGEST_AVERAGE)

    def _departure(self, parts: ScalerState) -> Array:
        """Return each feature's larger departure. At its limit it is one."""
        xp = namespace(parts.level)
        return xp.maximum(xp.abs(parts.level), xp.abs(parts.swing))

    def _array_departure(self, parts: ScalerState) -> Array:
        """Return the (B, 1) departures of the features together. At their limit they are one."""
        xp = namespace(parts.level)
        totals = [row_sums(xp.abs(own), like=own) for own in (parts.level, parts.swing)]
        excess = (join(totals) / self.features - self.array_usual) / self._array_margin
        return xp.amax(excess, 1)[:, None]

    @cached_property
    def start(self) -> Array:
        """The (1, `size`) state of a new stream."""
        xp = namespace(self.centre)
        zeros = xp.zeros_like(self.centre)
        start = ScalerState(
            previous=zeros + UNSEEN,
            centre=self.centre,
            log_step=self.log_step,
            level=zeros,
            swing=zeros,
            frames=zeros,
            steps=zeros,
            measured_centre=self.centre,
            measured_log_step=self.log_step,
            frozen=zeros[:1],
        )
        return xp.concatenate(list(start))[None]

    @cached_property
    def _widths(self) -> list[int]:
        return [self.features] * (len(ScalerState._fields) - 1) + [1]

    @cached_property
    def floor(self) -> Array:
        """(M,). One less than each feature's smallest value in training, on the model's scale."""
        return self.compress(self.lowest) - 1

    @cached_property
    def reach(self) -> Array:
        """(M,). The largest z-score with which a value can enter a measured centre."""
        return _REACH * (self.highest - self.lowest)

    @cached_property
    def _array_margin(self) -> Array:
        return self.array_limit - self.array_usual


def _running_mean(mean: Array, value: Array, count: Array, counted: Array) -> Array:
    """Return the mean of `count` values, of which this is the newest, where it is counted."""
    weight = counted / count.clip(min=1)
    return namespace(mean).where(weight < 1, mean + weight * (value - mean), value)
