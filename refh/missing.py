"""Inferring the counts that a frame lacks, from the stream's prediction and the other channels."""

from dataclasses import dataclass
from functools import cached_property

from refh.arrays import Array, namespace
from refh.families import Family
from refh.weights import Weights


@dataclass(frozen=True, eq=False)
class Filler(Weights):
    """A factor analysis of the prediction errors: e = f L' + noise, with f standard normal.

    The errors of the observed channels give E[f], and that gives the others. This is the regression
    of the missing channels on the observed ones, but each new set of them costs one J by J solve,
    where J is the number of factors.

    An inferred count feeds the next prediction, and in some kinds that loop runs away. So the
    prediction is first drawn towards the channel's mean, unless `trust` is one.
    """

    L: Array  # (N, J): the loadings
    noise: Array  # (N,): variances
    mean: Array  # (N,)
    trust: float = 1.0

    def fill(
        self, counts: Array, expected: Array, usual: Array, missing: Array, family: Family
    ) -> Array:
        """Return the (B, N) counts with each missing one replaced by its expectation.

        Args:
            counts: The frames, with any value where a count is missing.
            expected: The prediction of those frames.
            usual: (N,) counts that a channel seldom exceeds.
            missing: True where a count is missing.
            family: The model's family, which bounds the inferred counts.
        """
        xp = namespace(counts)
        # One channel unlike its training self can drive the predictions of the missing ones to
        # their caps, where they hold each other up. A lost frame has no such channel.
        is_lost = missing.all(1)[:, None]
        expected = xp.where(is_lost, expected, xp.minimum(expected, usual))
        if self.trust < 1:
            expected = self.mean + self.trust * (expected - self.mean)

        # With sums over the observed channels n: E[f] = (I + sum L_n' L_n / noise_n)^-1 evidence.
        errors = xp.where(missing, 0, counts - expected)
        weights = ~missing / self.noise
        precision = (weights @ self.outer_products).reshape(-1, *self._identity.shape)
        evidence = (errors / self.noise @ self.L)[:, :, None]
        factors = xp.linalg.solve(precision + self._identity, evidence)[:, :, 0]
        inferred = family.clip_values(expected + factors @ self.L.T)
        return xp.where(missing, inferred, counts)

    @cached_property
    def outer_products(self) -> Array:
        """Each channel's L_n' L_n, flattened: (N, J J)."""
        return (self.L[:, :, None] * self.L[:, None, :]).reshape(len(self.L), -1)

    @cached_property
    def _identity(self) -> Array:
        """The (J, J) precision of the factors before anything is observed."""
        return namespace(self.L).eye(self.L.shape[1], dtype=self.L.dtype, device=self.L.device)
