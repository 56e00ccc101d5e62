"""From timestamped samples to numbered frames. A number that is skipped is a lost frame."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from refh_client.binner import MAX_AHEAD, Binner

_LATE = 0.75
"""A sample this many bins behind its time follows a lost one."""

_FOLLOWING = 0.1


class Frame(NamedTuple):
    number: int
    stamp: float
    counts: Any


class CountFraming:
    """Each sample is a frame. Its time is followed along the earliest stamps, as jitter is late."""

    def __init__(self, bin_s: float, find_gaps: bool = True) -> None:
        self._bin_s, self._find_gaps = bin_s, find_gaps
        self._number, self._due = -1, math.inf

    def connected(self, now: float) -> None:
        """The stamps show what was lost meanwhile."""

    def frames(self, samples: Sequence[Any], stamps: Sequence[float], _: float) -> Iterator[Frame]:
        for sample, stamp in zip(samples, stamps, strict=True):
            late = max(stamp - self._due, 0) / self._bin_s
            lost = math.floor(late + 1 - _LATE) if self._find_gaps else 0
            due = min(self._due + lost * self._bin_s, stamp)
            self._due = due + _FOLLOWING * (stamp - due) + self._bin_s
            self._number += 1 + lost
            values = np.asarray(sample, dtype=np.float64)
            yield Frame(self._number, stamp, np.ma.masked_array(values, np.isnan(values)))


class EventFraming:
    """Each sample is a spike, with its unit's id first. A frame is stamped with its bin's end."""

    def __init__(self, channel_ids: Sequence[str], bin_s: float, delay_s: float) -> None:
        self._ids, self._bin_s, self._delay_s = channel_ids, bin_s, delay_s
        self._binner: Binner | None = None
        self._origin, self._first = math.nan, 0
        self.late = self.unknown = 0

    def connected(self, now: float) -> None:
        """Bins in which the source was away for any time are lost, and not silent."""
        self._origin = self._origin if self._binner else now
        self._first = math.ceil((now - self._origin) / self._bin_s)
        start_s = self._origin + self._first * self._bin_s
        self._binner = Binner(self._ids, self._bin_s, start_s=start_s)

    def frames(
        self, samples: Sequence[Any], stamps: Sequence[float], now: float
    ) -> Iterator[Frame]:
        assert self._binner
        if now - self._binner.start_s > (self._binner.seq + MAX_AHEAD // 10) * self._bin_s:
            self.connected(now)  # This machine slept.
        binner = self._binner
        binner.late = binner.unknown = 0
        binner.add([sample[0] for sample in samples], stamps)
        self.late, self.unknown = self.late + binner.late, self.unknown + binner.unknown
        first = self._first + binner.seq
        for number, counts in enumerate(binner.frames(now - self._delay_s), first):
            yield Frame(number, self._origin + (number + 1) * self._bin_s, counts)
