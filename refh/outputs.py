"""From a decoder's targets to outputs in the user's terms: values, angles and categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from refh.arrays import Array, join, namespace
from refh.recording import PERIODS
from refh.weights import Weights


@dataclass(frozen=True, eq=False)
class Outputs(Weights):
    """K outputs from R targets.

    A value is one target, an angle is its cosine and sine, and a category has one for each of its
    kinds, which is one for the true kind and zero for the others.
    """

    mean: Array  # (R,): over the training data
    numbers: Array  # (R,): the number of each kind of a category, and where an angle's range starts
    sharpness: Array  # (R,): from a category's targets to its log-probabilities
    types: Sequence[str]
    widths: Sequence[int]

    @cached_property
    def places(self) -> list[slice]:
        """Each output's targets."""
        return [
            slice(end - n, end) for end, n in zip(accumulate(self.widths), self.widths, strict=True)
        ]

    def decode(self, targets: Array) -> Array:
        if len(self.types) == len(self.mean):
            return targets
        xp, columns = namespace(targets), []
        for kind, place in zip(self.types, self.places, strict=True):
            own = targets[:, place]
            if kind == "category":
                own = self.numbers[place][own.argmax(1)][:, None]
            elif kind != "value":
                period, start = PERIODS[kind], self.numbers[place.start]
                angle = xp.arctan2(own[:, 1:], own[:, :1]) * (period / math.tau)
                own = (angle - start) % period + start
            columns.append(own)
        return join(columns)

    def probabilities(self, targets: Array) -> Array | None:
        """Of each kind of each category in turn. None if there are no categories."""
        xp, columns = namespace(targets), []
        for kind, place in zip(self.types, self.places, strict=True):
            if kind == "category":
                logits = targets[:, place] * self.sharpness[place]
                odds = xp.exp(logits - xp.amax(logits, 1)[:, None])
                columns.append(odds / odds.sum(1)[:, None])
        return join(columns) if columns else None
