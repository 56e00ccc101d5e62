"""What a kind of model has to provide."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from refh.arrays import Array, Floats
from refh.families import Family
from refh.weights import Stage


class Dynamics(Stage):
    """A kind's state update, as pure functions of (B, `size`) states on NumPy or torch.

    A subclass is a frozen dataclass, and its fields are what a checkpoint stores. It gives `size`,
    `step` and `features`. A GPU replays its methods from a graph, and ONNX traces them. So they
    must not branch on values, write in place, or take `len` of a batch.
    """

    directions: ClassVar[tuple[str, ...]] = ("forward",)
    """The directions in which the kind generates, its default first."""

    hidden_in_unit_interval: ClassVar[bool] = False
    """Whether `hidden` gives probabilities, which a plot can shade without rescaling them."""

    @abstractmethod
    def step(self, state: Array, counts: Array) -> Array:
        """Return the state after (B, N) counts, none of them missing."""

    @abstractmethod
    def features(self, state: Array) -> Array:
        """Return the (B, F) part of the state that the read-outs see."""

    def forgotten(self, state: Array, new: Array) -> Array:
        """Return the states of streams that have come to rest. `new` has those of new streams."""
        return new

    def hidden(self, state: Array) -> Array | None:
        """Return what the `hidden` field reports, or None if the kind has no hidden units."""
        return self.features(state)

    def filtered(self, state: Array, family: Family) -> Array | None:
        """Return the expected counts of the last frame, or None if the kind does not model them."""
        return None

    def draw_next(
        self, state: Floats, prediction: Floats, family: Family, rng: np.random.Generator
    ) -> Floats:
        """Draw a sample of the next frame."""
        return family.sample(prediction, rng)
