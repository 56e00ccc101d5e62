"""Re-centring: correcting the decoded values for what rate tracking leaves behind.

Tracking restores each channel's mean and spread, but not how the channels vary together. On another
day a decoder's outputs therefore have an offset, and are usually too small. So each stream also
follows the mean and the variance of the decoder's own R targets, and reports

    target * gain + offset
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from refh.arrays import Array, Floats, join, namespace, split_columns
from refh.families import Family
from refh.weights import Stage

LARGEST_GAIN = 1.4
"""The gain stays between this and its inverse."""

TINY = 1e-6


class RecentringState(NamedTuple):
    """The parts of the state. Each is (B, R), in standard deviations of the training targets."""

    mean: Array
    variance: Array
    gain: Array  # the correction in force
    offset: Array


@dataclass(frozen=True, eq=False)
class Recentring(Stage):
    """Keeps the running statistics of a stream's targets, and the correction that follows.

    The correction removes all of the offset. It restores only half of a change in spread, on a log
    scale, because a part of that change is in what the user does.

    Attributes:
        mean: (R,). The mean of the decoder's targets in training.
        sd: (R,). Their standard deviation.
        is_corrected: (R,). One for a target that is corrected, and zero for one that is not.
    """

    mean: Array
    sd: Array
    is_corrected: Array

    is_held: ClassVar[bool] = False
    """Whether it is the subclass for a stream whose tracking is on hold."""

    @property
    def size(self) -> int:
        return len(RecentringState._fields) * len(self.mean)

    def parts(self, state: Array) -> RecentringState:
        """Return a view of each part of (B, `size`) states."""
        widths = [len(self.mean)] * len(RecentringState._fields)
        return RecentringState(*split_columns(state, widths))

    def initial_state(self, mean_counts: Array) -> Array:
        return self._start

    def is_possible(self, state: Floats, family: Family) -> bool:
        return bool(self.parts(state[None]).variance.min() >= 0)

    def step(self, state: Array, targets: Array, weight: Array, gate: Array) -> Array:
        """Return the states after a frame.

        Args:
            state: The (B, `size`) states before it.
            targets: The decoder's (B, R) targets, uncorrected.
            weight: (B, 1). The frame's weight in the running statistics.
            gate: (B, 1). From zero to one, how much of its correction the tracker applies.
        """
        xp = namespace(state)
        before = self.parts(state)
        errors = (targets - self.mean) / self.sd - before.mean
        mean = before.mean + weight * errors
        variance = before.variance + weight * (errors * errors - before.variance)

        sd = xp.sqrt(variance + TINY)
        full_gain = (1 / xp.sqrt(sd)).clip(1 / LARGEST_GAIN, LARGEST_GAIN)
        share = gate * self.is_corrected
        gain = 1 + share * (full_gain - 1)
        return join([mean, variance, gain, -share * full_gain * mean])

    def correct(self, state: Array, targets: Array) -> Array:
        """Return the (B, R) targets with the correction in force."""
        parts = self.parts(state)
        return targets + (parts.gain - 1) * (targets - self.mean) + parts.offset * self.sd

    @cached_property
    def _start(self) -> Array:
        """The (`size`,) state of a new stream, which applies no correction."""
        xp = namespace(self.mean)
        zeros = xp.zeros_like(self.mean)
        ones = xp.ones_like(self.mean)
        return xp.concatenate(RecentringState(mean=zeros, variance=ones, gain=ones, offset=zeros))
