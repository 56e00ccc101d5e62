"""Many filters side by side, each at its own place in the data."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from training.data import TrainingData, fitting_window


class Frames:
    """A recording on the training device. Indexing gives float32, with no count missing."""

    def __init__(
        self, values: Tensor, observed: Tensor | None = None, mean: Tensor | None = None
    ) -> None:
        self.values, self.observed, self.mean = values, observed, mean

    @classmethod
    def of(cls, data: TrainingData, device: str) -> "Frames":
        counts, observed = data.recording.counts, data.recording.observed
        if counts.dtype == np.uint16:  # torch cannot index that type.
            counts = counts.astype(np.uint8 if counts.max() < 256 else np.int32)
        mask = None if observed is None else torch.tensor(observed, device=device)
        return cls(
            torch.tensor(counts, device=device), mask, torch.tensor(data.mean, device=device)
        )

    def __getitem__(self, index: Tensor) -> Tensor:
        frames = self.values[index].float()
        if self.observed is None or self.mean is None:
            return frames
        return torch.where(self.observed[index], frames, self.mean)


class Lanes:
    """Hands out the next `window` frames of each lane. No step reads a value back from the device.

    A lane that reaches the end of its stretch jumps elsewhere, and its filter starts from zero.
    With `mean_run`, it jumps to any frame, and also by chance after about that many frames.
    Without, it jumps to the start of a stretch.
    """

    def __init__(
        self,
        stretches: Sequence[tuple[int, int]],
        shape: tuple[int, int],
        window: int,
        mean_run: int | None,
        generator: torch.Generator,
    ) -> None:
        device = generator.device
        bounds = np.array(stretches)
        lengths = bounds[:, 1] - bounds[:, 0]
        self.window = fitting_window(stretches, window)
        bounds = bounds[lengths >= self.window]
        if mean_run:
            places = bounds[:, 1] - bounds[:, 0] - self.window + 1
            starts = np.concatenate([np.arange(a, b - self.window + 1) for a, b in bounds])
            bounds = np.stack([starts, np.repeat(bounds[:, 1], places)], axis=1)
        self._places = torch.tensor(bounds, device=device)
        self._chance = self.window / mean_run if mean_run else 0.0
        self._offsets = torch.arange(self.window, device=device)[:, None]
        self._generator = generator
        self.cursor = torch.zeros((*shape, 2), dtype=torch.int64, device=device)
        """Each lane's next frame, and the end of its stretch."""

    def next(self) -> tuple[Tensor, Tensor]:
        """For (M, B) lanes: (M, window, B) frame indices, and which of the lanes jumped."""
        position, stop = self.cursor.unbind(-1)
        shape, device, generator = position.shape, position.device, self._generator
        jumped = stop - position < self.window
        if self._chance:
            jumped |= torch.rand(shape, generator=generator, device=device) < self._chance
        picks = torch.randint(len(self._places), shape, generator=generator, device=device)
        torch.where(jumped[..., None], self._places[picks], self.cursor, out=self.cursor)
        index = position[:, None] + self._offsets
        position += self.window
        return index, jumped
