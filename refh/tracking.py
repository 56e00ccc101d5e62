"""Rate tracking: following a stream's channels, and correcting for how they have changed.

From day to day, a channel's rate and spread change far more than its tuning does. So each stream
keeps a running mean and variance of every channel, and the model is given

    count * gain + offset

which has the mean and the variance that the model was trained on. Real-valued features are
tracked in the same way, once `refh.scaling` has brought them near the model's scale.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from refh.arrays import Array, Floats, join, namespace, row_sums, split_columns
from refh.families import Family
from refh.weights import Stage

# The correction is phased in as a shift goes from once to 1.5 times the largest in training.
GATE_SLOPE = 2.0

# The user is at rest when the recent activity is under the first of these shares of the usual
# activity, and at work when it is over the second.
RESTING_SHARE = 0.5
WORKING_SHARE = 0.65

WEIGHT_AT_REST = 0.05
"""A frame at rest still counts for this much, so that a wrong guess does not last for ever."""

RAISED_RATIO = 1.5
COLLAPSED_SHARE = 0.5
"""Rates that were that many times their start, and then fall to this share, were noise."""

FRAMES_KEPT_AT_A_CHANGE = 10.0
"""When the whole array's rates jump, the old statistics count for only this many frames."""

LEAST_SHARE = 0.25
"""An expected count is mapped back to no less than this share of what its ratio would give."""

TINY = 1e-9


class TrackerState(NamedTuple):
    """The parts of a tracker's state, for B streams, N channels and J patterns of activity."""

    mean: Array  # (B, N): the running means
    variance: Array  # (B, N): the running variances, with the floor added
    evidence: Array  # (B, N): how many frames those rest on
    gain: Array  # (B, N): the correction in force
    offset: Array  # (B, N)
    fast: Array  # (B, J): a fast running average of each pattern
    slow: Array  # (B, J): a slow one
    recent_activity: Array  # (B, 1): how far the two have lately been apart
    usual_activity: Array  # (B, 1): the same over the tracker's window
    recent_rate: Array  # (B, 1): the array's recent rate, over its rate at the start


class Tracked(NamedTuple):
    """What a tracker makes of one frame of each of B streams."""

    state: Array  # (B, size): its next states
    weight: Array  # (B, 1): the frame's weight in a running average over the whole window
    gate: Array  # (B, 1): how far the gate is open, from zero to one, on average over the channels


@dataclass(frozen=True, eq=False)
class Tracker(Stage):
    """Keeps a stream's running statistics, and the correction that follows from them.

    Behaviour moves the running means too, so two rules keep the tracker from correcting for it.

    - The correction is gated. It stays as it was at the start until the means have shifted
      further than they ever did in training after as many frames.
    - Frames count for little while the user rests. Rest shows as a lack of movement along the
      strongest patterns of population activity.

    Attributes:
        mean: (N,). The means on the model's scale.
        variance: (N,). The variances on that scale, with the floor added.
        start_mean: (N,). The means that a new stream expects, on the sender's scale. They are the
            model's own, unless it was trained on several days or has been calibrated.
        start_variance: (N,). The variances that go with them, with the floor added.
        ages: (A,). Increasing numbers of frames of evidence, at which the limits are given.
        limits: (A, 2). At each age, the largest shift of the running means in training, in
            standard deviations: averaged over the channels, and of any one channel.
        patterns: (N, J). The strongest patterns of the z-scores.
        activity: The mean activity along those patterns in training.
        floor: Added to each variance, so that a lone spike is not a huge z-score.
        prior_frames: How many frames the values at the start count for.
        window_frames: The most frames that the running statistics rest on.
        fast_weight: The weight of the newest frame in the fast average of a pattern.
        slow_weight: Its weight in the slow average, the recent activity and the recent rate.
        follows: Whether the correction follows the running statistics, or stays as it starts.
        is_count: (N,). One for a count and zero for a feature, which has no rate. It is None if
            there are no features.
    """

    mean: Array
    variance: Array
    start_mean: Array
    start_variance: Array
    ages: Array
    limits: Array
    patterns: Array
    activity: float
    floor: float
    prior_frames: float
    window_frames: float
    fast_weight: float
    slow_weight: float
    follows: bool
    is_count: Array | None = None

    is_held: ClassVar[bool] = False
    """Whether it is the subclass for a stream whose tracking is on hold."""

    @property
    def size(self) -> int:
        return sum(self._widths)

    def parts(self, state: Array) -> TrackerState:
        """Return a view of each part of (B, `size`) states."""
        return TrackerState(*split_columns(state, self._widths))

    def initial_state(self, mean_counts: Array) -> Array:
        return self.start[0]

    def is_possible(self, state: Floats, family: Family) -> bool:
        """Say whether everything that a step divides by is positive, and no mean is negative."""
        parts = self.parts(state[None])
        divisors = join([parts.variance, parts.evidence, parts.gain])
        others = join([self.of_counts(parts.mean), parts.recent_activity, parts.usual_activity])
        return bool(divisors.min() >= TINY and others.min() >= 0)

    def standardise(self, state: Array, counts: Array) -> Array:
        """Return the (B, N) z-scores of counts, by the running statistics."""
        parts = self.parts(state)
        return (counts - parts.mean) / namespace(state).sqrt(parts.variance)

    def to_model(self, state: Array, counts: Array) -> Array:
        """Map (B, N) counts from the sender's scale to the model's."""
        parts = self.parts(state)
        return counts * parts.gain + parts.offset

    def to_sender(self, state: Array, expected: Array, family: Family) -> Array:
        """Map (B, N) expected counts from the model's scale to the sender's.

        The inverse of `to_model` can give a rate below zero, so it has a floor.
        """
        parts = self.parts(state)
        inverse = (expected - parts.offset) / parts.gain
        floor = expected * (LEAST_SHARE * self.rate_ratios(state))
        if self.is_count is not None:
            floor = namespace(state).where(self.is_count > 0, floor, inverse)
        return family.clip_mean(namespace(state).maximum(inverse, floor))

    def rate_ratios(self, state: Array) -> Array:
        """Return each channel's mean as the correction has it, over its mean for the model.

        A feature's is one.
        """
        parts = self.parts(state)
        if self.is_count is None:
            return (self.mean - parts.offset) / (parts.gain * self.mean)
        xp = namespace(state)
        mean = xp.where(self.is_count > 0, self.mean, 1)
        return xp.where(self.is_count > 0, (mean - parts.offset) / (parts.gain * mean), 1)

    def of_counts(self, values: Array) -> Array:
        """Return (..., N) values with zero in place of each feature's."""
        return values if self.is_count is None else values * self.is_count

    def forgetting(self, state: Array, forgotten: Array) -> Array:
        """Return the states with a new stream's statistics for the channels with (B, N) flags."""
        xp = namespace(state)
        parts = self.parts(state)
        mean = xp.where(forgotten, self.start_mean, parts.mean)
        variance = xp.where(forgotten, self.start_variance, parts.variance)
        return join(list(parts._replace(mean=mean, variance=variance)))

    def step(
        self, state: Array, counts: Array, z: Array, counted: Array, is_change: Array
    ) -> Tracked:
        """Add a frame to the running statistics, and update the correction.

        Args:
            state: The (B, `size`) states before it.
            counts: The (B, N) counts, with no NaN.
            z: Their z-scores, as `standardise` gives them.
            counted: (B, N). True where a count is to enter the statistics.
            is_change: (B, 1). True where the whole array's rates have jumped and stayed up.
        """
        xp = namespace(state)
        before = self.parts(state)
        has_input = row_sums(counted, like=state).clip(max=1)
        slow_weight = self.slow_weight * has_input

        projected = (z * counted) @ self.patterns
        fast = before.fast + self.fast_weight * has_input * (projected - before.fast)
        slow = before.slow + slow_weight * (projected - before.slow)
        moved = fast - slow
        activity = xp.sqrt(row_sums(moved * moved, like=state))
        recent = before.recent_activity + slow_weight * (activity - before.recent_activity)
        share = recent / (before.usual_activity + TINY)
        working = (share - RESTING_SHARE) / (WORKING_SHARE - RESTING_SHARE)
        frame_weight = working.clip(WEIGHT_AT_REST, 1) * has_input

        # The weight of the newest frame is 1 / n until n reaches the window.
        weights = counted * frame_weight
        evidence = (before.evidence + weights).clip(max=self.window_frames)
        evidence = xp.where(is_change, FRAMES_KEPT_AT_A_CHANGE, evidence)
        weights = weights / evidence
        errors = counts - before.mean
        mean = before.mean + weights * errors
        variance = before.variance + weights * (errors * errors + self.floor - before.variance)
        age = xp.amax(evidence, 1)[:, None]
        usual = before.usual_activity + frame_weight / age * (activity - before.usual_activity)

        expected_total = row_sums(counted * self.start_rates, like=state) + TINY
        rate = row_sums(counted * self.of_counts(counts), like=state) / expected_total
        recent_rate = before.recent_rate + slow_weight * (rate - before.recent_rate)
        recent_rate = xp.where(is_change, rate, recent_rate)

        after = before._replace(
            mean=mean,
            variance=variance,
            evidence=evidence,
            fast=fast,
            slow=slow,
            recent_activity=recent,
            usual_activity=usual,
            recent_rate=recent_rate,
        )
        tracked = self.corrected(after, age, weight=frame_weight / self.window_frames)
        starts_again = self._learned_noise(mean, recent_rate)
        return tracked._replace(state=xp.where(starts_again, self.start, tracked.state))

    def corrected(self, parts: TrackerState, age: Array, weight: Array) -> Tracked:
        """Return the states with the correction that their statistics call for.

        `age` is (B, 1): the most evidence that any channel has. `weight` is passed on.
        """
        gate = self._gate(parts.mean, age) if self.follows else 0 * parts.mean
        gain, offset = self._map_from(
            mean=self.start_mean + gate * (parts.mean - self.start_mean),
            variance=self.start_variance + gate * (parts.variance - self.start_variance),
        )
        state = join(list(parts._replace(gain=gain, offset=offset)))
        return Tracked(state, weight, gate=row_sums(gate, like=state) / len(self.mean))

    def _gate(self, mean: Array, age: Array) -> Array:
        """Return the (B, N) shares of their shifts that the channels are to be corrected for."""
        xp = namespace(mean)
        distances = xp.abs(mean - self.start_mean) / self.start_sd
        mean_distance = row_sums(distances, like=mean) / len(self.mean)
        # The limits are interpolated between the ages, and are constant beyond them.
        passed = ((age - self.ages[:-1]) / self._age_steps).clip(0, 1)
        limits = self.limits[0] + passed @ self._limit_steps
        excess = xp.maximum(mean_distance / limits[:, :1], distances / limits[:, 1:])
        return (GATE_SLOPE * (excess - 1)).clip(0, 1)

    def _map_from(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the gain and the offset that take these statistics to the model's."""
        gain = namespace(mean).sqrt(self.variance / variance)
        return gain, self.mean - mean * gain

    def _learned_noise(self, mean: Array, recent_rate: Array) -> Array:
        """Say whether the statistics have followed a long spell of noise that is now over.

        Its variance would take many minutes to leave them, so the tracker then starts again.
        """
        tracked_rate = row_sums(self.of_counts(mean), like=mean) / self.start_total
        return (tracked_rate > RAISED_RATIO) & (recent_rate < COLLAPSED_SHARE * tracked_rate)

    @cached_property
    def _widths(self) -> list[int]:
        channels, patterns = self.patterns.shape
        return [channels] * 5 + [patterns] * 2 + [1] * 3

    @cached_property
    def start(self) -> Array:
        """The (1, `size`) state of a new stream."""
        xp = namespace(self.mean)
        gain, offset = self._map_from(self.start_mean, self.start_variance)
        one = xp.ones_like(self.mean[:1])
        at_zero = xp.zeros_like(self.patterns[0])
        start = TrackerState(
            mean=self.start_mean,
            variance=self.start_variance,
            evidence=xp.full_like(self.mean, self.prior_frames),
            gain=gain,
            offset=offset,
            fast=at_zero,
            slow=at_zero,
            recent_activity=self.activity * one,
            usual_activity=self.activity * one,
            recent_rate=one,
        )
        return xp.concatenate(list(start))[None]

    @cached_property
    def start_sd(self) -> Array:
        """The (N,) standard deviations that a new stream expects."""
        return namespace(self.mean).sqrt(self.start_variance)

    @cached_property
    def start_total(self) -> Array:
        """The count over all the channels that a new stream expects in a frame."""
        return self.start_rates.sum() + TINY

    @cached_property
    def start_rates(self) -> Array:
        """The (N,) means that a new stream expects, with zero for a feature."""
        return self.of_counts(self.start_mean)

    @cached_property
    def _age_steps(self) -> Array:
        return self.ages[1:] - self.ages[:-1]

    @cached_property
    def _limit_steps(self) -> Array:
        return self.limits[1:] - self.limits[:-1]
