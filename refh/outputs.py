"""From a decoder's targets to outputs in the user's terms: values, angles and categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refh.arrays import Array, Floats, join, namespace
from refh.recording import PERIODS
from refh.weights import Weights


@dataclass(frozen=True, eq=False)
class Outputs(Weights):
    """Turns R targets into K outputs.

    A value is one target. An angle is two: its cosine and its sine. A category has a target for
    each of its classes, which in training is one for the true class and zero for the others.
    """

    mean: Array  # (R,): over the training data
    numbers: (
        Array  # (R,): the number of each class of a category, and where an angle's range starts
    )
    sharpness: Array  # (R,): the factor from a category's targets to its log-probabilities
    types: Sequence[str]  # (K,): `value`, `radians`, `degrees` or `category`
    widths: Sequence[int]  # (K,): how many targets each output has

    @cached_property
    def places(self) -> list[slice]:
        """The columns of the targets that belong to each output."""
        places = []
        start = 0
        for width in self.widths:
            places.append(slice(start, start + width))
            start += width
        return places

    def encode(self, behavior: Floats) -> Floats:
        """Return the (T, R) targets for the (T, K) behaviour, with NaN where it is unlabelled."""
        if len(self.types) == len(self.mean):  # Every output is its one target.
            return behavior.astype(np.float32)
        targets = np.empty((len(behavior), len(self.numbers)), dtype=np.float32)
        for values, output_type, place in zip(behavior.T, self.types, self.places, strict=True):
            if output_type == "category":
                targets[:, place] = values[:, None] == self.numbers[place]
            elif output_type == "value":
                targets[:, place] = values[:, None]
            else:
                radians = values * (math.tau / PERIODS[output_type])
                targets[:, place] = np.stack([np.cos(radians), np.sin(radians)], axis=1)
            targets[np.isnan(values), place] = np.nan
        return targets

    def decode(self, targets: Array) -> Array:
        """Return the (B, K) outputs for (B, R) targets. A category gives its likeliest class."""
        if len(self.types) == len(self.mean):  # Every output is its one target.
            return targets
        columns = []
        for output_type, place in zip(self.types, self.places, strict=True):
            own = targets[:, place]
            if output_type == "value":
                columns.append(own)
            elif output_type == "category":
                columns.append(self.numbers[place][own.argmax(1)][:, None])
            else:
                columns.append(_angle(own, PERIODS[output_type], start=self.numbers[place.start]))
        return join(columns)

    def difference(self, first: Floats, second: Floats) -> Floats:
        """Return (T, K) outputs less others. Two angles differ by the shorter way round."""
        differences: Floats = first - second
        for column, output_type in enumerate(self.types):
            if output_type in PERIODS:
                differences[:, column] = wrapped(differences[:, column], PERIODS[output_type])
        return differences

    def probabilities(self, targets: Array) -> Array | None:
        """Return the probability of each class of each category, or None if there is none."""
        if "category" not in self.types:
            return None
        xp = namespace(targets)
        columns = []
        for output_type, place in zip(self.types, self.places, strict=True):
            if output_type == "category":
                logits = targets[:, place] * self.sharpness[place]
                odds = xp.exp(logits - xp.amax(logits, 1)[:, None])
                columns.append(odds / odds.sum(1)[:, None])
        return join(columns)


def wrapped(angles: Floats, period: float) -> Floats:
    """Return the same angles, each within half a period of zero."""
    return (angles + period / 2) % period - period / 2


def _angle(targets: Array, period: float, start: Array) -> Array:
    """Return the (B, 1) angles of (B, 2) cosines and sines, from `start` to a period above it."""
    cosine = targets[:, :1]
    sine = targets[:, 1:]
    angle = namespace(targets).arctan2(sine, cosine) * (period / math.tau)
    return (angle - start) % period + start
