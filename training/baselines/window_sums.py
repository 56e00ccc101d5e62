"""The sums of a ridge fit to a sliding window of frames, without most of their products.

A window holds the last one's frames, each a bin older. So the sum for a pair of bins is that for
the pair which is a bin newer, except for the windows at the two ends of each unbroken run.
"""

import numpy as np

from refh.arrays import Floats
from training.readouts.ridge import Moments


class WindowMoments(Moments):
    """`Moments` whose inputs are `bins` frames, the newest first. Call `finish` after `add`.

    Until then, the sums for the older bins hold only their differences from the newer pair's.
    """

    precision = np.float32
    """Products in float32 take half the time, and a window's inputs are far from collinear."""

    def __init__(self, targets: Floats, bins: int, channels: int) -> None:
        width = bins * channels
        super().__init__(targets, width)
        self._channels = channels
        self._newer = slice(0, width - channels)  # Every bin but the oldest.
        self._older = slice(channels, width)  # Every bin but the newest.
        self._others = np.r_[:channels, width : width + 1 + targets.shape[1]]

    def finish(self) -> None:
        """Turn the differences into sums."""
        channels = self._channels
        for sums in (self._training_sums, self._validation_sums):
            sums[self._others] = sums[:, self._others].T
            for start in range(channels, self._older.stop, channels):
                newer_bin = sums[start - channels : start, self._newer]
                sums[start : start + channels, self._older] += newer_bin

    def _add_products(self, sums: Floats, rows: Floats) -> None:
        sums[:, self._others] += rows.T @ rows[:, self._others]
        newer = rows[:, self._newer]
        older = rows[:, self._older]
        is_break = (older[1:] != newer[:-1]).any(axis=1)
        firsts = older[np.append(True, is_break)]
        firsts = firsts[firsts.any(axis=1)]  # A trial's first window has nothing older to add.
        lasts = newer[np.append(is_break, True)]
        ends = np.vstack([firsts, lasts])
        sums[self._older, self._older] += ends.T @ np.vstack([firsts, -lasts])
