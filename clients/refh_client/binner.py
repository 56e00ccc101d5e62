"""Spike events into frames as they arrive, by the rule that `refh.read` uses offline."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refh_client.errors import ClientError

_EDGE = 1e-6
"""A time this many bins short of an edge is on it: in floats, 0.58 / 0.02 falls short of 29."""

MAX_AHEAD = 100_000
"""Frames between the oldest open bin and any time that is given."""


class Binner:
    """Counts events in half-open bins: frame k runs from `start_s + k * bin_s`.

        binner = Binner(model["channel_ids"], model["bin_s"], start_s=clock())
        binner.add(units, times)
        for counts in binner.frames(clock()):
            client.observe("rig-1", counts)

    Attributes:
        seq: The index of the next frame.
        late: How many events came after their frame had been handed out. They are dropped.
        unknown: How many events came from a unit that is not in `channel_ids`. So are they.
    """

    def __init__(self, channel_ids: Sequence[Any], bin_s: float, *, start_s: float = 0.0) -> None:
        self._columns = {_text(name): column for column, name in enumerate(channel_ids)}
        if not 0 < len(self._columns) == len(channel_ids):
            raise ClientError("channel_ids is empty or repeats an id; give each channel once")
        if not (0 < bin_s < math.inf and math.isfinite(start_s)):
            raise ClientError(f"got bin_s {bin_s} and start_s {start_s}; expected finite seconds")
        self.bin_s, self.start_s = bin_s, start_s
        self.seq = self.late = self.unknown = 0
        self._open: list[NDArray[np.int64]] = []
        """Each waiting event, as frame times channels plus channel."""

    def add(self, units: ArrayLike, times: ArrayLike) -> None:
        """Events in any order: a unit's id and a time in seconds, or a list of each."""
        names, frames = np.ravel(units).tolist(), self._index(times)
        if len(names) == 1:
            names *= len(frames)
        if len(names) != len(frames):
            raise ClientError(f"got {len(names)} units and {len(frames)} times; give one of each")
        columns = np.array([self._columns.get(_text(name), -1) for name in names], dtype=np.int64)
        known, due = columns >= 0, frames >= self.seq
        self.unknown += int((~known).sum())
        self.late += int((known & ~due).sum())
        self._open.append((frames * len(self._columns) + columns)[known & due])

    def frames(self, now_s: float) -> NDArray[np.int64]:
        """The (T, N) counts of the bins that have ended by `now_s` and were not yet handed out."""
        stop, width = max(int(self._index(now_s)[0]), self.seq), len(self._columns)
        cells = np.concatenate([np.zeros(0, dtype=np.int64), *self._open])
        ended = cells < stop * width
        counts = np.bincount(cells[ended] - self.seq * width, minlength=(stop - self.seq) * width)
        self._open, self.seq = [cells[~ended]], stop
        return counts.reshape(-1, width)

    def _index(self, times: ArrayLike) -> NDArray[np.int64]:
        seconds = np.ravel(np.asarray(times, dtype=np.float64))
        index = np.floor((seconds - self.start_s) / self.bin_s + _EDGE)
        if (far := ~(np.isfinite(index) & (index <= self.seq + MAX_AHEAD))).any():
            raise ClientError(
                f"a time is {seconds[far][0]}, and the open bin starts at "
                f"{self.start_s + self.seq * self.bin_s:g} s; give seconds, on the clock of start_s"
            )
        frames: NDArray[np.int64] = np.maximum(index, -1).astype(np.int64)
        return frames


def _text(name: Any) -> str:
    """Unit 7 may arrive as 7, 7.0 or "7"."""
    if isinstance(name, bytes):
        return name.decode(errors="replace")
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)
