"""The inputs of a decoder's regression: running averages of a model's features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from refh.arrays import Floats
from refh.models import Dynamics
from refh.readouts import Decoder
from training.learning.data import TrainingData
from training.readouts.ridge import Linear

_MIN_BLOCK_FRAMES = 2048

# The factors that `Inputs.weightings` tries.
_COUNTS_WEIGHT = 0.5
_SLOWEST_AVERAGE_WEIGHT = 0.2


@dataclass(frozen=True)
class Inputs:
    """How a decoder's inputs are made from the features, and optionally the counts, of each frame.

    A frame gives x = ([features, counts] - centre) * scale. The inputs are D running averages of
    x side by side, one for each decay d: a[t] = d a[t - 1] + (1 - d) x[t].

    Attributes:
        centre: One value for each feature, followed by one for each count if counts are used.
        scale: The same shape as `centre`.
        decays: The D decays per frame. A decay of zero gives x itself.
        ceiling: (N,) bounds at which the counts are cut. It is empty if counts are not used.
        basis: A matrix that x is multiplied by before it is averaged, or None for no change.
    """

    centre: Floats
    scale: Floats
    decays: Sequence[float]
    ceiling: Floats
    basis: Floats | None = None

    @classmethod
    def plain(cls, centre: Floats, decays: Sequence[float] = (0.0,)) -> "Inputs":
        """Describe inputs that are the centred features alone, unscaled."""
        return cls(centre=centre, scale=np.ones_like(centre), decays=decays, ceiling=centre[:0])

    @property
    def width(self) -> int:
        """The number of inputs, F."""
        return len(self.decays) * self.frame_width

    @property
    def frame_width(self) -> int:
        """The number of values in x."""
        return len(self.centre) if self.basis is None else self.basis.shape[1]

    def unscaled(self, W: Floats) -> Floats:
        """Return weights on x as weights on the centred features and counts."""
        if self.basis is not None:
            W = self.basis @ W
        return self.scale[:, None] * W

    def decoder(self, linear: Linear) -> Decoder:
        """Build the decoder that computes a linear map of these inputs, one frame at a time."""
        # A stream computes trace = d trace + x W, so the scale and (1 - d) go into the weights.
        parts = np.split(linear.W, len(self.decays))
        weights = [
            (1 - decay) * self.unscaled(part)
            for decay, part in zip(self.decays, parts, strict=True)
        ]
        decoder = Decoder(
            W=np.hstack(weights),
            centre=self.centre,
            ceiling=self.ceiling,
            decay=np.repeat(self.decays, len(linear.b)),
            b=linear.b,
            V=linear.W[:0],
            terms=len(self.decays),
        )
        return decoder.map(lambda array: array.astype(np.float32))

    def empty_decoder(self) -> Decoder:
        """Build a decoder that takes these inputs and has no targets."""
        return self.decoder(Linear(np.zeros((self.width, 0)), np.zeros(0)))

    def blocks(self, dynamics: Dynamics, data: TrainingData) -> Iterator[tuple[slice, Floats]]:
        """Filter the data, and yield consecutive ranges of frames with their (T, F) inputs.

        The averages restart from zero with each trial. Short trials are joined into one block,
        because each block costs its consumer a large sum.
        """
        decoder = self.empty_decoder()
        filter_states = np.zeros((len(self.decays), 1, self.frame_width), dtype=np.float32)
        pending = []
        first = 0
        for frames, starts_trial, features in data.features(dynamics):
            if starts_trial:
                filter_states[:] = 0
            x = decoder.inputs(features, data.filled(frames)) * self.scale
            if self.basis is not None:
                x = x @ self.basis
            averages = []
            for index, decay in enumerate(self.decays):
                if decay == 0:
                    averages.append(x)
                    continue
                average, filter_states[index] = scipy.signal.lfilter(
                    b=[1 - decay], a=[1, -decay], x=x, axis=0, zi=filter_states[index]
                )
                averages.append(average)
            pending.append(np.hstack(averages, dtype=np.float32))

            if frames.stop - first >= _MIN_BLOCK_FRAMES or frames.stop == len(data):
                yield slice(first, frames.stop), np.concatenate(pending)
                pending = []
                first = frames.stop

    def weightings(self) -> list[Floats]:
        """Return the (F,) factors on the inputs that a fit to few labels chooses between.

        Such a fit may be better off with less of the counts, and with less of the slowest average.
        """
        factors = np.ones((len(self.decays), len(self.centre)))
        if len(self.decays) == 1:
            return [factors.ravel()]
        first_count = len(self.centre) - len(self.ceiling)
        factors[:, first_count:] = _COUNTS_WEIGHT
        short_memory = factors.copy()
        short_memory[-1] *= _SLOWEST_AVERAGE_WEIGHT
        return [factors.ravel(), short_memory.ravel()]
