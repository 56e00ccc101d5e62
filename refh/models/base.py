"""What a kind of model has to provide."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from refh.arrays import Array, Floats
from refh.families import Family
from refh.weights import Weights


class Dynamics(Weights, ABC):
    """Pure functions of (B, `size`) states, on NumPy or torch. A new stream's state is zero."""

    directions: ClassVar[tuple[str, ...]] = ("forward",)
    """The directions in which the kind generates, its default first."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of one state."""

    @abstractmethod
    def step(self, state: Array, counts: Array) -> Array:
        """The state after (B, N) counts, none of them missing."""

    @abstractmethod
    def features(self, state: Array) -> Array:
        """The (B, F) part of the state that the read-outs see."""

    def hidden(self, state: Array) -> Array | None:
        return self.features(state)

    def filtered(self, state: Array, family: Family) -> Array | None:
        """The expected counts of the last frame, if the kind models them."""
        return None

    def draw_next(
        self, state: Floats, prediction: Floats, family: Family, rng: np.random.Generator
    ) -> Floats:
        """A sample of the next frame."""
        return family.sample(prediction, rng)
