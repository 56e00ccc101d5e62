"""Inference and sampling in the rEFH, the TRBM and the RTRBM (Eqs. 10 to 12).

| Symbol | Shape  | Meaning                                         |
| ------ | ------ | ----------------------------------------------- |
| y      | (B, N) | the frame                                       |
| z      | (B, H) | the hidden units, Bernoulli                     |
| u      | (B, H) | the hidden means; as an input, the previous ones |
| W_yz   | (N, H) | weights between the frame and the hidden units  |
| W_uz   | (H, H) | weights between u and the hidden units          |
| b_*    |        | the bias of each layer                          |

Vectors are rows, so each matrix is the transpose of the paper's.
"""

from dataclasses import dataclass

import numpy as np

from refh.arrays import Array, Floats, join, sigmoid
from refh.families import Family
from refh.models.base import Dynamics

GIBBS_SWEEPS = 50
"""The sweeps for each frame that is generated forward in time (section 4.4)."""


@dataclass(frozen=True, eq=False)
class Harmonium(Dynamics):
    """The TRBM's and the RTRBM's filter, which the rEFH shares.

    The state is u, then a younger copy of u and that copy's age in frames.

    The copy is a departure from the paper. Eq. 12 alone can latch into a self-sustaining state
    that no longer follows its input. The copy starts from zero, sees `restart_frames` frames, then
    takes over and starts again, so nothing stays in u for more than twice that long.
    """

    W_yz: Array
    W_uz: Array
    b_z: Array
    b_y: Array
    cap_y: Array  # (N,): a bound on the frame's natural parameters
    restart_frames: int
    draws: int
    """A sample of a hidden unit is the mean of this many draws, as it was in training."""

    hidden_in_unit_interval = True

    @property
    def size(self) -> int:
        return 2 * len(self.b_z) + 1

    def up(self, u: Array, y: Array) -> Array:
        """Return E[z | u, y]: Eqs. 11a and 12."""
        return sigmoid(y @ self.W_yz + self.b_z + u @ self.W_uz)

    def down(self, z: Array, family: Family) -> Array:
        """Return E[y | z]: Eq. 11b."""
        return family.mean(z @ self.W_yz.T + self.b_y, self.cap_y)

    def step(self, state: Array, counts: Array) -> Array:
        units = len(self.b_z)
        # `up` for both copies in one product, so that W_uz is read from memory once.
        recurrent = state[:, :-1].reshape(-1, units) @ self.W_uz
        drive = counts @ self.W_yz + self.b_z
        both = sigmoid(recurrent.reshape(-1, 2, units) + drive[:, None])
        older = both[:, 0]
        younger = both[:, 1]

        # A step must not branch, so the takeover is a product with one, or with zero when due.
        age = self.age(state) + 1
        growing = (self.restart_frames - age).clip(0, 1)
        copy = younger * growing
        u = older * growing + (younger - copy)
        return join([u, copy, age * growing])

    def age(self, state: Array) -> Array:
        """Return a (B, 1) view of the younger copy's age."""
        return state[:, -1:]

    def forgotten(self, state: Array, new: Array) -> Array:
        """Keep the copy's age, so that a gap in the input does not shift its takeovers for good."""
        return join([new[:, :-1], self.age(state)])

    def features(self, state: Array) -> Array:
        return state[:, : len(self.b_z)]

    def filtered(self, state: Array, family: Family) -> Array:
        return self.down(self.features(state), family)

    def draw_hidden(self, means: Floats, rng: np.random.Generator) -> Floats:
        """Draw z from its means, as the mean of `draws` Bernoulli samples."""
        uniform = rng.random((self.draws, *means.shape), dtype=np.float32)
        z: Floats = (uniform < means).sum(0, dtype=np.float32) / self.draws
        return z

    def draw_next(
        self, state: Floats, prediction: Floats, family: Family, rng: np.random.Generator
    ) -> Floats:
        first = family.sample(prediction, rng)
        return self.gibbs(self.features(state), first, GIBBS_SWEEPS, family, rng)

    def gibbs(
        self, u: Floats, y: Floats, sweeps: int, family: Family, rng: np.random.Generator
    ) -> Floats:
        """Draw a frame by Gibbs sampling of q(y, z | u), starting from `y` and with u clamped."""
        bias = u @ self.W_uz + self.b_z
        for _ in range(sweeps):
            z = self.draw_hidden(sigmoid(y @ self.W_yz + bias), rng)
            y = family.sample(self.down(z, family), rng)
        return y


@dataclass(frozen=True, eq=False)
class REFH(Harmonium):
    """The harmonium that also models the previous hidden means, and so can run backwards."""

    b_u: Array

    directions = ("reverse", "forward")

    def back(self, z: Array) -> Array:
        """Return E[u | z] for the previous frame: Eq. 11c."""
        return sigmoid(z @ self.W_uz.T + self.b_u)

    def draw_backwards(
        self, u: Floats, steps: int, family: Family, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw from (B, H) means into the past, with one downward pass a step (section 4.4).

        Returns the (steps, B, N) frames and the (steps + 1, B, H) hidden means, `u` first.
        """
        means = [u]
        samples = []
        for _ in range(steps):
            samples.append(self.draw_hidden(means[-1], rng))
            means.append(self.back(samples[-1]))
        # No frame feeds back into the chain, so one product gives them all.
        frames = family.sample(self.down(np.concatenate(samples), family), rng)
        return frames.reshape(steps, len(u), -1), np.stack(means)
