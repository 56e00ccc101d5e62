"""Inferring the counts that a frame lacks, from the stream's prediction and the other channels."""

from dataclasses import dataclass
from functools import cached_property

from refh.arrays import Array, namespace
from refh.families import Family
from refh.weights import Weights


@dataclass(frozen=True, eq=False)
class Filler(Weights):
    """Prediction errors share a few factors: e = f L' + noise, with f standard normal.

    The errors of the observed channels give E[f], and that gives the others. This is the regression
    of the missing channels on the observed ones, but each new set of them costs one J by J solve.

    An inferred count feeds the next prediction, and in some kinds that loop runs away. So the
    prediction is first drawn towards the channel's mean, unless `trust` is one.
    """

    L: Array  # (N, J)
    noise: Array  # (N,): variances
    mean: Array  # (N,)
    trust: float = 1.0

    def fill(
        self, counts: Array, expected: Array, usual: Array, missing: Array, family: Family
    ) -> Array:
        xp = namespace(counts)
        # One channel unlike its training self can drive the predictions of the missing ones to
        # their caps, where they hold each other up. A frame lost whole has no such channel.
        expected = xp.where(missing.all(1)[:, None], expected, xp.minimum(expected, usual))
        if self.trust < 1:
            expected = self.mean + self.trust * (expected - self.mean)
        errors = xp.where(missing, 0, counts - expected)
        precision = (~missing / self.noise @ self._products).reshape(-1, *self._prior.shape)
        evidence = (errors / self.noise @ self.L)[:, :, None]
        factors = xp.linalg.solve(precision + self._prior, evidence)[:, :, 0]
        return xp.where(missing, (expected + factors @ self.L.T).clip(0, family.largest), counts)

    @cached_property
    def _products(self) -> Array:
        return (self.L[:, :, None] * self.L[:, None, :]).reshape(len(self.L), -1)

    @cached_property
    def _prior(self) -> Array:
        return namespace(self.L).eye(self.L.shape[1], dtype=self.L.dtype, device=self.L.device)
