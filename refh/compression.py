"""Compression: the fixed curve between a feature's z-scores and the values that a model sees.

Power is positive and has a heavy tail, and a model's Gaussian units have neither property. So each
feature passes through a curve of its own (Johnson's S_U transformation):

    y = (asinh((z - knee) / width) - middle) / unit

The curve is straight within about `width` of the knee, and logarithmic beyond. A wide one leaves a
feature as it is, and a narrow one with its knee at the smallest values takes the logarithm.
"""

from dataclasses import dataclass

from refh.arrays import Array, namespace
from refh.weights import Weights

LARGEST_ARGUMENT = 30.0
"""The hyperbolic sine of this is far beyond any z-score, and far within float32."""


@dataclass(frozen=True, eq=False)
class Compression(Weights):
    """The curves of M features. Every attribute is (M,).

    Attributes:
        knee: The z-score at which the curve is steepest.
        width: How far from there it stays nearly straight.
        middle: It is subtracted so that the values have a mean of zero.
        unit: They are divided by it, so that their noise has a variance of about one.
        varies: One, or zero for a feature that was constant in training, which is then ignored.
        lowest: The smallest z-score of training. No output goes below it.
        highest: The largest.
        smear: The factor by which noise about a value raises the mean of its hyperbolic sine.
        shift: What is then added, so that expectations were right on average in training.
    """

    knee: Array
    width: Array
    middle: Array
    unit: Array
    varies: Array
    lowest: Array
    highest: Array
    smear: Array
    shift: Array

    def compress(self, z: Array) -> Array:
        """Return the model's (..., M) values for these z-scores."""
        bent = namespace(z).arcsinh((z - self.knee) / self.width)
        return (bent - self.middle) / self.unit * self.varies

    def expand(self, values: Array) -> Array:
        """Return the z-scores that have these values. It is the inverse of `compress`."""
        return (self.knee + self.unbent(values)).clip(self.lowest, self.highest)

    def expand_mean(self, means: Array) -> Array:
        """Return the expected z-scores, given the means of the values.

        For a Gaussian u with variance v, E[sinh u] = sinh(E[u]) exp(v / 2). That is the smear.
        """
        z = self.knee + self.shift + self.smear * self.unbent(means)
        return z.clip(self.lowest, self.highest)

    def compress_mean(self, z: Array) -> Array:
        """Return the means of the values, given expected z-scores. It undoes `expand_mean`."""
        return self.compress(self.knee + (z - self.knee - self.shift) / self.smear)

    def unbent(self, values: Array) -> Array:
        """Return how far from the knee the z-scores with these values lie."""
        bent = (values * self.unit + self.middle).clip(-LARGEST_ARGUMENT, LARGEST_ARGUMENT)
        return self.width * namespace(values).sinh(bent)
