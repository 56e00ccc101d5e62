"""The watchdog, which brings a stream without input to rest, and keeps a frame's alerts."""

from dataclasses import dataclass
from typing import NamedTuple

from refh.arrays import FLOAT_BYTES, Array, Floats, join, split_columns
from refh.families import Family
from refh.weights import Stage

ALERTS = ("no_input", "burst", "bad_channels", "drift", "recording_full")
"""A state holds a frame's alerts as one number, in which the alert at index n is worth 2**n.

Stored states and the binary form depend on this order, so add a new alert at the end.
"""

ALERT_S = 0.25
"""A stream that has had no usable count for this long raises `no_input`."""

COAST_S = 1.0
"""Through a gap of up to this long, the model runs on its own predictions."""

FADE_S = 0.5
"""The decoded values then fade to their training means, in this time."""

JUDGE_S = 10.0
"""A stream's health is judged once it has had this much input."""

_MIN_ALERT_FRAMES = 2
_MIN_JUDGE_FRAMES = 20

_NEVER = 2**24
"""A count of frames that float32 cannot go beyond, one at a time."""


class WatchdogState(NamedTuple):
    """The parts of a watchdog's state. Each is (B, 1)."""

    idle: Array  # the frames since the last one that had a usable count
    frames: Array  # the frames that had one
    alerts: Array  # those of the last frame


@dataclass(frozen=True, eq=False)
class Watchdog(Stage):
    """Counts a stream's frames with and without input. Its fields are the times above."""

    alert_frames: int
    coast_frames: int
    fade_frames: int
    judge_frames: int

    @classmethod
    def for_bins(cls, bin_s: float, images: bool) -> "Watchdog":
        """Return the watchdog for a bin width. Images drive nothing, and never come to rest."""
        return cls(
            alert_frames=max(round(ALERT_S / bin_s), _MIN_ALERT_FRAMES),
            coast_frames=_NEVER if images else max(round(COAST_S / bin_s), 1),
            fade_frames=_NEVER if images else max(round(FADE_S / bin_s), 1),
            judge_frames=max(round(JUDGE_S / bin_s), _MIN_JUDGE_FRAMES),
        )

    @property
    def size(self) -> int:
        return len(WatchdogState._fields)

    def parts(self, state: Array) -> WatchdogState:
        """Return a view of each part of (B, 3) states."""
        return WatchdogState(*split_columns(state, [1] * self.size))

    def is_possible(self, state: Floats, family: Family) -> bool:
        alerts = self.parts(state[None]).alerts.item()
        return bool(state.min() >= 0) and alerts in range(2 ** len(ALERTS))

    def step(self, state: Array, has_input: Array, raised: dict[str, Array]) -> Array:
        """Return the states after a frame.

        Args:
            state: The (B, 3) states before it.
            has_input: (B, 1). Whether the frame had any usable count.
            raised: By name, (B, 1) flags for the alerts that other stages raise.
        """
        before = self.parts(state)
        idle = (before.idle + 1) * ~has_input
        one = 0 * idle + 1  # Times a flag, it gives a number of the state's dtype.
        alerts = one * (idle >= self.alert_frames)
        for name, is_raised in raised.items():
            alerts = alerts + one * is_raised * 2 ** ALERTS.index(name)
        return join([idle, before.frames + has_input, alerts])

    def liveness(self, state: Array) -> Array:
        """Return (B, 1) values that are one while a stream coasts, and fall to zero at rest."""
        faded = (self.parts(state).idle - self.coast_frames) / self.fade_frames
        return 1 - faded.clip(0, 1)

    def is_at_rest(self, state: Array) -> Array:
        """Return (B, 1) flags for the streams whose decoded values have faded entirely."""
        return self.parts(state).idle >= self.coast_frames + self.fade_frames


def with_new_watchdog(state: bytes) -> bytes:
    """Migrate a state of format version 1, which ends just where the watchdog's part begins."""
    return state + bytes(FLOAT_BYTES * len(WatchdogState._fields))


def alert_names(alerts: float) -> list[str]:
    """Return the names of the alerts that a number stands for."""
    if not alerts:
        return []
    return [name for index, name in enumerate(ALERTS) if int(alerts) & 2**index]
