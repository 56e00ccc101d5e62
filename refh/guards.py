"""Guards, which pick out the counts that a model should not believe.

What they reject is treated as missing, exactly as if the sender had sent null for it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from refh.arrays import Array, Floats, join, namespace, row_sums, split_columns
from refh.families import Family
from refh.weights import Stage

WILD_WEIGHT = 0.05
WILD_SHARE = 0.2
"""A channel is wild while this share of its recent counts are over its ceiling.

The newest count has `WILD_WEIGHT` in that share, so five in a row make a channel wild.
"""

FAR_OVER = 2.0
"""A count of this many times the ceiling is rejected at once. A smaller excess is only cut off."""

PATIENCE_SHARE = 0.5
"""A burst may last for this share of the frames that the stream has had, within the bounds."""


class Frame(NamedTuple):
    """One frame of each of B streams, in the forms that the guards look at. Each is (B, N)."""

    counts: Array  # as they were sent, with zero for a missing one and for a feature
    observed: Array  # false for a missing count
    z: Array  # z-scores by the stream's running statistics
    expected: Array  # the stream's running means, with zero for a feature
    mapped: Array  # the counts on the model's scale


class Verdict(NamedTuple):
    """What the guards make of one frame of each of B streams.

    Attributes:
        state: The guards' next states.
        is_burst: (B, 1). Whether the frame is part of a burst across the array.
        is_change: (B, 1). Whether it is as high as a burst, and that has gone on for too long.
        genuine: (B, N). The observed counts, unless the frame is a burst or the array is blank.
        counted: (B, N). Those of the genuine counts that may enter the running statistics.
        trusted: (B, N). Those of the genuine counts that the model may be given.
        wild: (B, N). The channels that are wild.
    """

    state: Array
    is_burst: Array
    is_change: Array
    genuine: Array
    counted: Array
    trusted: Array
    wild: Array


@dataclass(frozen=True, eq=False)
class Guards(Stage):
    """Watches for bursts across the array, for an array that is blank, and for wild channels.

    The state is each channel's recent share of counts over its ceiling, then the length of the
    present burst, and then the spikes that were expected since the array last fired.

    Attributes:
        ceiling: (N,). One more than each channel's largest count in training, on the model's scale.
        burst_level: A frame is a burst if over half of its channels have a z-score above this.
        least_patience: A burst that outlasts the guards' patience is taken for a change of rates.
            This is that patience in frames, for a new stream.
        most_patience: The same for a stream that has run for a while.
        blank_spikes: The array is blank once it has missed this many spikes in a row. That is how
            an unplugged headstage looks on a rig that goes on sending.
        is_count: (N,). One for a count and zero for a feature, which a lack of spikes does not
            make blank. It is None if there are no features.
    """

    ceiling: Array
    burst_level: float
    least_patience: float
    most_patience: float
    blank_spikes: float
    is_count: Array | None = None

    @property
    def size(self) -> int:
        return len(self.ceiling) + 2

    def is_possible(self, state: Floats, family: Family) -> bool:
        return bool(state.min() >= 0)

    def step(self, state: Array, frame: Frame, frames_so_far: Array) -> Verdict:
        """Judge a frame. `frames_so_far` is (B, 1): how many usable ones each stream has had."""
        channels = len(self.ceiling)
        over_share, burst_frames, missed_spikes = split_columns(state, [channels, 1, 1])

        # A few channels can be high by chance, so most of the array must take part in a burst.
        voters = row_sums(frame.observed, like=state).clip(min=channels / 2)
        high = row_sums((frame.z > self.burst_level) & frame.observed, like=state)
        is_high = 2 * high > voters
        burst_frames = (burst_frames + 1) * is_high
        patience = (PATIENCE_SHARE * frames_so_far).clip(self.least_patience, self.most_patience)
        is_burst = is_high & (burst_frames <= patience)

        is_quiet = row_sums(frame.counts, like=state) == 0
        expected_spikes = row_sums(frame.expected * frame.observed, like=state)
        missed_spikes = (missed_spikes + expected_spikes) * is_quiet
        is_blank = missed_spikes > self.blank_spikes
        if self.is_count is not None:
            is_blank = is_blank & (self.is_count > 0)
        genuine = frame.observed & ~(is_burst | is_blank)

        # A channel that is not heard from is slowly given the benefit of the doubt.
        is_over = (frame.mapped > self.ceiling) & genuine
        over_share = over_share * (1 - WILD_WEIGHT)
        over_share = namespace(state).where(is_over, over_share + WILD_WEIGHT, over_share)
        wild = self.wild(over_share)
        return Verdict(
            state=join([over_share, burst_frames, missed_spikes]),
            is_burst=is_burst,
            is_change=is_high & ~is_burst,
            genuine=genuine,
            # After a change of rates, the statistics need the high counts in order to follow it.
            counted=genuine & (is_high | ~is_over),
            trusted=genuine & ~wild & (frame.mapped <= self._far_over),
            wild=wild,
        )

    def wild(self, state: Array) -> Array:
        """Return (B, N) flags for the channels that are wild."""
        return state[:, : len(self.ceiling)] > WILD_SHARE

    @cached_property
    def _far_over(self) -> Array:
        return FAR_OVER * self.ceiling
