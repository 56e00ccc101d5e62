"""Dropping channels from the training data, so that a decoder does not lean on a few of them.

Between days, some electrodes lose their neurons. A decoder that has learned to do without any third
of its channels loses less when that happens. Dropping other channels in each frame makes noisy
copies of the data, whose hidden means differ too, so that a perceptron cannot learn those by heart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refh.arrays import Floats
from training.learning.data import TrainingData

BLOCK_S = 20.0
"""Each block of this length has its own choice of channels."""

DROPPED_SHARE = 1 / 3
WHOLE_BLOCKS = 1 / 3
"""That share of the channels is dropped, except in this share of the blocks."""

MIN_LABELLED_S = 300.0
"""Fewer labels than this span too few choices of channels to learn from."""

DROPPED_COUNTS_SHARE = 0.25
"""A noisy copy lacks this share of each frame's channels, in one of `_CHOICES` ways."""

_CHOICES = 1024


def has_labels_to_spare(data: TrainingData) -> bool:
    """Return whether enough of the data is labelled for dropping channels to help."""
    labelled_frames = np.isfinite(data.labels).any(axis=1).sum()
    return bool(labelled_frames * data.recording.bin_s >= MIN_LABELLED_S)


def with_dropped_channels(data: TrainingData, seed: int) -> TrainingData:
    """Return the data with other channels dropped in each block."""
    block_frames = max(round(BLOCK_S / data.recording.bin_s), 1)
    block_of_frame = np.arange(len(data), dtype=np.int32) // block_frames
    blocks = block_of_frame[-1] + 1
    rng = np.random.default_rng(seed)
    is_dropped = rng.random((blocks, data.channels)) < DROPPED_SHARE
    is_dropped[rng.random(blocks) < WHOLE_BLOCKS] = False
    return _Dropped(data, is_dropped, block_of_frame)


def with_dropped_counts(data: TrainingData, seed: Sequence[int]) -> TrainingData:
    """Return the data with other channels dropped in each frame."""
    rng = np.random.default_rng(seed)
    is_dropped = rng.random((_CHOICES, data.channels)) < DROPPED_COUNTS_SHARE
    return _Dropped(data, is_dropped, rng.integers(_CHOICES, size=len(data), dtype=np.int32))


class _Dropped(TrainingData):
    """The same data, but `filled` and `features` see some channels held at their means."""

    def __init__(
        self, data: TrainingData, is_dropped: NDArray[np.bool_], choice_of_frame: NDArray[np.int32]
    ) -> None:
        """Each row of `is_dropped` is a choice of channels, of which each frame takes one."""
        vars(self).update(vars(data))
        self._whole = data
        self._is_dropped = is_dropped
        self._choice_of_frame = choice_of_frame

    def filled(self, index: Any = slice(None)) -> Floats:
        """Return the frames with their dropped channels at their means."""
        is_dropped = self._is_dropped[self._choice_of_frame[index]]
        return np.where(is_dropped, self.mean, self._whole.filled(index))
