"""The uncertainty of the decoded values, which grows with the share of the input that is missing.

It is measured in training, and says what errors to expect on input like that of training. It does
not depend on the movement, and it cannot know that a later day has changed the neurons' tuning.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refh.arrays import Array, Floats, namespace, row_sums
from refh.families import Family
from refh.weights import Stage

_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Uncertainty(Stage):
    """Its state is one number, the recent share of the input that was missing or rejected.

    Attributes:
        sd: (L, K). The standard deviation of each output's error, at L evenly spaced shares from
            zero to one. It never falls from one share to the next.
        importance: (N,). Each channel's share of the input. They add up to one.
        is_category: (K,). One for a category, which has no standard deviation, and otherwise zero.
        weight: The weight of the newest frame in the recent share.
    """

    sd: Array
    importance: Array
    is_category: Array
    weight: float

    @property
    def size(self) -> int:
        return 1

    def is_possible(self, state: Floats, family: Family) -> bool:
        return bool(0 <= state.item() <= 1 + _ROUNDING)

    def step(self, state: Array, missing: Array) -> Array:
        """Return the (B, 1) states after frames that lack the channels with (B, N) flags."""
        share = row_sums(missing * self.importance, like=state)
        return state + self.weight * (share - state)

    def decoded_sd(self, state: Array) -> Array:
        """Return the (B, K) standard deviations, interpolated between the shares."""
        passed = (state * len(self._rises) - self._intervals).clip(0, 1)
        # A matrix product would round a stream's values differently in each size of batch.
        return self.least + (passed[:, :, None] * self._rises).sum(1)

    @cached_property
    def least(self) -> Array:
        """The (K,) standard deviations with nothing missing, which are NaN for a category."""
        return namespace(self.sd).where(self.is_category > 0, np.nan, self.sd[0])

    @cached_property
    def _rises(self) -> Array:
        return self.sd[1:] - self.sd[:-1]

    @cached_property
    def _intervals(self) -> Array:
        """The numbers from 0 to L - 2."""
        xp = namespace(self.sd)
        return xp.arange(len(self._rises), dtype=self.sd.dtype, device=self.sd.device)
