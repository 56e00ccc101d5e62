"""The kernel of `refh.missing`."""

import math
from typing import NamedTuple

from refh.arrays import Floats
from refh.core import Core
from refh.kernels.compiling import kernel
from refh.kernels.families import FamilyWeights
from refh.kernels.functions import clip, copy
from refh.kernels.products import empty, product
from refh.kernels.weights import Matrix, Number, Vector, weights_of


class FillerWeights(NamedTuple):
    """The fields of a `Filler`, and the counts that its channels seldom exceed."""

    L: Matrix
    L_transposed: Matrix
    outer_products: Matrix
    noise: Vector
    mean: Vector
    trust: Number
    usual: Vector


def filler_weights(core: Core) -> FillerWeights:
    """Convert a model's filler."""
    return weights_of(FillerWeights, core.filler, L_transposed=core.filler.L.T, usual=core.usual)


@kernel
def fill(weights: FillerWeights, family: FamilyWeights, frame: Floats, predicted: Floats) -> None:
    """Do what `Filler.fill` does, to one frame."""
    channels = len(frame)
    missing = 0
    for n in range(channels):
        missing += math.isnan(frame[n])
    if missing == 0:
        return

    is_lost = missing == channels
    expected = empty(1, channels)
    for n in range(channels):
        expected[0, n] = predicted[n] if is_lost else min(predicted[n], weights.usual[n])
        if weights.trust < 1:
            expected[0, n] = weights.mean[n] + weights.trust * (expected[0, n] - weights.mean[n])
    if not is_lost:
        errors = product(_factors(weights, frame, expected[0]), weights.L_transposed)
        for n in range(channels):
            expected[0, n] += errors[0, n]
    for n in range(channels):
        if math.isnan(frame[n]):
            frame[n] = clip(expected[0, n], family.least_value[n], family.largest_value[n])


@kernel
def _factors(weights: FillerWeights, frame: Floats, expected: Floats) -> Floats:
    """Return the expected factors, given the observed channels, in the first J of one row."""
    inverse_noise = empty(1, len(frame))
    errors = empty(1, len(frame))
    for n in range(len(frame)):
        is_missing = math.isnan(frame[n])
        inverse_noise[0, n] = 0 if is_missing else 1 / weights.noise[n]
        errors[0, n] = 0 if is_missing else (frame[n] - expected[n]) / weights.noise[n]
    sums = product(inverse_noise, weights.outer_products)
    evidence = product(errors, weights.L)

    size = weights.L_transposed.shape[1]
    precision = empty(size, size)
    for j in range(size):
        copy(sums[0, j * size : (j + 1) * size], precision[j])
        precision[j, j] += 1
    _solve(precision, evidence[0])
    return evidence


@kernel
def _solve(matrix: Floats, values: Floats) -> None:
    """Replace the values by matrix⁻¹ values, by Gaussian elimination.

    The matrix is positive definite, so it needs no pivoting. It is overwritten.
    """
    size = len(matrix)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / matrix[pivot, pivot]
            values[row] -= factor * values[pivot]
            for column in range(size):
                matrix[row, column] -= factor * matrix[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            values[row] -= matrix[row, column] * values[column]
        values[row] /= matrix[row, row]
